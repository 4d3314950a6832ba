"""Telling whether a stream of bytes is a given blob.

SHA-256 is slower than a network card. So a large blob also gets a fingerprint as it is stored: a random key, and the
GMAC of the bytes under it. Both stay in the catalog, so whoever can alter the blob store cannot make bytes that match.
"""

import secrets
from pathlib import Path

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from msgspec import Struct

from skillyard.storage.digests import Blob, Digesting, describe

LARGE_BYTES = 1 << 20

_KEY_BYTES = 16


class Measured(Struct, frozen=True):
    blob: Blob
    fingerprint: bytes | None


class Fingerprinting:
    def __init__(self, earlier: bytes | None = None) -> None:
        """Gives `earlier` again if it is fed the same bytes."""
        self._key = earlier[:_KEY_BYTES] if earlier else secrets.token_bytes(_KEY_BYTES)
        # No key serves two blobs, so the nonce need not vary.
        self._mac = Cipher(algorithms.AES(self._key), modes.GCM(bytes(12))).encryptor()

    def update(self, data: bytes | bytearray) -> None:
        self._mac.authenticate_additional_data(data)

    def result(self) -> bytes:
        self._mac.finalize()
        return self._key + self._mac.tag


class Measuring:
    """Both are taken in one pass, so they are of the same bytes."""

    def __init__(self) -> None:
        self._digest, self._fingerprint = Digesting(), Fingerprinting()

    def update(self, data: bytes | bytearray) -> None:
        self._digest.update(data)
        self._fingerprint.update(data)

    def result(self) -> Measured:
        return Measured(self._digest.result(), self._fingerprint.result())


def measure(content: bytes | Path) -> Measured:
    if (len(content) if isinstance(content, bytes) else content.stat().st_size) < LARGE_BYTES:
        return Measured(describe(content), None)
    measuring = Measuring()
    if isinstance(content, bytes):
        measuring.update(content)
    else:
        with content.open("rb") as file:
            while chunk := file.read(LARGE_BYTES):
                measuring.update(chunk)
    return measuring.result()

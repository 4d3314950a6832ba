"""Checksums that verify a blob as it is read.

SHA-256 is slower than a network card. So a large blob also gets a fingerprint as it is stored: a random key, and the
GMAC of the bytes under it. Both stay in the catalog, so whoever can alter the blob store cannot make bytes that match.
"""

import secrets

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from skillyard.storage.digests import Blob, Hasher

LARGE_BYTES = 1 << 20

_KEY_BYTES = 16


class Fingerprinter:
    def __init__(self, earlier: bytes | None = None) -> None:
        """With an `earlier` fingerprint, reuses its key, so that the same bytes give the same result."""
        self._key = earlier[:_KEY_BYTES] if earlier else secrets.token_bytes(_KEY_BYTES)
        # Each blob has its own key, so the nonce need not vary.
        self._mac = Cipher(algorithms.AES(self._key), modes.GCM(bytes(12))).encryptor()

    def update(self, data: bytes | bytearray) -> None:
        self._mac.authenticate_additional_data(data)

    def result(self) -> bytes:
        self._mac.finalize()
        return self._key + self._mac.tag


class Checksummer:
    """Computes the digest and the fingerprint in one pass, so both describe the same bytes."""

    def __init__(self) -> None:
        self._digest, self._fingerprint = Hasher(), Fingerprinter()

    def update(self, data: bytes | bytearray) -> None:
        self._digest.update(data)
        self._fingerprint.update(data)

    def result(self) -> tuple[Blob, bytes]:
        return self._digest.result(), self._fingerprint.result()

"""Signatures as the Standard Webhooks specification defines them, which is what OpenAI's SDKs verify."""

import hmac
import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterable

_PREFIX = "whsec_"


def new_secret() -> str:
    # A multiple of three bytes needs no padding, so the last characters can serve as a hint.
    return _PREFIX + b64encode(secrets.token_bytes(36)).decode()


def hint(secret: str) -> str:
    return f"{_PREFIX}...{secret[-4:]}"


def signed_headers(signing_secrets: Iterable[str], id: str, timestamp: int, body: bytes) -> list[tuple[bytes, bytes]]:
    """One signature for each secret. A receiver accepts the request if any of them is right."""
    message = f"{id}.{timestamp}.".encode() + body
    keys = (b64decode(secret.removeprefix(_PREFIX)) for secret in signing_secrets)
    signatures = (b"v1," + b64encode(hmac.digest(key, message, "sha256")) for key in keys)
    return [
        (b"webhook-id", id.encode()),
        (b"webhook-timestamp", b"%d" % timestamp),
        (b"webhook-signature", b" ".join(signatures)),
    ]

"""Takes echoed secrets out of replies.

This stops accidents, such as an error page that repeats the request. A server that wants to pass a secret on can
always spell it in a way that is not listed here.
"""

import html
import json
import re
import zlib
from base64 import b64encode
from collections.abc import Iterator, Sequence
from urllib.parse import quote, quote_plus

import stringzilla

from skillyard_workers.egress.policy import Secret, placeholder

MIN_LENGTH = 4
"""Anything shorter occurs in most replies by chance, and masking it would only damage them."""

_MIN_BASE64 = 7
_PIECE = 1 << 18


def spellings(value: str) -> set[bytes]:
    """The value as it is, and as URLs, JSON and HTML write it."""
    in_urls = {quote(value, safe=""), quote(value), quote_plus(value)}
    in_urls |= {re.sub("%..", lambda escape: escape[0].lower(), text) for text in in_urls}
    in_json = {json.dumps(value, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    in_json |= {text.replace("/", "\\/") for text in in_json}
    return {text.encode() for text in (value, html.escape(value), *in_urls, *in_json)}


def base64_cores(value: bytes) -> set[bytes]:
    """What Base64 makes of a value wherever it stands in a longer text, less the letters shared with its neighbours."""
    cores = {
        b64encode(bytes(offset) + value)[(offset * 8 + 5) // 6 : (offset + len(value)) * 8 // 6] for offset in range(3)
    }
    return {core for core in cores if len(core) >= _MIN_BASE64}


class Scrubber:
    """Serves one reply."""

    def __init__(self, secrets: Sequence[Secret]) -> None:
        telling = [secret for secret in secrets if len(secret.value.encode()) >= MIN_LENGTH]
        self._placeholders = {
            text: placeholder(secret.name).encode() for secret in telling for text in spellings(secret.value)
        }
        encoded = (core for secret in telling for core in base64_cores(secret.value.encode()))
        self._needles = sorted({*self._placeholders, *encoded}, key=len, reverse=True)
        self._held = b""

    def header(self, value: bytes) -> bytes:
        """Leaves the placeholder, so that a redirect or a link to the next page can still be followed."""
        for needle in self._needles:
            value = value.replace(needle, self._placeholders.get(needle, b"*" * len(needle)))
        return value

    def mask(self, data: bytes) -> bytes:
        """Keeps the length, so that Content-Length and ranges stay true."""
        for needle in self._needles:
            if stringzilla.contains(data, needle):  # Four times as quick as Python's own search.
                data = data.replace(needle, b"*" * len(needle))
        return data

    def feed(self, data: bytes) -> bytes:
        """Masks a body piece by piece. Only an ending that could begin a secret waits, so event streams stay live."""
        data = self.mask(self._held + data)
        cut = min((_unfinished(needle, data) for needle in self._needles), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _unfinished(needle: bytes, data: bytes) -> int:
    """Where the longest ending of `data` starts that is a beginning of `needle`."""
    start = data.find(needle[0], max(0, len(data) - len(needle) + 1))
    while start >= 0 and not needle.startswith(data[start:]):
        start = data.find(needle[0], start + 1)
    return start if start >= 0 else len(data)


class Inflater:
    """Undoes gzip or deflate in bounded pieces. Damaged or unfinished input is a `zlib.error`."""

    def __init__(self) -> None:
        self._member: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data or self._member:
            self._member = self._member or zlib.decompressobj(_window_bits(data[0]))
            piece = self._member.decompress(data, _PIECE)
            data = self._member.unconsumed_tail
            if self._member.eof:
                data, self._member = self._member.unused_data, None
            elif not piece:
                return
            yield piece

    def finish(self) -> None:
        if self._member:
            raise zlib.error("cut off")


def _window_bits(first_byte: int) -> int:
    """zlib's way to say gzip, zlib, or the bare deflate that some servers send instead."""
    if first_byte == 0x1F:
        return 16 + zlib.MAX_WBITS
    return zlib.MAX_WBITS if first_byte & 0x0F == zlib.DEFLATED else -zlib.MAX_WBITS

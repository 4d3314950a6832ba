# Generated from ../aio/transport.py by `./run client`. Do not edit.
"""Sends requests, and sends them again where that is safe."""

import hashlib
import operator
import secrets
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import httpx
import msgspec

from skillyard.client import disk, wire
from skillyard.client.settings import find_proxy
from skillyard.client.types.base import Json, Notice, Record, parse
from skillyard.client.wire import Upload, given
from skillyard.errors import Damaged
from skillyard.notices import WARNINGS_HEADER

T = TypeVar("T")

_CONNECT_SECONDS = 10
_CHUNK_BYTES = 1 << 20


class _Page(Record):
    data: list[Json]
    last_id: str | None = None
    has_more: bool = False


class Transport:
    """`kind` is the type of the reply, `path` is below /v1, and further keywords are the query, less any None."""

    def __init__(
        self, url: str, key: str, *, timeout: float | None, max_retries: int, warn: Callable[[Notice], object]
    ) -> None:
        self.url, self.warn, self._max_retries = url, warn, max_retries
        self._headers = {"authorization": f"Bearer {key}", "user-agent": "skillyard-python"}
        self._extensions = {"timeout": httpx.Timeout(timeout, connect=_CONNECT_SECONDS).as_dict()}
        # httpx's client would add cookies and redirects to this, and a tenth to a quick command's time.
        self._pool = httpx.HTTPTransport(
            proxy=find_proxy(url),
            # A call may take hours, so none must wait for another's connection.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            # Loading the certificate store is a good part of a command's start-up, and plain HTTP has no use for it.
            verify=not url.startswith("http://"),
        )

    def get(self, kind: type[T], path: str, /, **query: Any) -> T:
        return self.request(kind, "GET", path, **query)

    def post(self, kind: type[T], path: str, body: Json | Upload | None = None, /, **query: Any) -> T:
        return self.request(kind, "POST", path, body, **query)

    def delete(self, kind: type[T], path: str, /, **query: Any) -> T:
        return self.request(kind, "DELETE", path, **query)

    def request(self, kind: type[T], method: str, path: str, body: Json | Upload | None = None, /, **query: Any) -> T:
        reply = self.send(method, path, body, query)
        return self.parse(kind, self._json(reply.content))

    def pages(self, kind: type[T], path: str, /, **query: Any) -> Iterator[T]:
        """Every item of a list. A page is fetched when its first item is needed."""
        query.setdefault("limit", 100)
        while True:
            page = self.get(_Page, path, **query)
            for item in page.data:
                yield self.parse(kind, item)
            if not page.has_more:
                return
            query["after"] = page.last_id

    def events(self, method: str, path: str, body: Json | None = None, /, **query: Any) -> Generator[Json]:
        """The data of each server-sent event."""
        with self.stream(method, path, body, query) as reply:
            pending = b""
            for chunk in reply.iter_bytes():
                # Not by httpx's lines, which also end at U+2028 and similar characters inside JSON strings.
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: ") and line != b"data: [DONE]":
                        yield self._json(line.removeprefix(b"data: "))

    def chunks(self, path: str, digest: str | None = None, /, **query: Any) -> Generator[bytes]:
        """A download. With a `digest`, it raises after the last chunk unless that is their hash."""
        checksum = hashlib.sha256()
        with self.stream("GET", path, None, query) as reply:
            try:
                for chunk in reply.iter_bytes(_CHUNK_BYTES):
                    checksum.update(chunk)
                    yield chunk
            except httpx.RemoteProtocolError as error:
                raise wire.cut_off(reply) from error
        if digest not in (None, found := f"sha256:{checksum.hexdigest()}"):
            raise Damaged(f"The download's hash is {found}, not {digest}. Nothing was saved.", code="digest_mismatch")

    def save(self, chunks: Generator[bytes], target: Path) -> Path:
        """Write all of a download, or nothing."""
        with closing(chunks):
            chunk = next(chunks, b"")  # A refusal comes now, before any folder is made.
            with disk.replacing(target) as file:
                while chunk:
                    operator.call(file.write, chunk)
                    chunk = next(chunks, b"")
        return target

    @contextmanager
    def stream(self, method: str, path: str, body: Json | None, query: Json) -> Iterator[httpx.Response]:
        """A reply whose body is still to be read. It is not asked for again if that breaks off."""
        reply = self.send(method, path, body, query, stream=True)
        try:
            yield reply
        except httpx.RequestError as error:
            raise wire.broken(self.url, error) from error
        finally:
            reply.close()

    def send(
        self, method: str, path: str, body: Json | Upload | None, query: Json, *, stream: bool = False
    ) -> httpx.Response:
        """A successful reply. Every attempt at a POST has the same Idempotency-Key, so it takes effect once."""
        headers = self._headers | ({"idempotency-key": secrets.token_hex(16)} if method == "POST" else {})
        for attempt in count():
            try:
                request = self._request(method, path, body, query, headers)
                reply = self._pool.handle_request(request)
                reply.request = request
                if not (stream and reply.is_success):
                    reply.read()
                if reply.is_success:
                    break
                error = wire.refusal(reply)
            except httpx.RequestError as cause:
                error = wire.broken(self.url, cause)
                error.__cause__ = cause
            if attempt >= self._max_retries or (seconds := wire.seconds_until_retry(error, attempt)) is None:
                raise error
            time.sleep(seconds)
        if warnings := reply.headers.get(WARNINGS_HEADER):
            for notice in self.parse(list[Notice], self._json(warnings)):
                self.warn(notice)
        return reply

    def parse(self, kind: type[T], sent: object) -> T:
        try:
            return parse(kind, sent)
        except msgspec.ValidationError as error:
            raise wire.unexpected(self.url, error) from None

    def close(self) -> None:
        self._pool.close()

    def _request(
        self, method: str, path: str, body: Json | Upload | None, query: Json, headers: dict[str, str]
    ) -> httpx.Request:
        content: bytes | Iterator[bytes] | None = None
        if isinstance(body, Upload):
            content, headers = _read(body.chunks()), {**headers, **body.headers}
        elif body is not None:
            content, headers = msgspec.json.encode(body), {**headers, "content-type": "application/json"}
        url, params = wire.parsed(f"{self.url}/v1{path}"), given(**query) or None
        return httpx.Request(method, url, params=params, headers=headers, content=content, extensions=self._extensions)

    def _json(self, content: bytes | str) -> Any:
        try:
            return msgspec.json.decode(content)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise wire.unexpected(self.url, error) from None


class Resource:
    """A group of methods, such as `client.skills`."""

    def __init__(self, http: Transport) -> None:
        self._http = http


def notify(callback: Callable[[T], object] | None, value: T) -> None:
    if callback:
        callback(value)


def _read(chunks: Iterable[bytes]) -> Iterator[bytes]:
    source = iter(chunks)
    while (chunk := operator.call(lambda: next(source, None))) is not None:
        yield chunk

"""HTTP without the waiting: paths, bodies, errors, and when to try again."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import IO, NamedTuple
from urllib.parse import quote

import httpx
import msgspec

from skillyard.client.errors import ConnectionFailed
from skillyard.client.types.base import Json, Record
from skillyard.errors import BY_STATUS, InvalidRequest, NotFound, RateLimited, SkillyardError, Unavailable

MAX_WAIT_SECONDS = 60
_FIRST_WAIT_SECONDS = 0.25
_MAX_DOUBLINGS = 7
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.UnsupportedProtocol)

FilePart = tuple[str, bytes | IO[bytes]]
"""A file's name and content."""


class Upload(NamedTuple):
    """A request body that is read as it is sent. `chunks` is called again for each attempt."""

    headers: Mapping[str, str]
    chunks: Callable[[], Iterable[bytes]]


class ErrorDetail(Record):
    message: str
    code: str | None = None
    param: str | None = None


class _ErrorBody(Record):
    error: ErrorDetail


def route(*names: str | int) -> str:
    """A path in which each name is one segment, whatever characters it holds."""
    for name in names:
        if name in ("", ".", ".."):  # Each would lead to another route.
            raise NotFound(f"Nothing has the name or id {name!r}.", code="not_found")
    return "".join(f"/{quote(str(name), safe=':')}" for name in names)


@lru_cache(256)
def parsed(url: str) -> httpx.URL:
    """Parsing is a good part of what the client adds to a quick command."""
    return httpx.URL(url)


def given(**fields: object) -> Json:
    """The fields that are not None. An older server does not have to know the others."""
    return {name: value for name, value in fields.items() if value is not None}


def listed(values: str | Iterable[str]) -> list[str]:
    """A string is one value, though its type allows it wherever several strings are."""
    return [values] if isinstance(values, str) else list(values)


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def form(field: str, files: Sequence[FilePart], fields: Mapping[str, object] | None = None) -> Upload:
    """A multipart form. Fields that are not text are written as JSON."""
    texts = {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for name, value in given(**fields or {}).items()
    }
    # A pipe has no length, and could not be read again for a second attempt.
    parts = [(name, body if isinstance(body, bytes) or body.seekable() else body.read()) for name, body in files]
    encoded = httpx.Request("POST", "/", data=texts, files=[(field, part) for part in parts])
    stream = encoded.stream
    assert isinstance(stream, httpx.SyncByteStream)
    return Upload(dict(encoded.headers), lambda: stream)


def refusal(reply: httpx.Response) -> SkillyardError:
    """The error that a reply stands for. Its body has been read."""
    try:
        detail = msgspec.json.decode(reply.content, type=_ErrorBody).error
    except (msgspec.DecodeError, UnicodeError):
        detail = ErrorDetail(f"{reply.url} answered {reply.status_code} {reply.reason_phrase}.")
    wait = reply.headers.get("retry-after", "")
    error = _kind(reply.status_code)(
        detail.message,
        code=detail.code or "unknown",
        param=detail.param,
        retry={"true": True, "false": False}.get(reply.headers.get("x-should-retry", "")),
        retry_after=float(wait) if wait.isdecimal() else None,
    )
    if request_id := reply.headers.get("x-request-id"):
        error.add_note(f"The request's id in the server's log is {request_id}.")
    return error


def _kind(status: int) -> type[SkillyardError]:
    if status == 500:
        return SkillyardError
    return BY_STATUS.get(status, Unavailable if status > 500 else InvalidRequest)


def broken(url: str, error: httpx.RequestError) -> ConnectionFailed:
    cause = str(error) or type(error).__name__
    if isinstance(error, _NEVER_SENT):
        return ConnectionFailed(
            f"Cannot reach {url} ({cause}). Start a server with `skillyard serve`, or set SKILLYARD_URL."
        )
    return ConnectionFailed(f"The connection to {url} broke ({cause}).")


def cut_off(reply: httpx.Response) -> ConnectionFailed:
    return ConnectionFailed(
        "The download was cut off. Either the connection broke, or the server could not read the stored bytes, as when "
        f"they are damaged. Its log then has the cause under request {reply.headers.get('x-request-id', 'unknown')}."
    )


def unexpected(url: str, error: Exception) -> Unavailable:
    return Unavailable(f"{url} sent an unexpected reply ({error}). Is it a Skillyard server?", code="unexpected_reply")


def seconds_until_retry(error: SkillyardError, attempt: int) -> float | None:
    """How long to wait after the failed attempt of this number, counted from 0. None if another would not help."""
    passing = isinstance(error, RateLimited | Unavailable) or error.status == 502
    if not (passing if error.retry is None else error.retry):
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= MAX_WAIT_SECONDS else None
    return _FIRST_WAIT_SECONDS * 2.0 ** min(attempt, _MAX_DOUBLINGS) * random.uniform(0.75, 1)

"""Where an upload says that it came from, and whether two sources are the same repository."""

import re
from collections.abc import Mapping

from msgspec import Struct

from skillyard.errors import InvalidRequest

MAX_LENGTHS = {"source": 500, "revision": 200, "note": 2000}

# A password may hold an unescaped `/` or `@`, so a login ends at the last `@`. Digits after the colon are a port.
_URL_LOGIN = re.compile(r"(?<=://)(?:[^/:\[]*:(?!\d+/).*|[^/]*)@")
_SCP_LOGIN = re.compile(r"^[^/:]+:[^/]*@(?=[^/:]+:)")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?P<host>\[[^\]]*\]|[^/:]*)(?::\d*)?(?P<path>.*)")
_SCP = re.compile(r"(?:[^/:]+@)?(?P<host>[^/:]+):(?P<path>.*)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


class Provenance(Struct, frozen=True, kw_only=True):
    source: str | None = None
    revision: str | None = None
    note: str | None = None


def read_provenance(fields: Mapping[str, str]) -> Provenance:
    """From an upload's text fields. An empty one counts as left out."""
    source, revision, note = (_field(name, fields.get(name, "")) for name in MAX_LENGTHS)
    return Provenance(source=source and without_credentials(source), revision=revision, note=note)


def without_credentials(source: str) -> str:
    """Drops the login and the query of an address, which is where CI systems put their tokens."""
    if "://" not in source:
        return _SCP_LOGIN.sub("", source)
    return _URL_LOGIN.sub("", source).partition("?")[0]


def same_source(one: str, other: str) -> bool:
    """One repository has many addresses: `git@example.com:a/b.git` is `https://example.com/a/b`."""
    return _repository(one) == _repository(other)


def _repository(source: str) -> str:
    text = source.casefold()
    if address := _URL.fullmatch(text) or _SCP.fullmatch(text):
        text = f"{address['host']}/{address['path'].lstrip('/')}"
    return text.rstrip("/").removesuffix(".git").rstrip("/")


def _field(name: str, text: str) -> str | None:
    text = text.replace("\r\n", "\n").strip()
    if len(text) > MAX_LENGTHS[name]:
        fault = f"has {len(text):,} characters, and the limit is {MAX_LENGTHS[name]:,}"
    elif _CONTROL.search(text):
        fault = "holds a control character"
    elif name != "note" and "\n" in text:
        fault = "must be one line"
    else:
        return text or None
    raise InvalidRequest(f"`{name}` {fault}.", code="invalid_request", param=name)

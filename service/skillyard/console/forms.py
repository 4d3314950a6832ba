"""Forms with no files. Those with files are read as the API's uploads are."""

from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import parse_qsl

import msgspec

from skillyard.api.handlers import Request
from skillyard.errors import InvalidRequest, TooLarge
from skillyard.sizes import format_size

T = TypeVar("T")

MAX_FORM_BYTES = 512 << 10


async def read_fields(request: Request) -> dict[str, str]:
    if request.content_length is None or request.content_length > MAX_FORM_BYTES:
        raise TooLarge(
            f"A form must state its length, at most {format_size(MAX_FORM_BYTES)}.", code="request_too_large"
        )
    fields = parse_qsl((await request.body()).decode(errors="replace"))
    return {name: clean_text(value) for name, value in fields}


def clean_text(value: str) -> str:
    """Browsers send a text area's line ends as CRLF, which a shell would take for part of the command."""
    if "\0" in value:
        raise InvalidRequest("The form holds a NUL character.", code="invalid_request")
    return value.replace("\r\n", "\n")


def required(fields: dict[str, str], name: str) -> str:
    if not fields.get(name, "").strip():
        raise InvalidRequest(f"Fill in the {name}.", code="invalid_request", param=name)
    return fields[name]


def lines_of(fields: dict[str, str], name: str) -> list[str]:
    """The lines of a text area that are not blank."""
    return [line.strip() for line in fields.get(name, "").split("\n") if line.strip()]


def checked(fields: dict[str, str], names: Iterable[str], noun: str) -> list[str]:
    """Those of these checkboxes that were ticked. At least one must be."""
    if not (ticked := [name for name in names if name in fields]):
        raise InvalidRequest(f"Choose at least one {noun}.", code="invalid_request")
    return ticked


def convert(values: object, kind: type[T]) -> T:
    """Hold a form to the limits of the API's own request."""
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"{error}.", code="invalid_request") from None

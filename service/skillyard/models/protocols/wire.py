"""What the protocols have in common."""

import json
from typing import Any, Protocol

from msgspec import Struct

from skillyard.errors import InvalidRequest
from skillyard.models.history import as_object
from skillyard.models.prompt import Sealed

Json = dict[str, Any]


class Target(Struct, frozen=True, kw_only=True):
    """Whom a request is written for."""

    model: str
    issuer: str | None = None
    stream: bool = False
    max_tokens_field: str = "max_completion_tokens"


class Reader(Protocol):
    """Fills in a draft. The draft's `stop` stays None until the upstream has said that the reply is whole."""

    def whole(self, body: Json) -> None: ...

    def event(self, event: Json) -> None: ...


class Reported(Exception):
    """The upstream's own account of a failure, wherever in a reply it stood."""

    def __init__(self, body: object, status: int | None = None, retry_after: float | None = None) -> None:
        self.body = body
        self.status = status
        self.retry_after = retry_after


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def opened(sealed: Sealed | None) -> Json:
    return (as_object(sealed.data) if sealed else None) or {}


def unsupported(param: str, reason: str) -> InvalidRequest:
    return InvalidRequest(
        f"This model's upstream cannot honour `{param}`: {reason}", code="unsupported_parameter", param=param
    )


def arguments_text(arguments: object) -> str:
    """Some protocols and servers send a call's arguments parsed."""
    return (
        arguments
        if isinstance(arguments, str)
        else ""
        if arguments is None
        else json.dumps(arguments, ensure_ascii=False)
    )

"""Every failure, in OpenAI's error body."""

import errno
import math
from typing import Any

import structlog
from litestar import Request, Response
from litestar.exceptions import HTTPException, NotFoundException, ValidationException
from litestar.handlers import BaseRouteHandler
from msgspec import Struct

from skillyard.choices import list_choices
from skillyard.errors import InvalidRequest, NotFound, SkillyardError, TooLarge, Unavailable

log = structlog.get_logger()


class ErrorDetail(Struct):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorBody(Struct):
    error: ErrorDetail


class MethodNotAllowed(InvalidRequest):
    status = 405


class RangeNotSatisfiable(InvalidRequest):
    status = 416


def explain(exception: BaseException, handler: BaseRouteHandler | None = None) -> SkillyardError:
    """What to tell the caller. An exception that nobody expected is logged, and the caller learns only that."""
    while isinstance(exception, BaseExceptionGroup):
        exception = exception.exceptions[0]
    match exception:
        case SkillyardError():
            return exception
        case OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EIO | errno.EROFS):
            # It may have come at any point, even from clearing up, so the request may have had its effect.
            return Unavailable(
                f"The server's disk failed ({exception.strerror}).", code="disk_unavailable", retry=False
            )
        case ValidationException(extra=[{"message": "'data'"}, *_]):  # Litestar's words for a body that is missing.
            return InvalidRequest("This route needs a JSON object as its body, if only {}.", code="invalid_request")
        case ValidationException(extra=[{"message": message, **where}, *_]):
            param = None if where.get("key") in (None, "data") else str(where["key"])
            advice = _advice(handler, message, param, where.get("source")) if handler and param else ""
            message = f"Invalid {param or 'request'}: {message}.{advice}"
            return InvalidRequest(message, code="invalid_request", param=param)
        case HTTPException(status_code=404):
            return NotFound("There is no such route. /docs lists them.", code="unknown_route")
        case HTTPException(status_code=405):
            return MethodNotAllowed("This route does not take that method.", code="method_not_allowed")
        case HTTPException(status_code=413):
            return TooLarge("The request's body is over SKILLYARD_MAX_REQUEST_BYTES.", code="request_too_large")
        case HTTPException() if exception.status_code < 500:
            return InvalidRequest(f"Invalid request: {exception.detail}.", code="invalid_request")
    log.error("unexpected error", exc_info=exception)
    return SkillyardError("The server failed. Its log has the cause under this request's id.", code="internal_error")


def _advice(handler: BaseRouteHandler, complaint: str, param: str, source: object) -> str:
    """A query parameter is declared by the handler, or by a dependency such as `paging`."""
    in_body = source == "body"
    provided = (provider.parsed_fn_signature for provider in handler.resolve_dependencies().values())
    for signature in (handler.parsed_fn_signature, *provided):
        if declared := signature.parameters.get("data" if in_body else param):
            return list_choices(complaint, declared.annotation, param if in_body else None)
    return ""


def body_of(error: SkillyardError) -> ErrorBody:
    # A message may quote a file name that is not UTF-8.
    message = error.message.encode("utf-8", "backslashreplace").decode()
    return ErrorBody(ErrorDetail(message, error.type, error.param, error.code))


def no_such_route(path: str) -> NotFound:
    path = path.rstrip("/")
    if path.endswith(("/completions", "/v1/messages")):
        hint = "This server speaks OpenAI's Responses API: use POST /v1/responses, or `client.responses.create`."
    elif not path:
        hint = "The API is under /v1, its reference at /docs, and the console at /console."
    elif path.startswith("/feeds/"):
        hint = "Give a feed's URL to `npx skills add`. Its index is at that URL + /.well-known/agent-skills/index.json."
    elif path.startswith("/links/"):
        hint = "The link was not copied whole. It ends in a file's name."
    elif not path.startswith("/v1/") or path.startswith("/v1/v1/"):
        hint = "A client's base URL must end in one /v1. /docs lists the routes."
    else:
        hint = "/docs lists them."
    return NotFound(f"There is no such route. {hint}", code="unknown_route")


def render(request: Request[Any, Any, Any], exception: Exception) -> Response[ErrorBody]:
    if isinstance(exception, NotFoundException):
        error: SkillyardError = no_such_route(request.scope["path"])
    else:
        error = explain(exception, request.scope.get("route_handler"))
    headers = dict(exception.headers or {}) if isinstance(exception, HTTPException) else {}
    if error.status == 401:
        headers["www-authenticate"] = "Bearer"
    if error.retry is not None:
        headers["x-should-retry"] = str(error.retry).lower()
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    request.state["error_code"] = error.code
    return Response(body_of(error), status_code=error.status, headers=headers, media_type="application/json")

"""An id, a log line and metrics for every request."""

import re
import time

import structlog
from litestar.exceptions import LitestarException
from litestar.types import ASGIApp, Message, Receive, Scope, Send
from prometheus_client import Counter, Gauge, Histogram

from skillyard.api.failures import explain
from skillyard.ids import new_id

log = structlog.get_logger()

REQUESTS = Counter("skillyard_requests", "Requests answered.", ["method", "route", "status"])
SECONDS = Histogram(
    "skillyard_request_seconds",
    "Time from a request's arrival to the end of its reply.",
    ["method", "route"],
    buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600),
)
UNDER_WAY = Gauge("skillyard_requests_under_way", "Requests being answered now.")

_QUIET = {"/healthz", "/readyz", "/metrics"}
_is_id = re.compile(r"[a-z]+_[0-9a-f]{32}").fullmatch


def observed(app: ASGIApp) -> ASGIApp:
    async def observe(scope: Scope, receive: Receive, send: Send) -> None:
        request_id, status, started = new_id("req"), 500, time.perf_counter()
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(request_id=request_id)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message = {**message, "headers": [*message["headers"], (b"x-request-id", request_id.encode())]}
            await send(message)

        UNDER_WAY.inc()
        try:
            await app(scope, receive, send_with_id)
        except Exception as exception:
            # The reply has begun. Leaving it unfinished makes the server cut the connection.
            log.error("reply cut short", reason=explain(_unwrapped(exception)).message)
        finally:
            UNDER_WAY.dec()
            _record(scope, status, time.perf_counter() - started)

    return observe


def _unwrapped(exception: BaseException) -> BaseException:
    """Each of Litestar's layers wraps a failure that comes after the reply has begun."""
    while type(exception) is LitestarException and exception.__cause__:
        exception = exception.__cause__
    return exception


def _record(scope: Scope, status: int, seconds: float) -> None:
    # The template, not the path: a path holds names that users chose, and a log cannot be erased.
    route = scope.get("path_template")
    method = str(scope.get("method")) if route else ""
    REQUESTS.labels(method, route or "", status).inc()
    SECONDS.labels(method, route or "").observe(seconds)
    if route in _QUIET and status == 200:
        return
    fields: dict[str, object] = {
        name: value for name, value in scope.get("path_params", {}).items() if _is_id(str(value))
    }
    if caller := scope.get("auth"):
        fields |= {"project": caller.project, "key": caller.key_id}
    if code := scope.get("state", {}).get("error_code"):
        fields["code"] = code
    log.info("request", method=method, route=route, status=status, ms=round(seconds * 1000, 1), **fields)

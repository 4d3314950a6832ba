import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from functools import partial
from typing import Annotated, Literal, TypeVar, cast, get_args

from litestar import Router, delete, get, post
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response import Stream
from msgspec import Raw, Struct

from skillyard.api.handlers import Caller, Paging, Permission, Request, Wired
from skillyard.api.spec import EVENT_STREAM, json_body
from skillyard.api.sse import event_stream
from skillyard.api.warnings import warn_ignored
from skillyard.errors import InvalidRequest
from skillyard.paging import Page
from skillyard.projects.retries import MAX_KEY_LENGTH, Attempt
from skillyard.runs.service import CompactedResponse, InputTokens
from skillyard.runs.wire.feed import Frame
from skillyard.runs.wire.parse import read
from skillyard.runs.wire.request import CompactRequest, Include, ResponseRequest
from skillyard.runs.wire.response import Response
from skillyard.sessions.items import Item

T = TypeVar("T")

_LARGE_BODY = 256 << 10


class ResponseDeleted(Struct, kw_only=True):
    id: str
    object: Literal["response"] = "response"
    deleted: bool = True


@post(
    "/",
    operation_id="createResponse",
    status_code=200,
    needs=Permission.RUN,
    own_retries=True,
    body=json_body(ResponseRequest),
    replies=EVENT_STREAM,
)
async def create_response(request: Request, services: Wired, caller: Caller) -> Response:
    """Have a model answer, running its shell calls in a container until it stops calling."""
    wanted, attempt = await body_as(request, ResponseRequest), await _attempt(request)
    if wanted.stream:
        return cast(Response, _events(await _while_connected(request, services.runs.stream(caller, wanted, attempt))))
    return await _while_connected(request, services.runs.respond(caller, wanted, attempt))


@get("/{response_id:str}", operation_id="getResponse", needs=Permission.READ, replies=EVENT_STREAM)
async def get_response(
    response_id: FromPath[str],
    request: Request,
    services: Wired,
    caller: Caller,
    include: Annotated[list[str] | None, QueryParameter(name="include[]")] = None,
    included: Annotated[list[str] | None, QueryParameter(name="include")] = None,
    stream: FromQuery[bool] = False,
    starting_after: Annotated[int | None, QueryParameter(ge=-1, le=2**53)] = None,
) -> Response:
    """Get a stored response, or follow its stream."""
    wanted = [*(include or ()), *(included or ())]
    if set(wanted) - set(get_args(Include)):
        warn_ignored(request, "include", "has a value that is not known")
    if stream:
        if "events" in wanted:
            warn_ignored(request, "include", "cannot add events to a stored stream")
        return cast(Response, _events(await services.runs.stored.stream(caller.project, response_id, starting_after)))
    if starting_after is not None:
        warn_ignored(request, "starting_after", "has no effect without `stream=true`")
    return await services.runs.stored.get(caller.project, response_id, wanted)


@delete("/{response_id:str}", operation_id="deleteResponse", status_code=200, needs=Permission.RUN)
async def delete_response(response_id: FromPath[str], services: Wired, caller: Caller) -> ResponseDeleted:
    """Erase a stored response. With its last response a session goes too, and the containers that it made."""
    await services.eraser.erase_response(caller.project, response_id)
    return ResponseDeleted(id=response_id)


@post("/{response_id:str}/cancel", operation_id="cancelResponse", status_code=200, needs=Permission.RUN)
async def cancel_response(response_id: FromPath[str], services: Wired, caller: Caller) -> Response:
    """End a background response and its commands."""
    return await services.runs.cancel(caller.project, response_id)


@get("/{response_id:str}/input_items", operation_id="listInputItems", needs=Permission.READ)
async def list_input_items(response_id: FromPath[str], services: Wired, caller: Caller, paging: Paging) -> Page[Item]:
    """List the items that a stored response was given."""
    return await services.runs.stored.inputs(caller.project, response_id, paging)


@post(
    "/input_tokens",
    operation_id="countInputTokens",
    status_code=200,
    needs=Permission.RUN,
    body=json_body(ResponseRequest),
)
async def count_input_tokens(request: Request, services: Wired, caller: Caller) -> InputTokens:
    """Estimate the size of a request's context, erring high. No model is asked."""
    return await services.runs.count_tokens(caller, await body_as(request, ResponseRequest))


@post("/compact", operation_id="compactResponse", status_code=200, needs=Permission.RUN, body=json_body(CompactRequest))
async def compact_response(request: Request, services: Wired, caller: Caller) -> CompactedResponse:
    """Turn a history into one readable compaction item, to send as the next request's input."""
    return await services.runs.compact(
        caller, await body_as(request, CompactRequest), Attempt.of(caller, await request.body())
    )


async def body_as(request: Request, kind: type[T]) -> T:
    body = await request.body()
    return await asyncio.to_thread(read, body, kind) if len(body) > _LARGE_BODY else read(body, kind)


async def _attempt(request: Request) -> Attempt:
    key = request.headers.get("idempotency-key")
    if key and len(key) > MAX_KEY_LENGTH:
        raise InvalidRequest(
            f"An Idempotency-Key has at most {MAX_KEY_LENGTH} characters.", code="invalid_idempotency_key"
        )
    retry = request.headers.get("x-stainless-retry-count", "0") != "0"
    body = await request.body()
    make = partial(Attempt.of, request.auth, body, key, retry)
    return await asyncio.to_thread(make) if len(body) > _LARGE_BODY else make()


async def _while_connected(request: Request, work: Awaitable[T]) -> T:
    """The server does not cancel a handler whose client has left, so this does."""

    async def disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.ensure_future(work), asyncio.create_task(disconnect())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        watching.cancel()
    await asyncio.wait([working, watching])
    if working.cancelled():
        raise InvalidRequest("The client left before the response was ready.", code="client_left")
    return working.result()


def _events(frames: AsyncGenerator[Frame]) -> Stream:
    async def named() -> AsyncGenerator[tuple[str, object]]:
        async with aclosing(frames):
            async for frame in frames:
                yield frame.type, Raw(frame.json)

    return event_stream(named())


router = Router(
    "/responses",
    tags=["Responses"],
    route_handlers=[
        create_response,
        get_response,
        delete_response,
        cancel_response,
        list_input_items,
        count_input_tokens,
        compact_response,
    ],
)

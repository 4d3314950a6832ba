"""A run's session with one MCP server, through the `mcp` package. Importing this takes long, so it is done late."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

import httpx2
import mcp_types
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from skillyard.runs.tools.mcp.endpoint import Endpoint
from skillyard.runs.tools.mcp.results import NO_REPLY, TIMED_OUT, ServerFailed
from skillyard.runs.tools.mcp.settings import McpSettings
from skillyard.runs.tools.mcp.transport import HOPS, EgressTransport
from skillyard.runs.tools.search.fetching import MAX_REDIRECTS
from skillyard.sessions.items import McpHttpError, McpListedTool, McpProtocolError
from skillyard.workspaces.network.rules import EgressRules
from skillyard_workers.egress.decisions import Decision

_MAX_PAGES = 100
_MAX_MESSAGE = 2000
_CLOSE_SECONDS = 2
_CLIENT = mcp_types.Implementation(name="Skillyard", version=version("skillyard"))
_ADVICE = {
    401: "Check `authorization` and `headers`.",
    403: "Check `authorization` and `headers`.",
    404: "Check `server_url`.",
    405: "It must speak Streamable HTTP. The older SSE transport is not supported.",
}

# The client's warnings quote URLs and replies, and neither belongs in the server's log.
for _name in ("mcp.client", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class Connection:
    """Connects at its first use. Its methods raise `ServerFailed`, and add a decision to `hops` for each request."""

    def __init__(self, endpoint: Endpoint, rules: EgressRules, settings: McpSettings) -> None:
        self._endpoint = endpoint
        self._rules = rules
        self._settings = settings
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._connecting = asyncio.Lock()

    async def list_tools(self, hops: list[Decision]) -> list[McpListedTool]:
        tools, cursor = list[McpListedTool](), None
        async with self._exchange(hops, self._settings.mcp_list_seconds, "SKILLYARD_MCP_LIST_SECONDS") as client:
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += map(_listed, page.tools)
                if not (cursor := page.next_cursor):
                    return tools
        raise ServerFailed(McpProtocolError(NO_REPLY, f"The list of tools has over {_MAX_PAGES} pages."))

    async def call(self, name: str, arguments: dict[str, Any], hops: list[Decision]) -> dict[str, Any]:
        """The result as the protocol writes it."""
        async with self._exchange(hops, self._settings.mcp_call_seconds, "SKILLYARD_MCP_CALL_SECONDS") as client:
            result = await client.call_tool(name, arguments)
        return result.model_dump(mode="json", by_alias=True, exclude_unset=True)

    async def close(self) -> None:
        """Ends the server's session, if the server answers soon."""
        holder, self._holder, self._client = self._holder, None, None
        while holder and not holder.done():
            holder.cancel()
            await asyncio.wait([holder], timeout=_CLOSE_SECONDS)

    @asynccontextmanager
    async def _exchange(self, hops: list[Decision], seconds: float, setting: str) -> AsyncIterator[Client]:
        token = HOPS.set(hops)
        try:
            async with asyncio.timeout(seconds):
                yield await self._connect()
        except TimeoutError:
            message = f"The server did not answer within {seconds:g} seconds ({setting})."
            raise ServerFailed(McpProtocolError(TIMED_OUT, message)) from None
        except SessionNotFoundError:
            await self.close()
            message = "The server has ended its session. The next call starts a new one."
            raise ServerFailed(McpHttpError(404, message)) from None
        except Exception as error:
            raise ServerFailed(_explain(error, hops)) from None
        finally:
            HOPS.reset(token)

    async def _connect(self) -> Client:
        async with self._connecting:
            if self._client is None:
                await self.close()
                ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
                self._holder = asyncio.create_task(self._hold(ready))
                self._client = await ready
            return self._client

    async def _hold(self, ready: asyncio.Future[Client]) -> None:
        """One task must both enter and leave the client, and a run's calls come from many."""
        http = httpx2.AsyncClient(
            transport=EgressTransport(self._rules, self._endpoint.secrets, self._settings.mcp_max_reply_bytes),
            headers={"user-agent": "Skillyard"} | self._endpoint.headers,
            max_redirects=MAX_REDIRECTS,
            trust_env=False,
        )
        streams = streamable_http_client(
            str(self._endpoint.address), http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        )
        try:
            # Checking a result against its schema would run the server's regular expressions on the event loop.
            async with http, Client(streams, client_info=_CLIENT, cache=None, validate_tool_results=False) as client:
                ready.set_result(client)
                HOPS.set([])  # The request that ends the session is part of no listing or call.
                await asyncio.Future()
        except Exception as error:
            self._client = None
            with suppress(asyncio.InvalidStateError):
                ready.set_exception(error)


def _listed(tool: mcp_types.Tool) -> McpListedTool:
    hints = tool.annotations.model_dump(mode="json", by_alias=True, exclude_none=True) if tool.annotations else None
    return McpListedTool(
        name=tool.name, description=tool.description, input_schema=tool.input_schema, annotations=hints
    )


def _explain(error: BaseException, hops: list[Decision]) -> McpProtocolError | McpHttpError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if hops and hops[-1].message:
        return McpProtocolError(NO_REPLY, hops[-1].message)
    status = (hops[-1].status if hops else None) or 200
    if 300 <= status < 400:
        message = f"The server redirects (HTTP {status}), and only a 307 or 308 within its own host is followed."
        return McpHttpError(status, message)
    # The protocol sends its own errors, such as for invalid arguments, with the status 400.
    if status > 400:
        return McpHttpError(status, f"The server answered with HTTP {status}. {_ADVICE.get(status, '')}".rstrip())
    if isinstance(error, MCPError):
        return McpProtocolError(error.code, error.error.message[:_MAX_MESSAGE])
    return McpProtocolError(NO_REPLY, f"The server's reply could not be used ({type(error).__name__}).")

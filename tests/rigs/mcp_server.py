"""A real MCP server on loopback, made with the `mcp` package, under a name that only an operator's mapping leads to."""

import asyncio
import io
import socket
import threading

from tests.rigs.service import eventually

HOST = "shop.test"
TOKEN = "tok-7c1f0e5b9a2d4c68"
ODD_NAME = "stock/level." + "x" * 70


class Shop:
    """`/mcp` speaks the newest protocol, and `/old/mcp` only the one with a handshake and sessions.

    `calls` has each call that a tool has received. `hang` waits for `release`.
    """

    def __init__(self):
        import uvicorn

        self.calls, self.requests, self.release = [], [], threading.Event()
        self._app = self._tools().streamable_http_app(host=HOST)
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.hosts = {f"{HOST}:80": f"127.0.0.1:{self._socket.getsockname()[1]}"}
        config = uvicorn.Config(self._serve, interface="asgi3", log_config=None, timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)

    def close(self):
        self.release.set()
        self._server.should_exit = True
        self._thread.join(30)

    async def _serve(self, scope, receive, send):
        from starlette.responses import Response

        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        self.requests.append((scope["method"], headers))
        app = self._app
        if headers.get("authorization") != f"Bearer {TOKEN}":
            app = Response(status_code=401)
        elif scope["path"] == "/old/mcp":
            scope = scope | {"path": "/mcp"}
            app = Response(status_code=400) if headers.get("mcp-method") == "server/discover" else app
        return await app(scope, receive, send)

    def _tools(self):
        from mcp.server.mcpserver import Image, MCPServer
        from mcp.server.mcpserver.exceptions import ToolError
        from mcp_types import ToolAnnotations
        from PIL import Image as Picture

        server = MCPServer("shop", log_level="CRITICAL")
        reads = {"annotations": ToolAnnotations(read_only_hint=True), "structured_output": False}

        @server.tool(**reads)
        def price(item: str) -> str:
            """The price of an item."""
            self.calls.append(("price", item))
            if item != "tea":
                raise ToolError(f"We have no {item}.")
            return "Tea costs 4 €."

        @server.tool()
        def order(item: str) -> str:
            self.calls.append(("order", item))
            return f"Ordered {item}."

        @server.tool(**reads)
        def photo():
            Picture.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "PNG")
            return ["The shop.", Image(data=png.getvalue(), format="png")]

        @server.tool(**reads)
        def whoami() -> str:
            return f"You sent {self.requests[-1][1]['authorization']}."

        @server.tool(ODD_NAME, **reads)
        def listing(size: int) -> str:
            return "a" * size + " The end."

        @server.tool()
        async def hang() -> str:
            self.calls.append(("hang", None))
            await asyncio.to_thread(self.release.wait, 120)
            return "Released."

        return server


def shop_tool(path="/mcp", **fields):
    tool = {"type": "mcp", "server_label": "shop", "server_url": f"http://{HOST}{path}", "authorization": TOKEN}
    return tool | fields

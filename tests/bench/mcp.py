"""A command through the MCP server."""

import asyncio
import json
import time

from tests.bench.measuring import seconds
from tests.bench.results import Result
from tests.mcp.connecting import call, connect, new_container, request_for


def mcp(bench):
    with bench.server() as (server, wire):
        container = new_container(server.api)
        call(server.api, "shell", container_id=container, commands=["echo notes > notes.txt"])
        arguments = {"container_id": container, "commands": ["true"]}
        headers, body = request_for("tools/call", name="shell", arguments=arguments)

        def bare():
            reply = json.loads(wire.send("POST", "/mcp", json.dumps(body).encode(), headers=headers))
            assert reply["result"]["_meta"]["skillyard/exit_codes"] == [0]

        async def official(client):
            began = time.perf_counter()
            assert (await client.call_tool("shell", arguments)).meta["skillyard/exit_codes"] == [0]
            return time.perf_counter() - began

        # A client must be opened and closed by one task, so that task stays while a thread takes the turns.
        async def measure():
            async with connect(server.api) as newest, connect(server.api, mode="legacy") as older:
                loop = asyncio.get_running_loop()
                return await asyncio.to_thread(
                    bench.compare,
                    300,
                    lambda: asyncio.run_coroutine_threadsafe(official(newest), loop).result(),
                    lambda: asyncio.run_coroutine_threadsafe(official(older), loop).result(),
                    lambda: seconds(bare),
                    lambda: seconds(wire.exec, f"/v1/containers/{container}", "true"),
                    warm_up=20,
                )

        newest, older, without_client, rest = asyncio.run(measure())
    yield Result("A command through the official MCP client", newest, "`http.client`", rest, 2)
    yield Result("… on protocol 2025-11-25", older, "`http.client`", rest, 2)
    yield Result("… the server's share: /mcp through `http.client`", without_client, "`http.client`", rest)

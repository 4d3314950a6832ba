"""The largest legal requests, and how long each keeps `/healthz` waiting."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.bench.measuring import Wire, seconds
from tests.bench.results import Result
from tests.bench.runs import instant_model

_LONGEST_WAIT = 0.25


def _waits(server, work, path, body=None, status=200):
    """The body is encoded beforehand and the reply is not decoded, since that would hold up this process's probes."""
    encoded = body and json.dumps(body).encode()
    with closing(Wire(server)) as wire, closing(Wire(server)) as probe, ThreadPoolExecutor(1) as thread:
        reply, waits = thread.submit(wire.send, "POST" if body else "GET", path, encoded, status), []
        while not waits or not reply.done():
            waits.append(seconds(probe.call, "GET", "/healthz"))
            time.sleep(0.005)
        reply.result()
    return Result(f"The longest `/healthz` during {work}", [max(waits)], limit=_LONGEST_WAIT)


def _messages(count):
    return [{"role": ("assistant", "user")[n % 2], "content": f"Message {n}"} for n in range(count)]


def stalls(bench):
    items, rows, files = bench.size(50_000), bench.size(1_000_000), bench.size(15_000)
    with (
        instant_model(0) as address,
        bench.server(model_base_url=f"http://{address}/v1", model_context=10**7) as (server, wire),
    ):
        wire.call("POST", "/v1/responses", {"model": "instant", "input": "The server imports its SDK on first use."})
        request = {"model": "instant", "input": _messages(items)}
        conversation = wire.call("POST", "/v1/conversations", {"metadata": {}})["id"]
        yield _waits(server, f"a response to {items:,} items", "/v1/responses", request)
        yield _waits(server, "… stored", "/v1/responses", request | {"conversation": conversation})
        more = {"model": "instant", "input": "Go on.", "conversation": conversation}
        yield _waits(server, "… the next response", "/v1/responses", more)
        yield _waits(
            server, "… streamed, with events", "/v1/responses", request | {"stream": True, "include": ["events"]}
        )
        yield _waits(server, "… a count of their tokens", "/v1/responses/input_tokens", request)
        yield _waits(server, "… their compaction", "/v1/responses/compact", request)
        parts = [{"role": "user", "content": [{"type": "input_text", "text": "x"}] * 1_000_000}]
        yield _waits(server, "the refusal of a million parts", "/v1/responses", {"input": parts}, 400)

        wire.close()  # It has been idle for about as long as the server keeps a connection.
        container = wire.create()
        sql = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows}) SELECT i FROM n"
        yield _waits(server, f"a query of {rows:,} rows", f"{container}/query", {"sql": sql, "max_rows": rows})
        yield _waits(server, "… as CSV", f"{container}/query?format=csv", {"sql": sql, "max_rows": rows})
        yield _waits(
            server, f"a capture of {files:,} files", f"{container}/exec", {"commands": [f"touch $(seq {files})"]}
        )
        yield _waits(server, "… their archive", f"{container}/archive")
        fork = {"name": "fork", "snapshot": wire.exec(container, "true")["snapshot"]}
        yield _waits(server, "… a fork", "/v1/containers", fork)
        yield _waits(server, "50 MB of output", f"{container}/exec", {"commands": ["yes | head -c 50000000"]})

        short = wire.call("POST", "/v1/conversations", {"items": _messages(20)})["id"]
        wire.call("POST", "/v1/responses", more | {"conversation": short})
        pages = [f"/v1/conversations/{id}/items" for id in (conversation, short)]
        long_page, short_page = bench.compare(
            10, *(lambda path=path: seconds(wire.call, "GET", path) for path in pages)
        )
    yield Result(f"A page of a conversation of {items:,} items", long_page, "of 20 items", short_page, 3)

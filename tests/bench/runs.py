"""A long stored run, on a model that takes no time."""

import http.client
import json
import multiprocessing
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.bench.measuring import Watch, run, seconds
from tests.bench.results import Result

_PARAMETERS = {"type": "object", "properties": {"commands": {"type": "array", "items": {"type": "string"}}}}
_TOOLS = [{"type": "function", "function": {"name": "shell", "parameters": _PARAMETERS}}]


class _Instant(BaseHTTPRequestHandler):
    """It does not even parse the request, as the tests' scripted model does: that would flatter the ratio."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        step = self.rfile.read(int(self.headers["content-length"])).count(b'"tool_call_id"')
        function = {"name": "shell", "arguments": json.dumps({"commands": [f"echo step {step}"]})}
        call = {"id": f"call_{step}", "type": "function", "function": function}
        done = step == self.server.steps
        message = {"role": "assistant"} | ({"content": "Done."} if done else {"tool_calls": [call]})
        choice = {"index": 0, "message": message, "finish_reason": "stop" if done else "tool_calls"}
        reply = {"id": "c", "object": "chat.completion", "created": 0, "model": "instant", "choices": [choice]}
        body = json.dumps(reply | {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}).encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
        self.wfile.write(head + body)


@contextmanager
def instant_model(steps):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Instant) as server:
        server.steps = steps
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            process.kill()
            process.join()


def _loop(ask):
    messages = [{"role": "user", "content": "Go."}]
    while calls := ask({"model": "instant", "messages": messages, "tools": _TOOLS}).get("tool_calls"):
        (command,) = json.loads(calls[0]["function"]["arguments"])["commands"]
        result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": run("bash", "-c", command).decode()}
        messages += [{"role": "assistant", "tool_calls": calls}, result]


def _sdk_loop(client):
    """The calls as the server makes them. The SDK's typed methods are several times slower, and would flatter us."""

    def ask(request):
        reply = client.post("/chat/completions", cast_to=object, content=json.dumps(request).encode())
        return reply["choices"][0]["message"]

    _loop(ask)


def _socket_loop(address):
    def ask(request):
        connection.request("POST", "/v1/chat/completions", json.dumps(request).encode())
        return json.loads(connection.getresponse().read())["choices"][0]["message"]

    with closing(http.client.HTTPConnection(address)) as connection:
        _loop(ask)


def steps(bench, scale=1):
    import openai

    count = bench.size(100) * scale
    with (
        instant_model(count) as address,
        openai.OpenAI(base_url=f"http://{address}/v1", api_key="none") as client,
        bench.server(model_base_url=f"http://{address}/v1", max_steps=count + 1, model_context=10**7) as (server, wire),
    ):

        def respond(**more):
            tool = {"type": "shell", "environment": {"type": "container_auto"}}
            request = {"model": "instant", "input": "Go.", "tools": [tool], "store": True} | more
            return wire.call("POST", "/v1/responses", request)

        def ours():
            response = respond()
            assert response["status"] == "completed" and len(response["output"]) == 2 * count + 1

        respond(max_tool_calls=1)  # The server imports the upstream's SDK on first use.
        works = [lambda: seconds(ours), lambda: seconds(_sdk_loop, client), lambda: seconds(_socket_loop, address)]
        with Watch(server) as watch:
            us, with_sdk, bare = bench.compare(10 if scale == 1 else 3, *works)
    work = f"A stored run of {count:,} steps"
    yield Result(work, us, "the same calls in a bare loop", with_sdk, 2)
    yield Result(work, us, "that loop without the SDK", bare, 2)
    yield watch.growth()
    yield watch.health()

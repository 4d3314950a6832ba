"""A scripted model on loopback that speaks Chat Completions, Responses and Anthropic Messages.

    def test_a_command_is_run(api, model_server):
        script = model_server.script(shell("echo hi"), say("Done."))
        api.openai.responses.create(model=script.name, input="Go.", tools=[HOSTED_SHELL])
        assert "hi" in script.requests[1].results[0]

The model's name chooses the script, so tests share one server. `model_server.settings` point a Skillyard server at it.
"""

import json
import secrets
import select
import threading
import traceback
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from tests.rigs.scripted.providers import PROVIDERS, Anthropic, Ollama, Provider, Rejected
from tests.rigs.scripted.replies import PROTOCOLS
from tests.rigs.scripted.requests import Refused, Request
from tests.rigs.scripted.turns import (
    Gate,
    Turn,
    call,
    cut_off,
    drop,
    fail,
    filtered,
    overflow,
    rate_limit,
    say,
    shell,
    stall,
    stop,
    think,
)

__all__ = [
    "Gate",
    "call",
    "cut_off",
    "drop",
    "fail",
    "filtered",
    "overflow",
    "rate_limit",
    "say",
    "shell",
    "stall",
    "stop",
    "think",
]

APIS = ("chat", "responses", "anthropic")
HOSTED_SHELL = {"type": "shell", "environment": {"type": "container_auto"}}
DECLARED_WINDOWS = (2000, 4000, 8000, 32000)
_PATHS = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}


@dataclass
class Script:
    name: str
    turns: list
    window: int | None
    provider: Provider
    requests: list[Request] = field(default_factory=list)
    overflowed: list[Request] = field(default_factory=list)  # refused for their size; these use up no turn
    refused: list[Request] = field(default_factory=list)  # by the provider's rules; nor do these
    lock: threading.Lock = field(default_factory=threading.Lock)

    def answer(self, request):
        try:
            self.provider.admit(request)
        except Rejected as rejection:
            self.refused.append(request)
            return rejection.turn
        if self.window and request.tokens > self.window:
            self.overflowed.append(request)
            return overflow()
        with self.lock:
            request.number = len(self.requests)
            self.requests.append(request)
        request.validate()
        if request.number >= len(self.turns) and not (self.turns and callable(self.turns[-1])):
            raise Refused(f"The script has {len(self.turns)} turns, and this is request {request.number + 1}.")
        turn = self.turns[min(request.number, len(self.turns) - 1)]
        turn = turn(request) if callable(turn) else turn
        return self.provider.act(say(turn) if isinstance(turn, str) else turn, request)


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scripts = {}
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def script(self, *turns, api="chat", window=None, declared=True, name=None, provider=None, profile=None, **facts):
        """A turn is a Turn, a string to say, or a function of the Request; a function at the end answers for ever.

        Requests above `window` tokens overflow. With `declared`, the settings tell Skillyard of that window.
        A `provider` stands in for that one, and is reached with its own profile or else with `profile`. `facts` are
        for its class in `scripted/providers.py`.
        """
        told = window if window and declared else 0
        assert told in (0, *DECLARED_WINDOWS), f"A declared window is one of {DECLARED_WINDOWS}."
        route = f"as-{profile or provider}:" if provider else f"{api}-{told}-"
        stand_in = PROVIDERS[provider or "generic"](window=window, **facts)
        script = Script(name or route + secrets.token_hex(6), list(turns), window, stand_in)
        self.scripts[script.name] = script
        return script

    @property
    def settings(self):
        """For `start_server(**settings)`: each script is reached over its own `api`, any other name over chat."""
        plain = {api: {"api": api, "base_url": self.url, "api_key": f"key-for-{api}"} for api in APIS}
        profiled = {f"as-{name}": {"profile": name, "base_url": self.url, "api_key": "a-key"} for name in PROVIDERS}
        profiled["as-azure-deployment"]["base_url"] += "?api-version=2024-10-21"
        return {
            "model_base_url": self.url,
            "upstreams": plain | profiled,
            "models": [
                {"name": f"{api}-{window}-*", "upstream": api, "context": window or None}
                for api in APIS
                for window in (0, *DECLARED_WINDOWS)
            ]
            + [{"name": f"{upstream}:*", "upstream": upstream} for upstream in profiled],
        }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def do_GET(self):
        path, scripts = unquote(self.path.partition("?")[0]), list(self.server.scripts.values())
        if path == "/api/ps":
            running = [s for s in scripts if isinstance(s.provider, Ollama) and s.provider.loaded and s.provider.listed]
            return self._send(200, {"models": [{"name": s.name, "context_length": s.window} for s in running]})
        if (script := self.server.scripts.get(path.removeprefix("/v1/models/"))) and isinstance(
            script.provider, Anthropic
        ):
            return self._send(200, script.provider.describe())
        if path != "/v1/models":
            return self._send(404, {"error": {"message": "No such route."}})
        return self._send(
            200, {"object": "list", "data": [{"id": name, "object": "model"} for name in list(self.server.scripts)]}
        )

    def do_POST(self):
        content = self.rfile.read(size := int(self.headers["content-length"]))
        if len(content) < size:
            raise ConnectionError("The caller was killed in the middle of its request.")
        body = json.loads(content)
        path, _, query = self.path.partition("?")
        api, script = _PATHS.get(path), self.server.scripts.get(body.get("model"))
        if script and path == "/api/show":
            return self._send(
                200, {"capabilities": ["completion", "tools", *(["vision"] if script.provider.vision else [])]}
            )
        if not api or not script:
            message = f"The model {body.get('model')} does not exist at {self.path}."
            return self._send(404, {"error": {"message": message, "code": "model_not_found"}})
        try:
            request = Request(api, body, {name.lower(): value for name, value in self.headers.items()}, query)
            turn = script.answer(request)
        except Exception as error:
            traceback.print_exc()
            return self._send(
                400, {"error": {"message": f"Scripted model: {error!r}", "type": "invalid_request_error"}}
            )
        if turn.overflow:
            turn = script.provider.overflow(request, script.window or request.tokens * 3 // 4)
        return self._play(turn, request, script.provider)

    def _play(self, turn: Turn, request, provider):
        named = (replace(p, id=f"call_{secrets.token_hex(8)}") if p.id is None else p for p in turn.pieces)
        turn, protocol = replace(turn, pieces=tuple(named)), PROTOCOLS[request.api]
        if turn.status or not (request.body.get("stream") and provider.streams):
            self._misbehave(turn, turn.stall_after is not None, turn.drop_after is not None)
            body = {"error": turn.error} if turn.status else protocol.whole(turn, request)
            return self._send(turn.status or 200, body, turn.headers)
        for number, frame in enumerate(protocol.frames(turn, request)):
            self._misbehave(turn, turn.stall_after == number, turn.drop_after == number)
            if number == 0:
                self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
            for choice in frame["choices"] if request.api == "chat" and frame != "[DONE]" else ():
                provider.dress(choice["delta"])
            name = f"event: {frame['type']}\n" if "type" in frame else ""
            data = f"{name}data: {frame if isinstance(frame, str) else json.dumps(frame)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        return self.wfile.write(b"0\r\n\r\n")

    def _misbehave(self, turn, stalls, drops):
        if stalls:
            turn.gate.reached.set()
            hang_up = select.poll()
            hang_up.register(self.connection, select.POLLIN)
            while not turn.gate.opened.wait(0.02):
                if hang_up.poll(0):
                    turn.gate.abandoned.set()
                    raise ConnectionAbortedError
        if drops:
            raise ConnectionAbortedError

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status, body, headers=None):
        data = json.dumps(body).encode()
        self._begin(status, {"content-type": "application/json", "content-length": str(len(data)), **(headers or {})})
        self.wfile.write(data)


@pytest.fixture(scope="session")
def model_server():
    with ModelServer() as server:
        yield server

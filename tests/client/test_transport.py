"""The client behind a proxy that misbehaves."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from skillyard import Client
from skillyard.client import errors, wire

DIGEST = "sha256:" + "0" * 64
LOSE_THE_REPLY = object()


class Proxy(BaseHTTPRequestHandler):
    """Each request takes the next of `faults`: a reply to send in place of the real one, or None for no fault."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append(self.headers)
        reply = fault = self.server.faults.pop(0) if self.server.faults else None
        if fault in (None, LOSE_THE_REPLY):
            api, path = self.server.api, self.path[self.path.index("/v1/") :]
            reply = api.http.request(self.command, api.url + path, headers=dict(self.headers), content=body)
        if fault is not LOSE_THE_REPLY:
            self.send_response(reply.status_code)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.content)

    do_GET = do_POST = do_DELETE = answer  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(api):
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.api, proxy.faults, proxy.seen = api, [], []
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        with Client(f"http://127.0.0.1:{proxy.server_port}/v1", api.key) as proxy.client:
            yield proxy
        proxy.shutdown()


def refusal(status, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.Response(status, json={"error": {"message": "No.", "code": "no", "param": "p"}}, headers=headers)


def test_a_request_whose_reply_is_lost_takes_effect_once(proxy, tmp_path):
    (tmp_path / "log").write_text("first\n")
    proxy.faults += [LOSE_THE_REPLY, None, refusal(503, retry_after="0"), None, LOSE_THE_REPLY]
    with proxy.client.containers.create(files=tmp_path / "log") as box:
        assert box.exec("echo again >> log; cat log").stdout == "first\nagain\n"
        assert (len(proxy.seen), len({headers["idempotency-key"] for headers in proxy.seen})) == (6, 3)
        assert box.files.read("log") == b"first\nagain\n"
    assert list(proxy.client.containers.list()) == []


@pytest.mark.parametrize(
    ("reply", "kind", "attempts"),
    [
        (refusal(429, retry_after="0"), errors.RateLimited, 3),
        (refusal(429, retry_after="3600"), errors.RateLimited, 1),
        (refusal(503, x_should_retry="false"), errors.Unavailable, 1),
        (refusal(409, x_should_retry="true", retry_after="0"), errors.Conflict, 3),
        (refusal(403), errors.Forbidden, 1),
        (refusal(500), errors.SkillyardError, 1),
        (httpx.Response(504, text="<h1>Late</h1>", headers={"retry-after": "0"}), errors.Unavailable, 3),
        (httpx.Response(200, text="<h1>Welcome</h1>"), errors.Unavailable, 1),
    ],
)
def test_a_failure_has_its_class_and_is_tried_again_only_if_that_may_help(proxy, reply, kind, attempts):
    proxy.faults += [reply] * 3
    with pytest.raises(errors.SkillyardError) as raised:
        proxy.client.secrets.get("a")
    assert (type(raised.value), len(proxy.seen)) == (kind, attempts)


def test_the_wait_is_the_servers_or_else_doubles():
    assert wire.seconds_until_retry(wire.refusal(_sent(refusal(429, retry_after="7"))), 0) == 7
    waits = [wire.seconds_until_retry(errors.ConnectionFailed("Lost."), attempt) for attempt in (0, 1, 2, 5000)]
    assert waits == sorted(waits) and waits[0] <= 0.25 and waits[-1] <= wire.MAX_WAIT_SECONDS


def _sent(reply):
    reply.request = httpx.Request("GET", "http://127.0.0.1")
    return reply


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (httpx.Response(200, content=b"other bytes"), errors.Damaged),
        (httpx.Response(200, content=b"cut", headers={"content-length": "9"}), errors.ConnectionFailed),
    ],
)
def test_a_bad_download_leaves_the_old_file(proxy, tmp_path, reply, kind):
    (tmp_path / "a").write_text("old")
    proxy.faults.append(reply)
    with pytest.raises(kind):
        proxy.client.artifacts.download(DIGEST, tmp_path / "a")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_newer_servers_fields_are_kept_and_its_warnings_shown(proxy):
    column = {"name": "a", "type": "vector", "dimensions": 3}
    warning = json.dumps([{"code": "new", "message": "Mind this.", "level": 2}])
    with proxy.client.containers.create() as box:
        body = {"tables": [{"name": "t", "rows": 1, "columns": [column]}], "engine": {}}
        proxy.faults.append(httpx.Response(200, json=body, headers={"x-skillyard-warnings": warning}))
        with pytest.warns(UserWarning, match="Mind this"):
            (table,) = box.tables.list()
    assert (table.columns[0].type, table.columns[0].to_dict()) == ("vector", column)


def test_the_environments_proxy_is_used_unless_the_server_is_exempt(proxy, api, monkeypatch):
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.server_port}")
    for exempt in ("elsewhere.test", "127.0.0.1"):
        monkeypatch.setenv("no_proxy", exempt)
        with Client(api.url, api.key) as client:
            assert list(client.secrets.list()) == []
        assert len(proxy.seen) == 1


def test_the_local_key_goes_only_to_the_local_server(monkeypatch, tmp_path):
    for name in ("SKILLYARD_URL", "SKILLYARD_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SKILLYARD_DATA_DIR", str(tmp_path))
    (tmp_path / "api-key").write_text("local\n")
    with Client() as client:
        assert (client.base_url, client.openai.api_key) == ("http://127.0.0.1:8420", "local")
    with pytest.raises(errors.Unauthenticated, match="Set SKILLYARD_API_KEY"):
        Client("http://127.0.0.1:1")

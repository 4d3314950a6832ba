import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import openai
import pytest

from tests.rigs.service import eventually


def test_a_request_is_logged_as_json_under_its_id_without_the_names_in_it(api):
    reply = api.http.get("/files/a-private-name")
    (line,) = eventually(lambda: [n for n in api.server.log.splitlines() if reply.headers["x-request-id"] in n])
    entry = json.loads(line)
    assert (entry["route"], entry["status"], entry["code"]) == ("/v1/files/{file_id}", 404, "file_not_found")
    assert entry["project"] == api.project
    assert "a-private-name" not in api.server.log


def test_metrics_count_requests_by_route(api):
    api.get("/files")
    series = 'skillyard_requests_total{method="GET",route="/v1/files",status="200"}'
    assert eventually(lambda: series in httpx.get(f"{api.url}/metrics").text)


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/nowhere", 404, "unknown_route"),
        ("PUT", "/files", 405, "method_not_allowed"),
        ("GET", "/files?limit=many", 400, "invalid_request"),
        ("GET", "/files/a%00", 400, "invalid_request"),
    ],
)
def test_every_failure_has_the_error_body(api, method, path, status, code):
    reply = api.http.request(method, path)
    assert reply.status_code == status
    assert set(reply.json()["error"]) == {"message", "type", "param", "code"}
    assert reply.json()["error"]["code"] == code


def test_the_api_reference_needs_no_other_host(server):
    page = httpx.get(f"{server.url}/docs", timeout=60)
    assert "/v1/files/{file_id}/content" in page.text
    assert "//" not in page.text.partition("<h1>")[0]
    assert "default-src 'none'" in page.headers["content-security-policy"]


@pytest.fixture(scope="module")
def limited(start_module_server):
    return start_module_server(
        project_requests_per_minute=20, project_max_bytes=1000, max_file_bytes=5000, gc_interval_seconds=0.3
    )


def test_a_project_over_its_request_rate_is_told_when_to_come_back(limited):
    busy, quiet = limited.project(), limited.project()
    replies = [busy.http.get("/files") for _ in range(30)]
    assert [reply.status_code for reply in replies[:20]] == [200] * 20
    # On a busy machine the bucket refills meanwhile, and lets one through now and then.
    refused = [reply for reply in replies if reply.status_code != 200]
    assert {reply.status_code for reply in refused} == {429}
    assert all(1 <= int(reply.headers["retry-after"]) <= 3 for reply in refused)

    index = quiet.post("/feeds", {})["url"] + "/.well-known/agent-skills/index.json"
    statuses = [quiet.http.get(index, headers={"authorization": ""}).status_code for _ in range(30)]
    assert statuses[:20] == [200] * 20 and set(statuses) == {200, 429}
    assert quiet.http.get("/files").status_code == 200


def test_a_full_project_can_add_nothing_until_it_deletes_and_the_server_collects(limited):
    api = limited.project()

    def upload(content=b"x"):
        return api.http.post("/files", files={"file": ("a", content)}, data={"purpose": "batch"})

    def upload_later():
        time.sleep(1.1)  # Usage is measured once a second, and less often on a busy machine.
        return upload().json()

    upload(bytes(2000))
    assert eventually(lambda: upload_later().get("error"))["code"] == "insufficient_quota"
    for file in api.get("/files")["data"]:
        api.delete(f"/files/{file['id']}")
    eventually(lambda: not any(path.is_file() for path in (limited.data_dir / "blobs" / api.project).rglob("*")))
    eventually(lambda: "id" in upload_later())


def test_an_upload_over_the_limit_is_refused_and_leaves_nothing(limited):
    api = limited.project()
    with pytest.raises(openai.APIStatusError, match=r"4\.9 KiB") as refusal:
        api.openai.files.create(file=("a", bytes(5001)), purpose="batch")
    assert refusal.value.status_code == 413
    assert [path for path in limited.data_dir.glob("scratch/*/*") if path.is_file()] == []


def test_readiness_reflects_the_store(limited):
    ready = httpx.get(f"{limited.url}/readyz")
    assert (ready.status_code, set(ready.json()["checks"])) == (200, {"catalog", "blobs", "runtime"})
    away = shutil.move(limited.data_dir / "blobs", limited.folder / "away")
    unready = httpx.get(f"{limited.url}/readyz")
    shutil.move(away, limited.data_dir / "blobs")
    assert (unready.status_code, unready.json()["checks"]["blobs"]) == (503, "failed")
    assert httpx.get(f"{limited.url}/readyz").status_code == 200


@pytest.mark.slow
def test_a_second_server_on_one_data_folder_does_not_start(limited):
    done = limited.admin("serve", "--port", "0", check=False)
    assert (done.returncode, "Another server is using" in done.stderr) == (1, True)


@pytest.mark.slow
def test_traces_reach_a_collector_and_continue_the_callers_trace(start_server):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            spans.extend(s for resource in export.resource_spans for scope in resource.scope_spans for s in scope.spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        server = start_server(
            tracing=True, env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
        )
        server.api.http.get("/files/secret-name", headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
        server.api.http.get(f"{server.url}/feeds/secret-name/.well-known/agent-skills/index.json")
        assert server.stop() == 0
        collector.shutdown()
    file, feed = spans
    assert (file.name, file.trace_id.hex()) == ("GET /v1/files/{file_id}", "ab" * 16)
    assert feed.name == "GET /feeds/{token}/.well-known/agent-skills/index.json"
    assert "secret-name" not in str(spans)

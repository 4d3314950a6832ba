"""Walks the whole spec, so a route that is added later is covered without anyone remembering to."""

import base64
import re

import httpx
import pytest

from tests.mcp import connecting as mcp
from tests.rigs.containers import Box
from tests.rigs.model_server import HOSTED_SHELL, shell
from tests.rigs.packages import skill_zip

# What docs/operations.md promises, stated apart from the code that enforces it.
READ_ONLY_POSTS = {"/v1/containers/{container_id}/query", "/v1/artifacts/{digest}/links"}
CASES = {"trials": 1, "evals": [{"prompt": "Go.", "should_trigger": False}]}
# A valid request for each route that needs one, so that only the id can be at fault.
REQUESTS = {
    "/v1/artifacts/{digest}/links": {"json": {}},
    "/v1/containers/{container_id}/exec": {"json": {"commands": ["true"]}},
    "/v1/containers/{container_id}/files": {"files": {"file": ("a.txt", b"a")}},
    "/v1/containers/{container_id}/query": {"json": {"sql": "select 1"}},
    "/v1/containers/{container_id}/skills": {"json": {"skills": []}},
    "/v1/containers/{container_id}/tables": {"files": {"file": ("TOKEN.csv", b"a\n1\n")}},
    "/v1/conversations/{conversation_id}": {"json": {"metadata": {}}},
    "/v1/conversations/{conversation_id}/items": {"json": {"items": [{"role": "user", "content": "Hi."}]}},
    "/v1/sessions/{session_id}": {"json": {"retention_seconds": 60}},
    "/v1/skills/{skill_id}": {"json": {"default_version": "1"}},
    "/v1/skills/{skill_id}/evals": {"json": {"source": {"data": base64.b64encode(skill_zip()).decode()}}},
    "/v1/skills/{skill_id}/labels/{label}": {"json": {"version": "1"}},
    "/v1/skills/{skill_id}/versions": {"files": {"files": ("demo.zip", skill_zip())}},
    "/v1/webhook_endpoints/{webhook_endpoint_id}": {"json": {"name": "Theirs"}},
    "/v1/webhook_endpoints/{webhook_endpoint_id}/rotate_secret": {"json": {}},
    "/v1/webhook_endpoints/{webhook_endpoint_id}/test": {"json": {"event_type": "response.failed"}},
}
QUERIES = {("delete", "/v1/containers/{container_id}/files"): {"path": "a.txt"}}


def allowed(scope, method, path):
    reads = method in ("get", "head") or path in READ_ONLY_POSTS
    if path.startswith("/v1/skills") and "/evals" not in path:
        return reads or scope == "publish"
    if path.startswith("/v1/keys"):
        return False
    if path.startswith("/v1/feeds"):
        return reads
    if path.startswith(("/v1/secrets", "/v1/webhook_")):
        return reads and scope != "publish"
    return scope == "run" or (scope == "read" and reads)


@pytest.fixture(scope="module")
def routes(server):
    paths = httpx.get(f"{server.url}/openapi.json", timeout=60).json()["paths"]
    return [(method, path) for path, operations in paths.items() for method in operations]


@pytest.fixture(scope="module")
def owner(server):
    return server.project()


@pytest.fixture(scope="module")
def ids(owner, model_server):
    """One of everything, in the owner's project."""
    skill = owner.post("/skills", files={"files": ("demo.zip", skill_zip())})
    file = owner.openai.files.create(file=("a.txt", b"the owner's bytes"), purpose="user_data")
    box = Box.create(owner)
    conversation = owner.post("/conversations", {"items": [{"role": "user", "content": "Hi."}]})
    script = model_server.script(shell("echo made > made.txt"), "Done.")
    response = owner.post("/responses", {"model": script.name, "input": "Go.", "tools": [HOSTED_SHELL], "store": True})
    owner.post("/secrets", {"name": "TOKEN", "value": "the owner's secret", "domains": ["api.test"]})
    answering = model_server.script(lambda _: "Done.")
    endpoint = {"name": "App", "url": "http://hooks.test/", "event_types": ["response.failed"]}
    return {
        "key_id": owner.post("/keys", {"scopes": ["read"]})["id"],
        "feed_id": owner.post("/feeds", {})["id"],
        "webhook_endpoint_id": owner.post("/webhook_endpoints", endpoint)["id"],
        "skill_id": skill["id"],
        "eval_id": owner.post("/skills/demo/versions/1/evals", {"model": answering.name, **CASES})["id"],
        "version": "1",
        "label": "prod",
        "file_path": "SKILL.md",
        "file_id": file.id,
        "container_file_id": box.put("b.txt", b"b")["id"],
        "digest": file.digest,
        "container_id": box.id,
        "snapshot": box.snapshot(),
        "conversation_id": conversation["id"],
        "item_id": owner.get(f"/conversations/{conversation['id']}/items")["first_id"],
        "response_id": response["id"],
        "session_id": response["session_id"],
        "name": "TOKEN",
        "model": owner.get("/models")["data"][0]["id"],  # The list is cached, and may lack a new script.
    }


def send(api, method, path, ids, **options):
    if path.startswith("/v1/containers/"):
        ids = ids | {"file_id": ids["container_file_id"]}
    request = REQUESTS.get(path, {}) if method in ("post", "put") else {}
    url = path.removeprefix("/v1").format(**ids)
    return api.http.request(method, url, params=QUERIES.get((method, path)), **request, **options)


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer sk-yard-wrong", "Basic dXNlcjpwYXNz"])
def test_no_route_answers_without_a_valid_key(owner, routes, ids, authorization):
    headers = {"authorization": authorization}
    assert {route: send(owner, *route, ids, headers=headers).status_code for route in routes} == dict.fromkeys(
        routes, 401
    )
    assert mcp.send(owner, "tools/list", headers=headers).status_code == 401
    assert owner.http.post(f"{owner.url}/mcp", json={"method": "initialize"}, headers=headers).status_code == 401


@pytest.mark.parametrize("scope", ["read", "publish", "run"])
def test_each_scope_opens_exactly_its_routes(server, routes, ids, scope):
    api = server.project(scopes=[scope])
    refused = {route for route in routes if send(api, *route, ids).status_code == 403}
    assert refused == {route for route in routes if not allowed(scope, *route)}


@pytest.fixture(scope="module")
def tools(owner):
    """Each MCP tool, with arguments that are valid but for the container."""
    listed = mcp.send(owner, "tools/list").json()["result"]["tools"]
    arguments = {tool["name"]: dict.fromkeys(tool["inputSchema"].get("required", ()), "b.txt") for tool in listed}
    assert len(arguments) >= 9
    return arguments


@pytest.mark.parametrize("scope", ["read", "publish", "run"])
def test_each_scope_opens_exactly_its_mcp_tools_and_resources(server, tools, ids, scope):
    api = server.project(scopes=[scope])
    mcp.publish(server.project(api.project))
    opened = {"read": {"get_file"}, "publish": set(), "run": set(tools)}[scope]
    assert {tool["name"] for tool in mcp.send(api, "tools/list").json()["result"]["tools"]} == opened
    assert {name for name in tools if mcp.failure(mcp.call(api, name, **tools[name])) != "insufficient_scope"} == opened
    assert "result" in mcp.send(api, "resources/read", uri="skill://demo/SKILL.md").json()
    error = mcp.send(api, "resources/read", uri=f"skillyard://artifacts/{ids['digest']}/a.txt").json()["error"]
    assert error["data"]["code"] == ("insufficient_scope" if scope == "publish" else "artifact_not_found")


def test_another_project_sees_nothing_through_mcp(api, owner, tools, ids):
    for name, arguments in tools.items():
        if "container_id" in arguments:
            result = mcp.call(api, name, **arguments | {"container_id": ids["container_id"]})
            assert mcp.failure(result) == "container_not_found", name
    copied = mcp.call(api, "write_file", container_id=mcp.new_container(api), path="a", file_id=ids["file_id"])
    assert mcp.failure(copied) == "file_not_found"
    for method, uri in [
        ("skills/get", "skill://demo/SKILL.md"),
        ("resources/read", "skill://demo/SKILL.md"),
        ("resources/directory/read", "skill://demo"),
        ("resources/read", f"skillyard://artifacts/{ids['digest']}/a.txt"),
    ]:
        assert "result" in mcp.send(owner, method, uri=uri).json()
        assert mcp.send(api, method, uri=uri).json()["error"]["data"]["code"].endswith("not_found")
    for kind in ("skills", "resources"):
        assert mcp.send(api, f"{kind}/list").json()["result"][kind] == []


def test_another_project_finds_none_of_the_ids(api, owner, routes, ids):
    by_id = [(method, path) for method, path in routes if "{" in path and not path.startswith("/v1/models")]
    assert {route: send(api, *route, ids).status_code for route in by_id} == dict.fromkeys(by_id, 404)

    readable = [(method, path) for method, path in by_id if method == "get"]
    assert {route: send(owner, *route, ids).status_code for route in readable} == dict.fromkeys(readable, 200)


def test_another_projects_lists_are_empty(api, routes, ids):
    lists = [
        path
        for method, path in routes
        if method == "get" and re.fullmatch(r"/v1/(?!keys|models|webhook_event_types)\w+", path)
    ]
    assert len(lists) >= 4
    assert [key["project"] for key in api.get("/keys")["data"]] == [api.project]
    assert {path: api.get(path.removeprefix("/v1"))["data"] for path in lists} == {path: [] for path in lists}


def test_another_project_cannot_name_the_ids_in_a_body(api, model_server, ids):
    box, run = Box.create(api), {"model": model_server.script("Never.").name, "input": "Go."}
    reference = {"type": "container_reference", "container_id": ids["container_id"]}
    attempts = [
        ("/containers", {"name": "x", "snapshot": ids["snapshot"]}),
        ("/containers", {"name": "x", "file_ids": [ids["file_id"]]}),
        (f"{box.path}/skills", {"skills": [{"type": "skill_reference", "skill_id": ids["skill_id"]}]}),
        (f"{box.path}/skills", {"skills": [{"type": "skill_reference", "skill_id": "demo"}]}),
        (f"{box.path}/files", {"file_id": ids["file_id"]}),
        (f"{box.path}/tables", {"file_id": ids["file_id"]}),
        ("/responses", run | {"previous_response_id": ids["response_id"]}),
        ("/responses", run | {"conversation": ids["conversation_id"]}),
        ("/responses", run | {"input": [{"type": "item_reference", "id": ids["item_id"]}]}),
        (
            "/responses",
            run | {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": ids["file_id"]}]}]},
        ),
        ("/responses", run | {"tools": [{"type": "shell", "environment": reference}]}),
    ]
    for path, body in attempts:
        reply = api.http.post(path, json=body)
        assert reply.status_code in (400, 404), (body, reply.text)
        assert reply.json()["error"]["code"].endswith("not_found"), (body, reply.text)

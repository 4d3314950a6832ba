"""No route ignores input silently. The walk over the spec covers routes that are added later."""

import json

import httpx
import openai
import pytest

from tests.api import test_every_route
from tests.rigs.containers import refusal
from tests.rigs.model_server import shell, think
from tests.rigs.packages import skill_zip
from tests.rigs.responses import hosted, replayed, respond, user

owner, ids = test_every_route.owner, test_every_route.ids


def warned(reply):
    """The paths in the header, after checking that a JSON reply lists the same."""
    assert reply.status_code == 200, reply.text
    warnings = json.loads(reply.headers.get("x-skillyard-warnings", "[]"))
    is_json = reply.headers["content-type"] == "application/json" and "content-disposition" not in reply.headers
    if is_json:
        assert [each for each in reply.json().get("warnings", []) if each["code"] == "unknown_field"] == warnings
    return [warning["path"] for warning in warnings]


def test_every_route_warns_of_or_refuses_what_it_does_not_use(server, owner, ids, model_server):
    model = model_server.script(*["Done."] * 9).name
    endpoint = {"name": "App", "url": "http://hooks.test/", "event_types": ["response.failed"]}
    cases = {"model": model_server.script(lambda _: "Done.").name, "trials": 1, **test_every_route.CASES}
    unpublished = test_every_route.REQUESTS["/v1/skills/{skill_id}/evals"]["json"]
    run = {"json": {"model": model, "input": "Go."}}
    background = owner.post("/responses", run["json"] | {"background": True})["id"]
    archive = owner.http.get(f"/sessions/{ids['session_id']}/export").content
    requests = test_every_route.REQUESTS | {
        "/v1/containers": {"json": {"name": "box"}},
        "/v1/conversations": {"json": {}},
        "/v1/feeds": {"json": {}},
        "/v1/files": {"files": {"file": ("a", b"a")}, "data": {"purpose": "batch"}},
        "/v1/keys": {"json": {"scopes": ["read"]}},
        "/v1/responses": run,
        "/v1/responses/compact": run,
        "/v1/responses/input_tokens": run,
        "/v1/secrets": {"json": {"name": "OTHER", "value": "another secret", "domains": ["api.test"]}},
        "/v1/sessions/import": {"content": archive},
        "/v1/skills": {"files": {"files": ("other.zip", skill_zip("other"))}},
        "/v1/skills/{skill_id}/evals": {"json": unpublished | cases},
        "/v1/skills/{skill_id}/versions/{version}/evals": {"json": cases},
        "/v1/webhook_endpoints": {"json": endpoint},
    }

    def send(method, path, surplus):
        request = dict(requests.get(path, {}) if method in ("post", "put") else {})
        if surplus and "content" not in request:
            part = "data" if "files" in request else "json"
            request[part] = request.get(part, {}) | {"surplus": "1"}
        names = ids | ({"file_id": ids["container_file_id"]} if path.startswith("/v1/containers/") else {})
        names |= {"response_id": background} if "/responses/" in path else {}
        names |= {"version": "2"} if method == "delete" else {}  # The first has a label and an evaluation.
        url = path.removeprefix("/v1").format(**names)
        query = test_every_route.QUERIES.get((method, path), {})
        return owner.http.request(method, url, params=query | {"extra": "1"}, **request)

    paths = httpx.get(f"{server.url}/openapi.json", timeout=60).json()["paths"]
    routes = [(method, path) for path, operations in paths.items() for method in operations]
    owner.post("/skills/demo/versions", files={"files": ("s.zip", skill_zip(files={"new": "1"}))})
    # Deletes come last, and the parts of a thing before the thing.
    for method, path in sorted(routes, key=lambda route: (route[0] == "delete", -len(route[1]))):
        reply, expected = send(method, path, surplus=True), {"extra", "surplus"}
        if reply.status_code == 400 and "surplus" in reply.json()["error"]["message"]:
            reply, expected = send(method, path, surplus=False), {"extra"}
        assert reply.status_code == 200, (method, path, reply.text)
        assert set(warned(reply)) == expected - ({"surplus"} if path.endswith("/import") else set()), (method, path)


def test_nested_fields_are_named_once_by_their_path(api, model_server):
    api.post("/skills", files={"files": ("s.zip", skill_zip())})
    skills = [{"type": "skill_reference", "skill_id": "demo", "verison": "2"}]
    said = {"role": "user", "content": [{"type": "text", "text": "Go.", "cache_control": {}}], "name": None}
    body = {"model": model_server.script("Done.").name, "input": [said, said], "tools": [hosted(skills=skills)]}
    body |= {"metadata": {"any": "key"}, "service_tier": "auto", "prompt_cache_retention": "24h"}
    assert warned(api.http.post("/responses/input_tokens", json=body)) == [
        "input[0].content[0].cache_control",
        "tools[0].environment.skills[0].verison",
        "prompt_cache_retention",
    ]


def test_the_sdk_replaying_our_own_items_gets_no_warning(api, model_server):
    script = model_server.script(think("Hm.") + shell("echo a > a"), "See a.", "Done.")
    first = respond(api, script)
    second = respond(api, script, [user("Go."), *replayed(first), user("More.")], extra_query={"beta": "true"})
    assert first.warnings == second.warnings == []


def test_a_stream_and_a_repeated_request_carry_the_warnings_too(box):
    options = {"json": {"commands": ["true"], "shell": "zsh"}, "headers": {"idempotency-key": "k"}}
    assert [warned(box.api.http.post(f"{box.path}/exec", **options)) for _ in range(2)] == [["shell"]] * 2
    assert warned(box.api.http.post(f"{box.path}/exec", json=options["json"] | {"stream": True})) == ["shell"]


def test_declared_input_that_has_no_effect_is_warned_of(api, box, model_server):
    response = f"/responses/{respond(api, model_server.script('Done.'), tools=[], store=True).id}"
    assert warned(api.http.get(f"{response}?starting_after=3&include[]=evnets")) == ["include", "starting_after"]
    assert warned(api.http.get(f"{response}?include[]=events&include[]=web_search_call.results")) == []
    assert warned(api.http.get("/files?limit=1&limit=2")) == ["limit"]
    assert warned(api.http.post(f"{box.path}/files", files={"file": ("a", b"")}, data={"file_id": "x"})) == ["file_id"]
    assert warned(api.http.post(f"{box.path}/snapshots", json={})) == []


def test_many_long_names_make_a_short_header(api):
    reply = api.http.post("/conversations", json={f"{number}\r\n{'é' * 500}": 1 for number in range(500)})
    assert len(reply.json()["warnings"]) == 20
    assert len(reply.headers["x-skillyard-warnings"]) <= 2000


def test_the_command_line_prints_a_warning_once(api, capsys, monkeypatch):
    import click

    from skillyard.cli.connection import connect

    monkeypatch.setenv("SKILLYARD_API_KEY", api.key)
    with click.Context(click.Command("any")), connect(api.url) as client, client.containers.create() as box:
        for _ in range(2):
            box.exec_request({"commands": ["true"], "colour": "red"})
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("warning: Ignored: `colour` is not")


@pytest.mark.parametrize("path", ["/skills", "/files", "{box}/files", "{box}/tables"])
def test_a_form_that_the_sdk_labels_as_json_is_refused_with_the_remedy(box, path):
    with pytest.raises(openai.BadRequestError, match="multipart/form-data") as refused:
        box.api.openai.post(path.format(box=box.path), files=[("file", ("a.csv", b"a\n1\n"))], cast_to=object)
    assert refused.value.code == "wrong_content_type"


def test_the_sdk_can_import_tables_by_form_and_by_json(box):
    sdk, table = box.api.openai.with_options(timeout=20), ("a.csv", b"a\n1\n")
    as_form = {"headers": {"Content-Type": "multipart/form-data"}}
    sdk.post(f"{box.path}/tables", files=[("file", table)], options=as_form, cast_to=object)
    file = sdk.files.create(file=table, purpose="user_data")
    sdk.post(f"{box.path}/tables", body={"file_id": file.id, "name": "b"}, cast_to=object)
    assert [table["name"] for table in box.api.get(f"{box.path}/tables")["tables"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("path", "hint"),
    [("/v1/chat/completions", "/v1/responses"), ("/responses", "end in one /v1"), ("/v1/v1/skills", "end in one /v1")],
)
def test_a_likely_wrong_route_points_to_the_right_one(api, path, hint):
    reply = api.http.post(api.url + path, json={})
    assert refusal(reply) == (404, "unknown_route") and hint in reply.json()["error"]["message"]


def test_the_root_leads_a_browser_to_the_console(api):
    assert api.http.get(api.url, headers={"accept": "text/html"}).headers["location"].startswith("/console")
    assert "/console" in api.http.get(api.url).json()["error"]["message"]


def test_a_missing_body_is_named(api):
    assert "needs a JSON object as its body" in api.http.post("/keys").json()["error"]["message"]


def test_a_value_that_is_not_one_of_the_choices_is_answered_with_them(api):
    for reply, choices in [
        (api.http.post("/keys", json={"scopes": ["read", "write"]}), "admin, publish, read, run."),
        (api.http.get("/containers?order=up"), "asc, desc."),
        (api.http.get("/skills?order=up"), "relevance"),
        (api.http.post("/files", data={"purpose": "fun"}, files={"file": ("a.txt", b"a")}), "user_data"),
        (api.http.post("/responses", json={"input": "Hi.", "tool_choice": "any"}), "auto, none, required."),
        (api.http.post("/responses", json={"input": [{"role": "robot", "content": "Hi."}]}), "developer"),
    ]:
        message = reply.json()["error"]["message"]
        assert reply.status_code == 400 and choices in message.partition(" Use one of: ")[2], message

"""Holds replies to the spec: those to a valid request for each operation, and those to generated requests."""

import base64
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs.containers import Box
from tests.rigs.service import clean_environment
from tests.rigs.story import SALES, publish, stamper, tell_story

# Not status_code_conformance: every operation has a `default` response, so any status conforms.
CHECKS = ["not_a_server_error", "response_schema_conformance", "content_type_conformance"]
EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "12")
SECRET = {"name": "TOKEN", "value": "a made-up token", "domains": ["api.test"]}
ENDPOINT = {"name": "App", "url": "https://api.test/hook", "event_types": ["response.failed"]}
CASES = {"trials": 1, "evals": [{"prompt": "Go.", "checks": ["true"], "should_trigger": False}]}
ITEMS = {"items": [{"role": "user", "content": "Hi."}]}

pytestmark = pytest.mark.slow


@pytest.fixture
def story(start_server, model_server, sites):
    """On a server of its own, whose default model always answers, and which can reach only one test site."""
    model = model_server.script(lambda request: "Done.").name
    settings = model_server.settings | sites.settings | {"model": model, "egress_allow": ["api.test"]}
    return tell_story(start_server(**settings).api, model_server)


@pytest.fixture
def ids(story):
    """Something real for each path parameter."""
    api, model = story.api, story.api.server.settings["model"]
    box, conversation = Box(api, story.container_id), api.post("/conversations", ITEMS)["id"]
    file = api.post("/files", data={"purpose": "user_data"}, files={"file": ("more.csv", SALES)})
    publish(api, word="restamped")
    api.post("/secrets", SECRET)
    box.snapshot()
    return {
        "key_id": api.post("/keys", {"scopes": ["read"]})["id"],
        "feed_id": api.post("/feeds", {})["id"],
        "webhook_endpoint_id": api.post("/webhook_endpoints", ENDPOINT)["id"],
        "skill_id": story.skill["id"],
        "version": "1",
        "eval_id": api.post(f"/skills/{story.skill['id']}/versions/2/evals", CASES)["id"],
        "label": "prod",
        "file_path": "SKILL.md",
        "file_id": file["id"],
        "digest": file["digest"],
        "container_id": box.id,
        "container_file_id": box.put("a.txt", b"a")["id"],
        "conversation_id": conversation,
        "item_id": api.get(f"/conversations/{conversation}/items")["first_id"],
        "response_id": story.responses[-1]["id"],
        "session_id": story.id,
        "name": SECRET["name"],
        "model": model,
    }


def ids_for(path, ids):
    return ids | {"file_id": ids["container_file_id"]} if path.startswith("/v1/containers/") else ids


def valid_requests(story, ids):
    """For each operation that needs more than the ids: what to send, once for each media type of its reply."""
    run, commands = {"model": ids["model"], "input": "Go."}, {"commands": ["echo made | tee made.txt"]}
    background = story.api.post("/responses", run | {"background": True, "store": True})["id"]
    query = {"sql": "select *, 0.5, null from sales"}
    return {
        "addConversationItems": [{"json": ITEMS}],
        "cancelResponse": [{"ids": {"response_id": background}}],
        "compactResponse": [{"json": run}],
        "countInputTokens": [{"json": run}],
        "createArtifactLink": [{"json": {"filename": "more.csv"}}],
        "createContainer": [{"json": {"name": "box"}}],
        "createContainerFile": [{"files": {"file": ("b.txt", b"b")}}],
        "createConversation": [{"json": ITEMS}],
        "createFeed": [{"json": {}}],
        "createFile": [{"data": {"purpose": "user_data"}, "files": {"file": ("b.txt", b"b")}}],
        "createKey": [{"json": {"scopes": ["read"], "name": "Reports"}}],
        "createResponse": [{"json": run}, {"json": run | {"stream": True}}],
        "createSkill": [{"files": {"files": ("skill.zip", stamper("other"))}}],
        "createSkillVersion": [{"files": {"files": ("skill.zip", stamper(word="sealed"))}}],
        "createWebhookEndpoint": [{"json": ENDPOINT}],
        "deleteContainerPath": [{"params": {"path": "b.txt"}}],
        "deleteTable": [{"ids": {"name": "sales"}}],
        "evaluateSkillPackage": [{"json": CASES | {"source": {"data": base64.b64encode(stamper()).decode()}}}],
        "evaluateSkillVersion": [{"json": CASES}],
        "execCommands": [{"json": commands}, {"json": commands | {"stream": True}}],
        "exportSession": [{"params": {"format": name}} for name in ("archive", "markdown", "anthropic")],
        "getResponse": [{}, {"ids": {"response_id": background}, "params": {"stream": True}}],
        "getUsage": [{}, {"params": {"group_by": "day,key,model"}}],
        "importSession": [{"content": story.archive}],
        "importTables": [{"json": {"file_id": ids["file_id"]}}],
        "loadSkills": [{"json": {"skills": [{"type": "skill_reference", "skill_id": ids["skill_id"]}]}}],
        "queryTables": [{"json": query}, {"json": query, "params": {"format": "csv"}}],
        "retainSession": [{"json": {"retention_seconds": 3600}}],
        "rotateWebhookSecret": [{"json": {}}],
        "setSecret": [{"json": SECRET}],
        "setSkillLabel": [{"json": {"version": "2"}}],
        "testWebhookEndpoint": [{"json": {"event_type": "response.failed"}}],
        "updateConversation": [{"json": {"metadata": {"topic": "sales"}}}],
        "updateSkill": [{"json": {"default_version": "2"}}],
        "updateWebhookEndpoint": [{"json": {"name": "Renamed"}}],
    }


def test_every_operation_succeeds_with_a_reply_on_the_schema(story, ids):
    import schemathesis

    api, requests = story.api, valid_requests(story, ids)
    schema = schemathesis.openapi.from_url(f"{api.url}/openapi.json")
    checks = [getattr(schemathesis.checks, name) for name in CHECKS]
    operations = [result.ok() for result in schema.get_all_operations()]
    # Deletes come last, and a part goes before its whole.
    for operation in sorted(operations, key=lambda one: (one.method == "delete", -one.path.count("/"))):
        definition, media_types = operation.definition.raw, set()
        for request in requests.get(definition["operationId"], [{}]):
            path = ids_for(operation.path, ids) | request.pop("ids", {})
            reply = api.http.request(operation.method, api.url + operation.path.format(**path), **request)
            assert reply.status_code == 200, f"{operation.label} needs a valid request: {reply.text}"
            reply.request.read()
            operation.Case(path_parameters=path).validate_response(reply, checks=checks)
            if reply.content:
                media_types.add(reply.headers["content-type"].partition(";")[0])
            assert b'"data":[]' not in reply.content, f"{operation.label} needs something to list"
        assert media_types == set(definition["responses"]["200"]["content"]), operation.label
    assert "unexpected error" not in api.server.log


@pytest.mark.timeout(1500)
def test_generated_requests_get_no_5xx_and_no_reply_off_the_schema(story, ids, tmp_path):
    api, server = story.api, story.api.server
    # Real ids let requests get past the look-up. Deletes get generated ones.
    with (tmp_path / "schemathesis.toml").open("w") as config:
        for path in api.http.get(f"{server.url}/openapi.json").json()["paths"]:
            parameters = ", ".join(f'"path.{name}" = "{value}"' for name, value in ids_for(path, ids).items())
            config.write(f'[[operations]]\ninclude-path = "{path}"\nexclude-method = "DELETE"\n')
            config.write(f"parameters = {{ {parameters} }}\n")
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--no-color"]
    command += ["--header", f"Authorization: Bearer {api.key}", "--checks", ",".join(CHECKS), "--phases", "fuzzing"]
    command += ["--seed", "1", "--max-examples", EXAMPLES, "--suppress-health-check", "all", "--no-shrink"]
    command += ["--request-timeout", "120", "--generation-database", "none"]
    # Deletes run apart: Schemathesis gives them ids from earlier replies, which would take the real things away.
    for methods in ("--exclude-method=DELETE", "--include-method=DELETE"):
        done = subprocess.run(
            [*command, methods], cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-2000:]
    assert "unexpected error" not in server.log

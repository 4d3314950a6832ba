"""What a client's model can do with the tools, and what it is told when a call fails."""

import base64
import hashlib
import json
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.mcp.connecting import call, connect, failure, new_container, publish, request_for, send, skills_of, text
from tests.rigs.service import eventually

SCRIPT = {"greet.sh": "echo Hello, $1. > greeting.txt"}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_verifies_a_skill_runs_its_script_and_downloads_the_artifact(api, mode):
    publish(api, "greeter", SCRIPT, description="Greets people.", body="Run greet.sh.\n")
    async with connect(api, mode=mode, extension=mode == "auto") as client:
        if mode == "auto":
            (skill,) = (await skills_of(client).list_skills()).skills
            assert (await skills_of(client).read_file(skill, "greet.sh")).text == SCRIPT["greet.sh"]
        (resource,) = (await client.list_resources()).resources
        assert "Run greet.sh." in (await client.read_resource(resource.uri)).contents[0].text
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert " ".join(tools) == (
            "create_container shell read_skill find_skills query view write_file get_file delete_container"
        )
        assert "greeter" in tools["create_container"].description

        made = await client.call_tool("create_container")
        assert "Greets people." in made.content[0].text
        there = {"container_id": made.meta["skillyard/container_id"]}
        assert "greeter" in (await client.call_tool("find_skills", there | {"query": "greet"})).content[0].text
        assert "Run greet.sh." in (await client.call_tool("read_skill", there | {"name": "greeter"})).content[0].text
        ran = await client.call_tool("shell", there | {"commands": ["sh /skills/greeter/greet.sh Ada"]})
        assert ran.content[0].text == "[exit code 0]\n\n[Files written: /mnt/data/greeting.txt]"
        assert (await client.read_resource(ran.content[1].uri)).contents[0].text == "Hello, Ada.\n"
        link = (await client.call_tool("get_file", there | {"path": "greeting.txt"})).meta
        assert httpx.get(link["skillyard/url"]).content == b"Hello, Ada.\n"
        assert link["skillyard/digest"] == "sha256:" + hashlib.sha256(b"Hello, Ada.\n").hexdigest()

        assert "greet.sh Ada" in json.dumps(api.get(f"/containers/{there['container_id']}/events")["data"])
        assert api.get("/skills/greeter/usage")["data"][0]["commands"] >= 1
        assert not (await client.call_tool("delete_container", there)).is_error
        assert httpx.get(link["skillyard/url"]).status_code == 404
    assert "greet.sh" not in api.server.log


def test_files_go_in_and_are_queried_and_viewed(api):
    there = {"container_id": new_container(api)}
    uploaded = api.post(
        "/files", files={"file": ("x.csv", b"city,sold\nOslo,3\nRome,4\n")}, data={"purpose": "user_data"}
    )
    assert "sold" in text(call(api, "write_file", **there, path="sales.csv", file_id=uploaded["id"]))
    assert text(call(api, "query", **there, sql="SELECT sum(sold) AS total FROM sales")).split()[-2:] == ["total", "7"]

    assert text(call(api, "write_file", **there, path="in/dot.png", base64=PIXEL)) == "Wrote /mnt/data/in/dot.png."
    _, image = call(api, "view", **there, path="in/dot.png")["content"]
    assert base64.b64decode(image["data"]).startswith((b"\x89PNG", b"\xff\xd8"))

    call(api, "write_file", **there, path="/mnt/data/é.txt", text="Grüße\r\n")
    ran = call(api, "shell", **there, commands=["cat é.txt", "exit 3"])
    assert ("Grüße\r" in text(ran), ran["_meta"]["skillyard/exit_codes"], failure(ran)) == (True, [0, 3], None)

    ran = call(api, "shell", **there, command="truncate -s 17M big")
    assert "get_file" in send(api, "resources/read", uri=ran["content"][1]["uri"]).json()["error"]["message"]


def test_a_failed_call_tells_the_model_what_to_do(api):
    there = {"container_id": new_container(api)}
    for tool, arguments, advice in [
        ("shell", {"commands": ["ls"]}, "Get one from create_container"),
        ("shell", {"container_id": "cntr_gone", "commands": ["ls"]}, "Call create_container"),
        ("shell", {"container_id": "a\0b", "commands": ["ls"]}, "container_id"),
        ("shell", there, "has no `commands`"),
        ("shell", there | {"commands": ["ls"], "cwd": "/tmp"}, "takes no `cwd`"),
        ("shell", there | {"commands": ["echo a\0b"]}, "no NUL"),
        ("shell", there | {"commands": ["echo a"] * 101}, "fewer"),
        ("read_skill", there | {"name": "pdf"}, "No skills are installed"),
        ("create_container", {"network": True}, "unknown field `network`"),
        ("write_file", there | {"path": "a", "text": "a", "base64": "YQ=="}, "exactly one"),
        ("write_file", there | {"path": "a", "base64": "?"}, "base64"),
        ("write_file", there | {"path": "a\0", "text": ""}, "no NUL"),
        ("write_file", there | {"path": "../a", "text": "a"}, "must name a file in /mnt/data"),
        ("get_file", there | {"path": "/tmp/a"}, "Use the shell to copy"),
        ("get_file", there | {"path": "nothing"}, "Look for it with the shell"),
    ]:
        result = call(api, tool, **arguments)
        assert failure(result) not in (None, "internal_error"), (tool, arguments)
        assert advice in text(result)
    assert "The tools are create_container" in send(api, "tools/call", name="bash").json()["error"]["message"]


def test_a_client_of_the_oldest_streamable_protocol_gets_no_content_that_it_does_not_know(api):
    params = {"name": "shell", "arguments": {"container_id": new_container(api), "commands": ["echo a > a"]}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    reply = api.http.post(f"{api.url}/mcp", json=body, headers={"accept": "application/json, text/event-stream"})
    assert "mcp-session-id" not in reply.headers
    assert [part["type"] for part in reply.json()["result"]["content"]] == ["text"]


def test_closing_the_request_ends_its_command_and_keeps_what_it_wrote(api):
    there = {"container_id": new_container(api)}
    headers, body = request_for("tools/call", name="shell", arguments=there | {"command": "echo a > a; sleep 100"})
    content = json.dumps(body)
    headers |= {"host": "test", "authorization": f"Bearer {api.key}", "content-type": "application/json"}
    lines = [f"{name}: {value}" for name, value in (headers | {"content-length": len(content)}).items()]

    def sleeping():
        return "sleep" in text(call(api, "shell", **there, command="cat /proc/[0-9]*/comm"))

    with socket.create_connection(("127.0.0.1", api.server.settings["port"])) as connection:
        connection.sendall("\r\n".join(["POST /mcp HTTP/1.1", *lines, "", content]).encode())
        eventually(sleeping)
    eventually(lambda: not sleeping())
    assert failure(call(api, "get_file", **there, path="a")) is None
    eventually(lambda: "interrupted" in json.dumps(api.get(f"/containers/{there['container_id']}/events")["data"]))


def test_requests_from_web_pages_and_malformed_ones_are_refused(api):
    assert send(api, "tools/list", headers={"origin": "https://other.test"}).status_code == 403
    assert send(api, "tools/list", headers={"origin": "http://other.test", "host": "other.test"}).status_code == 403
    assert send(api, "tools/list", query="?lable=prod").status_code == 400
    assert send(api, "tools/list", query="?label=No%20good").status_code == 400
    assert api.http.get(f"{api.url}/mcp").status_code == 405
    large = send(api, "tools/call", name="write_file", arguments={"text": "a" * (8 << 20)})
    assert (large.status_code, "file_id" in large.text) == (413, True)


@pytest.mark.slow
def test_quotas_apply_and_a_stopping_server_ends_a_call(start_server):
    limits = {"project_max_containers": 1, "project_max_bytes": 1 << 20, "drain_seconds": 0}
    server = start_server(public_url="https://yard.test/base", **limits)
    api = server.api
    assert send(api, "tools/list", headers={"origin": "https://yard.test"}).status_code == 200
    there = {"container_id": new_container(api)}
    assert failure(call(api, "create_container")) == "container_quota_exceeded"
    call(api, "shell", **there, command="head -c 2M /dev/urandom > big")
    eventually(lambda: failure(call(api, "shell", **there, command="true")) == "insufficient_quota")
    assert "https://yard.test/base/links/" in text(call(api, "get_file", **there, path="big"))
    assert failure(call(api, "delete_container", **there)) is None

    other = server.project()
    there = {"container_id": new_container(other)}
    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(
            send, other, "tools/call", name="shell", arguments=there | {"command": "touch a; sleep 99"}
        )
        eventually(lambda: other.get(f"/containers/{there['container_id']}/files")["data"])
        server.restart(project_requests_per_minute=2)
        assert reply.result().json()["error"]["code"] == "server_stopped"
    assert failure(call(other, "get_file", **there, path="a")) is None
    assert 429 in [send(other, "tools/list").status_code for _ in range(3)]


@pytest.mark.services
def test_any_replica_answers(start_server, postgres):
    settings = {"database_url": postgres.database(), "secret_key": secrets.token_hex(32), "warm_containers": 0}
    first = start_server(**settings)
    second = start_server(**settings, data_dir=first.data_dir, api_key=first.settings["api_key"])
    near, far = first.api, second.api
    publish(near, "greeter", SCRIPT)
    assert send(near, "skills/list").json() == send(far, "skills/list").json()
    there = {"container_id": new_container(near)}
    call(far, "write_file", **there, path="name", text="Ada")
    ran = call(far, "shell", **there, command="sh /skills/greeter/greet.sh $(cat name)")
    read = send(near, "resources/read", uri=ran["content"][1]["uri"])
    assert read.json()["result"]["contents"][0]["text"] == "Hello, Ada.\n"
    assert httpx.get(call(far, "get_file", **there, path="name")["_meta"]["skillyard/url"]).text == "Ada"
    assert failure(call(far, "shell", container_id="a\0b", command="ls")) == "invalid_request"

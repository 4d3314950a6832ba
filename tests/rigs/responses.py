"""Reading responses and their streams in tests."""

import json

from tests.rigs.model_server import HOSTED_SHELL
from tests.rigs.stores import holds


def hosted(**environment):
    return {"type": "shell", "environment": {"type": "container_auto", **environment}}


def respond(api, script, input="Go.", **fields):
    """Through the SDK, with the hosted shell unless other tools are given."""
    fields.setdefault("tools", [HOSTED_SHELL])
    return api.openai.responses.create(model=script.name, input=input, **fields)


def refusal(api, path="/responses", status=400, **body):
    reply = api.http.post(path, json=body)
    assert reply.status_code == status, reply.text
    return reply.json()["error"]


def kinds(response):
    return [item.type for item in response.output]


def results(response):
    return [result for item in response.output if item.type == "shell_call_output" for result in item.output]


def container_of(response):
    return next(tool.environment.container_id for tool in response.tools if tool.type == "shell")


def replayed(response):
    return [item.model_dump(exclude_unset=True) for item in response.output]


def user(text):
    return {"role": "user", "content": text}


def frames(reply):
    """The events of an open httpx stream."""
    return (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))


def run_in(api, container_id, command):
    return api.post(f"/containers/{container_id}/exec", {"commands": [command]})["output"][0]["stdout"]


def files_holding(server, marker):
    """The files of a server, its log included, in which these bytes stand, compressed or not."""
    found = []
    for path in server.folder.rglob("*"):
        try:
            if path.is_file() and not path.is_symlink() and holds(path.read_bytes(), marker.encode()):
                found.append(path)
        except FileNotFoundError:
            continue
    return found

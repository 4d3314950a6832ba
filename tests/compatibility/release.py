"""Freezes what this release offers and stores, for every later one to be tested against."""

import hashlib
import json
import shutil
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import click

from skillyard.cli.main import skillyard
from skillyard.server.configuration import SECTIONS
from tests.rigs.containers import Box
from tests.rigs.model_server import ModelServer
from tests.rigs.service import Server, eventually
from tests.rigs.story import export, publish, tell_story

RELEASED = Path(__file__).parent / "released"
_HOSTS = {"api.test:443": "127.0.0.1:9"}  # So that making a webhook endpoint looks up no name.


def names():
    """Every setting, command and flag."""

    def walk(command, path):
        yield path
        yield from (
            f"{path} {flag}" for option in command.params if isinstance(option, click.Option) for flag in option.opts
        )
        if isinstance(command, click.Group):
            context = click.Context(command)
            for name in command.list_commands(context):
                yield from walk(command.get_command(context, name), f"{path} {name}")

    settings = [f"setting {name}" for section in SECTIONS for name in section.__struct_fields__]
    return sorted([*walk(skillyard, "skillyard"), *settings])


def answer(api, path):
    reply = api.http.get(path)
    assert reply.status_code == 200, reply.text
    return reply.json() if "json" in reply.headers["content-type"] else hashlib.sha256(reply.content).hexdigest()


def fill(api, model_server):
    """Stores some of everything. Returns the story, a container's id, and the paths that read it all back."""
    story = tell_story(api, model_server)
    skill = publish(api, word="restamped")["id"]
    api.post("/secrets", {"name": "TOKEN", "value": "a made-up token", "domains": ["api.test"]})
    secret = {"domain": "api.test", "name": "INLINE", "value": "another made-up token"}
    box = Box.create(
        api, network_policy={"type": "allowlist", "allowed_domains": ["api.test"], "domain_secrets": [secret]}
    )
    box.run(r"mkdir empty; printf '#!/bin/sh\necho ran' > tool; chmod +x tool; ln -s tool link; echo odd > $'\xff'")
    box.run("mkdir packed; for n in $(seq 20); do echo $n > packed/$n; done; yes chunked | head -c 2000000 > chunked")
    box.snapshot()
    conversation = api.post("/conversations", {"items": [{"role": "user", "content": "Héllo."}]})["id"]
    large = api.post("/files", files={"file": ("large", bytes(3 << 20))}, data={"purpose": "user_data"})["id"]
    paths = [
        f"/files/{large}/content",
        "/skills",
        f"/skills/{skill}/versions",
        f"/skills/{skill}/versions/1/content",
        "/files",
        "/secrets",
    ]
    paths += [f"{box.path}/files", f"{box.path}/snapshots", f"/containers/{story.container_id}/skills"]
    paths += [f"/conversations/{conversation}/items", f"/sessions/{story.id}/events?limit=100"]
    paths += [f"/responses/{response['id']}" for response in story.responses]
    paths += [f"/artifacts/{file['digest']}" for response in story.responses for file in response["artifacts"]]
    paths += [f"{box.path}/files/{file['id']}/content" for file in api.get(f"{box.path}/files", limit=100)["data"]]
    return story, box.id, paths + release_skill(api, model_server, f"/skills/{skill}")


def release_skill(api, model_server, skill):
    """Evaluates and labels a version, and announces it. Returns the paths that read that back."""
    cases = {"trials": 1, "evals": [{"prompt": "Go.", "checks": ["true"]}]}
    model = model_server.script(lambda request: "Done.").name
    evaluation = f"{skill}/evals/" + api.post(f"{skill}/versions/2/evals", cases | {"model": model})["id"]
    eventually(lambda: api.get(evaluation)["status"] == "completed")
    assert api.http.put(f"{skill}/labels/stable", json={"version": "2"}).is_success
    api.post("/feeds", {"label": "stable"})
    api.post("/webhook_endpoints", {"name": "App", "url": "https://api.test/hook", "event_types": ["response.failed"]})
    return [evaluation, f"{skill}/history", f"{skill}/versions/stable/content", "/feeds", "/webhook_endpoints"]


def pack(folder, target):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(target, "w:xz") as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, path.name, filter=anonymous)


def freeze(target, scratch):
    with ModelServer() as model_server:
        server = Server(scratch, **model_server.settings, replica_url="http://127.0.0.1", egress_hosts=_HOSTS).start()
        try:
            api = server.project("frozen")
            story, container_id, paths = fill(api, model_server)
            without_history = export(api, story.id, history=False)
            answers = {path: answer(api, path) for path in paths}
        finally:
            server.close()
    frozen = scratch / "frozen"
    frozen.mkdir()
    server.admin("storage", "backup", frozen / "data")
    (frozen / "session.tar").write_bytes(story.archive)
    (frozen / "session-without-history.tar").write_bytes(without_history)
    facts = {"key": api.key, "container_id": container_id, "last_response_id": story.responses[-1]["id"]}
    (frozen / "facts.json").write_text(json.dumps(facts | {"answers": answers}))
    pack(frozen, target)


if __name__ == "__main__":
    RELEASED.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).parents[2] / "openapi/openapi.json", RELEASED)
    (RELEASED / "names.txt").write_text("\n".join(names()) + "\n")
    if not (target := RELEASED / f"{version('skillyard')}.tar.xz").exists():
        with tempfile.TemporaryDirectory() as scratch:
            freeze(target, Path(scratch))

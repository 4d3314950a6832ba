"""A stored session with some of everything, for tests of what can be done with one."""

import io
import tarfile
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_STORED

import pytest

from tests.rigs.model_server import HOSTED_SHELL, say, shell, think
from tests.rigs.packages import skill_files, zipped

FACT = "The vault code is 4711."
SALES = b"region,amount\nnorth,10\nsouth,32\n"
TOTAL = "python3 -c \"import sqlite3; print(sqlite3.connect('workspace.db').execute('select sum(amount) from sales').fetchone()[0])\""  # noqa: E501
STAMP = "/skills/stamper/stamp.sh"


def stamper(name="stamper", word="stamped"):
    """Not compressed, so that a search for `word` would find a copy of the zip."""
    script = {"stamp.sh": f'#!/bin/sh\necho "{word} $1"\n'}
    return zipped(skill_files(name, script, description="Stamps things.", body="Run stamp.sh.\n"), method=ZIP_STORED)


def publish(api, name="stamper", word="stamped"):
    return api.post("/skills?upsert=true", files={"files": ("skill.zip", stamper(name, word))})


def acting(model_server, *turns, **options):
    """Plays `turns`. Asked for a summary, which comes without tools, it repeats the fact if it was shown it."""
    left = list(turns)

    def play(request):
        if request.tools:
            return left.pop(0)
        return f"Summary so far. {FACT if FACT in request.text else ''}"

    return model_server.script(play, **options)


def respond(api, script, text, environment=None, **fields):
    tool = {"type": "shell", "environment": HOSTED_SHELL["environment"] | (environment or {})}
    response = api.post("/responses", {"model": script.name, "input": text, "tools": [tool], "store": True} | fields)
    assert response["status"] == "completed", response["error"]
    return response


def export(api, session_id, **query):
    reply = api.http.get(f"/sessions/{session_id}/export", params=query)
    assert reply.status_code == 200, reply.text
    return reply.content


def members(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def tar_of(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@dataclass
class Story:
    api: object
    script: object
    skill: dict
    responses: list
    archive: bytes = b""
    path: Path | None = None

    @property
    def id(self):
        return self.responses[0]["session_id"]

    @property
    def container_id(self):
        return self.responses[0]["artifacts"][0]["container_id"]


def tell_story(api, model_server, protocol="chat"):
    """Three responses: a skill, a table and a long output; work outside a run and a compaction; one more file."""
    script = acting(
        model_server,
        think("The table first.") + shell(f"{TOTAL} > total.txt", "seq 20000", "echo at home > ~/note"),
        say(f"{FACT} " + "And much more besides. " * 300),
        shell(f"{STAMP} report > stamp.txt"),
        "Stamped.",
        shell("mkdir -p out; cat total.txt outside.txt > out/both.txt") + shell("echo oops >&2; exit 3"),
        "All done.",
        api=protocol,
    )
    skill = publish(api)
    sales = api.post("/files", data={"purpose": "user_data"}, files={"file": ("sales.csv", SALES)})
    environment = {"skills": [{"type": "skill_reference", "skill_id": skill["id"]}], "file_ids": [sales["id"]]}
    story = Story(
        api, script, skill, [respond(api, script, "Add up the sales.", environment, instructions="Be brief.")]
    )
    api.post(f"/containers/{story.container_id}/exec", {"commands": ["echo from outside > outside.txt"]})
    compacting = {"context_management": [{"type": "compaction", "compact_threshold": 1500}]}
    for text, fields in (("Stamp it.", compacting), ("Put them together.", {"instructions": "Be brief."})):
        story.responses.append(respond(api, script, text, previous_response_id=story.responses[-1]["id"], **fields))
    assert story.responses[1]["compactions"]
    story.archive = export(api, story.id)
    return story


@pytest.fixture(scope="session")
def story(server, model_server, tmp_path_factory):
    """Shared: leave its session as it is."""
    told = tell_story(server.project(), model_server)
    told.path = tmp_path_factory.mktemp("story") / "story.tar"
    told.path.write_bytes(told.archive)
    return told

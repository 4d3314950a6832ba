"""Counts of the runs that attached and opened a version, and of its commands."""

import pytest

from skillyard.skills.mentions import mentions
from tests.rigs.containers import Box
from tests.rigs.model_server import Gate, call, shell, stall
from tests.rigs.packages import skill_zip
from tests.rigs.responses import hosted, respond
from tests.rigs.service import eventually

RUN = "/skills/demo/scripts/run"


def upload(api, name="demo", body="Run it."):
    package = skill_zip(name, {"scripts/run": '#!/bin/sh\nexit "$1"\n'}, body=body)
    return api.post("/skills?upsert=true", files={"files": ("s.zip", package)})


def reference(name="demo", **fields):
    return {"type": "skill_reference", "skill_id": name, **fields}


def counts(api, skill="demo"):
    rows = api.get(f"/skills/{skill}/usage")["data"]
    return {row["version"]: (row["attached"], row["opened"], row["commands"], row["failed_commands"]) for row in rows}


@pytest.mark.parametrize(
    ("command", "opened", "used"),
    [
        ("read-skill pdf --max-bytes 100", "pdf", ""),
        ("sed -n '1,200p' \"/skills/pdf/SKILL.md\" | head", "pdf", ""),
        ("cd /skills && head -50 pdf/skill.md ./pdf-2/SKILL.md 2>&1", "pdf pdf-2", ""),
        ("cd /skills/pdf; cat SKILL.md && python scripts/fill.py", "pdf", "pdf"),
        ("cat /skills/*/SKILL.md", "pdf pdf-2", ""),
        ("print(Path('/skills/pdf/SKILL.md').read_text())", "pdf", ""),
        ("wc -l /skills/pdf/SKILL.md", "", "pdf"),
        ("python3 /skills/pdf-2/scripts/fill.py --form=/skills/other/a.pdf", "", "pdf-2"),
        ("cd /skills/pdf && cd /mnt/data && ls", "", ""),
        ("cat SKILL.md /mnt/data/skills/pdf/SKILL.md /skills/pdf/templates/SKILL.md", "", ""),
        ("ls /skills", "", ""),
    ],
)
def test_a_commands_text_says_which_skills_it_opens_and_uses(command, opened, used):
    assert mentions(command, ["pdf", "pdf-2"]) == (set(opened.split()), set(used.split()))


def test_runs_and_commands_count_for_the_version_that_they_had(api, model_server):
    upload(api), upload(api, body="Run it twice."), upload(api, "idle")

    def run(skills, *turns, **fields):
        respond(api, model_server.script(*turns, "Done."), tools=[hosted(skills=skills)], **fields)

    both = [reference(), reference("idle")]
    run(
        both,
        call("read_skill", {"name": "demo"}),
        shell("cat /skills/demo/SKILL.md", f"{RUN} 0", f"{RUN} 3"),
        store=False,
    )
    run(both, shell("cat /skills/demo/skill.md", "echo unrelated"), store=True)
    run([reference(version=2)], shell("head /skills/demo/SKILL.md && false"), store=False)
    assert counts(api) == {"1": (2, 1, 2, 1), "2": (1, 1, 0, 0)}

    run([{"type": "skill_library"}], call("read_skill", {"name": "demo"}), store=False)
    assert (counts(api)["1"], counts(api, "idle")["1"]) == ((3, 2, 2, 1), (2, 0, 0, 0))

    box = Box.create(api, skills=[reference(version=2)])
    box.exec("scripts/run 1", cwd="/skills/demo")
    box.exec(f"{RUN} 0; sleep 60", f"{RUN} 0", yield_ms=1)
    cell = call("python", {"code": "print(open('/skills/demo/SKILL.md').read())"})
    respond(api, model_server.script(cell, "Done."), tools=[{"type": "code_interpreter", "container": box.id}])
    assert counts(api)["2"] == (2, 2, 2, 1)

    api.delete("/skills/demo/versions/2")
    box.run(f"{RUN} 0")
    assert counts(api).keys() == {"1"}


@pytest.mark.services
def test_a_run_that_is_resumed_after_a_crash_counts_once(start_server, model_server, postgres):
    server = start_server(
        database_url=postgres.database(),
        secret_key="k" * 43,
        run_lease_seconds=3,
        replica_lease_seconds=3,
        **model_server.settings,
    )
    api, gate = server.project(), Gate()
    upload(api)
    turns = call("read_skill", {"name": "demo"}), shell(f"{RUN} 1"), stall(gate), shell(f"{RUN} 0"), "Done."
    running = respond(
        api, model_server.script(*turns), tools=[hosted(skills=[reference()])], background=True, store=True
    )
    assert gate.reached.wait(60)
    server.kill()
    server.restart()
    eventually(lambda: api.get(f"/responses/{running.id}")["status"] == "completed", 90)
    assert counts(api) == {"1": (1, 1, 2, 1)}

"""A skill library: pinned when it is attached, searched by the model, and placed skill by skill."""

import json
import re

import msgspec
import pytest

from skillyard.errors import InvalidRequest
from skillyard.skills import library
from skillyard.skills.references import ResolvedSkill
from skillyard.skills.registry import Skills, Upload
from skillyard.skills.settings import SkillSettings
from skillyard.storage.trees import Entry
from tests.rigs.containers import Box, refusal, traces_of
from tests.rigs.indexes import package_name, publish
from tests.rigs.interpreter import interpreter, logs, python
from tests.rigs.model_server import call, shell
from tests.rigs.packages import skill_zip
from tests.rigs.responses import container_of, hosted, respond, results
from tests.rigs.service import eventually

LIBRARY = {"type": "skill_library"}


def upload(api, name, body, **fields):
    package = {"files": ("skill.zip", skill_zip(name, body=body, **fields))}
    return api.post("/skills?upsert=true", files=package, data={"default": "true"})


def found(text):
    return re.findall('<skill name="(.+?)"', text)


def test_skills_are_pinned_when_attached_and_placed_when_used(api):
    for name in ("alpha", "beta", "gamma"):
        upload(api, name, f"{name} one")
    box = Box.create(api, skills=[LIBRARY])
    before = api.get(f"{box.path}/skills")
    assert (found(before["context"]), before["skills"], box.run("ls /skills")) == (["alpha", "beta", "gamma"], [], "")

    upload(api, "alpha", "alpha two")
    upload(api, "delta", "delta one")
    api.delete("/skills/beta")
    api.delete(Box.create(api).path)  # Deleting a container collects the project's garbage.
    assert box.run("tail -qn1 /skills/alpha/SKILL.md /skills/beta/SKILL.md") == "alpha onebeta one"
    assert found(box.run("find-skills beta two delta | cat")) == ["beta"]
    after = api.get(f"{box.path}/skills")
    assert [(skill["name"], skill["version"]) for skill in after["skills"]] == [("alpha", "1"), ("beta", None)]
    assert after["context"] == before["context"]

    api.post(f"{box.path}/skills", {"skills": [LIBRARY]})
    assert box.run("ls /skills; tail -qn1 /skills/*/SKILL.md") == "alpha\nalpha two"


def test_a_reference_takes_the_place_of_the_librarys_version_and_a_namesake_is_reported(api):
    upload(api, "alpha", "one")
    upload(api, "alpha", "two")
    namesake = api.post("/skills", files={"files": ("skill.zip", skill_zip("alpha"))})
    box, first = Box.create(api), {"type": "skill_reference", "skill_id": "alpha", "version": 1}
    loaded = api.post(f"{box.path}/skills", {"skills": [LIBRARY, first]})
    assert (found(loaded["context"]), box.run("tail -n1 /skills/alpha/SKILL.md")) == (["alpha"], "one")
    assert [namesake["id"] in each["message"] for each in loaded["warnings"] if each["code"] == "skill_left_out"] == [
        True
    ]

    for skills, expected in [
        ([LIBRARY | {"label": "stable"}], (404, "label_not_found")),
        ([LIBRARY | {"label": "stable", "digest": namesake["digest"]}], (400, "conflicting_fields")),
        ([LIBRARY, LIBRARY], (400, "invalid_value")),
        ([LIBRARY | {"digest": namesake["digest"]}], (400, "invalid_library")),
        ([LIBRARY | {"digest": "sha256:0"}], (404, "library_not_found")),
    ]:
        assert refusal(api.http.post(f"{box.path}/skills", json={"skills": skills})) == expected


def test_the_command_line_attaches_the_library_and_a_session_folder_keeps_it(api, model_server, tmp_path):
    upload(api, "alpha", "one")
    box = Box(api, api.cli("containers", "create", "--library").stdout.strip())
    assert box.run("tail -n1 /skills/alpha/SKILL.md") == "one"

    def read(*options):
        script = model_server.script(shell("tail -n1 /skills/alpha/SKILL.md || echo none"), "Done.")
        api.cli("run", "Go.", "--model", script.name, "--session", tmp_path / "session", *options)
        return script.requests[-1].results[-1]

    assert "none" in read()
    assert "none" not in read("--library")
    upload(api, "alpha", "two")
    assert "two" not in (seen := read("--library")) and "none" not in seen


def test_a_model_with_only_python_searches_the_library(api, model_server):
    upload(api, "alpha", "Count the otters.")
    upload(api, "beta", "Feed the narwhals.")
    cells = "!find-skills 'an otter'\n", "!read-skill alpha", "x = 1\n!find-skills narwhal"
    script = model_server.script(*map(python, cells), "Done.")

    search, reading, misplaced = logs(respond(api, script, tools=[interpreter(skills=[LIBRARY])]))

    assert found(search) == ["alpha"]
    assert "Count the otters." in reading and "new Python session" not in reading
    assert "make it the whole cell" in misplaced


@pytest.mark.slow
def test_a_model_finds_a_skill_and_its_session_keeps_the_library_through_an_import(api, server, model_server, tmp_path):
    for name, body in [("alpha", "Count the otters."), ("beta", "Feed the narwhals.")]:
        upload(api, name, body)
    box = Box.create(api)
    api.post(f"{box.path}/skills", {"skills": [LIBRARY], "context_budget": 100})
    turns = call("find_skills", {"query": "an otter's age"}), call("read_skill", {"name": "Alpha"})
    script = model_server.script(*turns, "Done.")
    tools = [{"type": "shell", "environment": {"type": "container_reference", "container_id": box.id}}]
    response = respond(api, script, tools=tools, store=True)
    search, reading = script.requests[2].results
    assert "A library of 2 skills" in script.requests[0].text and "/skills/beta" not in script.requests[0].text
    assert (found(search), "Count the otters." in reading) == (["alpha"], True)
    assert [skill["name"] for skill in response.skills] == ["alpha"]

    archive = tmp_path / "session.tar"
    archive.write_bytes(api.http.get(f"/sessions/{response.session_id}/export").content)
    other = server.project()
    assert json.loads(other.cli("sessions", "replay", archive, "--json").stdout)["same"]
    imported = other.post("/sessions/import", content=archive.read_bytes())
    script = model_server.script(
        shell("ls /skills", "find-skills narwhal"), call("read_skill", {"name": "beta"}), "Done."
    )
    placed, search, reading = results(respond(other, script, previous_response_id=imported["last_response_id"]))
    assert (placed.stdout, found(search.stdout)) == ("alpha\n", ["beta"])
    assert "Feed the narwhals." in reading.stdout


@pytest.mark.slow
def test_a_library_outlives_a_restart_a_fork_and_its_container_and_is_then_erased(start_server, model_server):
    server, names = start_server(**model_server.settings, drain_seconds=1), ("alpha", "beta", "gamma")
    api = server.api
    for name in names:
        upload(api, name, f"secret-{name}")
    turns = shell("cp /skills/alpha/SKILL.md begun; sleep 303"), shell("cat /skills/gamma/SKILL.md > out"), "Done."
    script = model_server.script(lambda request: turns[len(request.results)])
    first = respond(api, script, tools=[hosted(skills=[LIBRARY])], store=True, background=True)
    eventually(lambda: "begun" in Box(api, container_of(first)).run("ls"))
    assert "find_skills" not in json.dumps(script.requests[0].body)
    for name in names:
        api.delete(f"/skills/{name}")

    server.restart()
    eventually(lambda: api.get(f"/responses/{first.id}")["status"] == "completed", 90)
    assert Box(api, container_of(first)).run("ls /skills; tail -n1 out") == "alpha\ngamma\nsecret-gamma"
    origin = api.get(f"/sessions/{first.session_id}/artifacts")["data"][0]
    assert [skill["name"] for skill in origin["skills"]] == ["alpha", "gamma"]
    fork = Box(api, api.cli("containers", "fork", container_of(first)).stdout.strip())
    assert fork.run("tail -n1 /skills/beta/SKILL.md") == "secret-beta"
    api.delete(fork.path)
    api.delete(f"/containers/{container_of(first)}")
    script = model_server.script(shell("tail -n1 /skills/beta/SKILL.md; ls /skills"), "Done.")
    (result,) = results(respond(api, script, previous_response_id=first.id, store=True))
    assert result.stdout == "secret-betaalpha\nbeta\ngamma\n"

    assert server.admin("check").returncode == 0
    api.delete(f"/sessions/{first.session_id}")
    assert traces_of("secret-beta", server) == []


@pytest.mark.slow
def test_a_skill_gets_its_packages_when_it_is_first_used(builder, index):
    index.add(name := package_name(), "1.0")
    publish(builder, "needy", [name], {"run.py": f"import {name}; {name}.main()"})
    box = Box.create(builder, skills=[LIBRARY])
    assert builder.get("/skills/needy/versions/1/build")["status"] == "none"
    assert box.run("python /skills/needy/run.py") == "1.0\n"


@pytest.mark.anyio
async def test_a_library_has_a_limit_and_one_from_an_archive_is_checked(any_storage, tmp_path, monkeypatch):
    skills = Skills(any_storage, SkillSettings())
    (tmp_path / "demo.zip").write_bytes(skill_zip())
    made = await skills.create("p", Upload(files=[("demo.zip", tmp_path / "demo.zip")]))
    pinned = await skills.libraries.pin("p")
    assert await Skills(any_storage, SkillSettings()).libraries.find("p", pinned.digest) == pinned

    for slug, digest in [(".startup", made.digest), ("demo", pinned.digest)]:
        listed = ResolvedSkill(skill_id=None, version=None, name="demo", description="", slug=slug, digest=digest)
        async with any_storage.blobs.pinned("p") as pins:
            blob = await pins.put(msgspec.json.encode({"skills": [listed]}))
            entries = {
                "library.json": Entry("file", blob.digest, blob.size),
                f"skills/{slug}": Entry("folder", made.digest),
            }
            with pytest.raises(InvalidRequest, match="has no folder with its digest"):
                await skills.libraries.open("p", await any_storage.trees.write(pins, entries))

    await skills.label("p", "demo", "prod", 1)
    monkeypatch.setattr(library, "MAX_SKILLS", 0)
    with pytest.raises(InvalidRequest, match="a library holds at most 0"):
        await skills.libraries.pin("p")

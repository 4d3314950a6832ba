"""Builds in responses: what the model is told, the lock in the log, import, replay and erase."""

import base64
import json
import random

import pytest

from tests.rigs.containers import Box, traces_of
from tests.rigs.indexes import build_path, missing, package_name, publish
from tests.rigs.model_server import shell
from tests.rigs.packages import skill_zip
from tests.rigs.responses import hosted, respond, results, run_in
from tests.rigs.service import eventually
from tests.rigs.story import export


def test_without_builds_the_skill_loads_and_both_the_caller_and_the_model_are_told(api, model_server):
    skill = publish(api, "needy", ["absent-package>=2", "colorama; sys_platform == 'win32'"])
    script = model_server.script(shell("ls /skills/needy"), "Done.")
    response = respond(api, script, tools=[hosted(skills=[skill])])

    assert "SKILL.md" in results(response)[0].stdout
    (warning,) = response.warnings
    assert (warning["code"], warning["path"]) == ("dependency_missing", "/skills/needy")
    for text in (warning["message"], script.requests[0].text):
        assert "lacks absent-package" in text and "SKILLYARD_DEPENDENCIES" in text and "colorama" not in text


@pytest.mark.slow
def test_a_later_turn_keeps_or_replaces_the_containers_packages(builder, index, model_server):
    first, second = package_name(), package_name()
    index.add(first, "1.0")
    index.add(second, "1.0")
    skills, previous, seen = [publish(builder, "stays", ["absent-package"])], None, []
    for environment in ({"skills": skills, "packages": {"python": [first]}}, {}, {"packages": {"python": [second]}}):
        script = model_server.script(shell(f"python -c 'import {first}'", f"python -c 'import {second}'"), "Done.")
        response = respond(builder, script, tools=[hosted(**environment)], previous_response_id=previous, store=True)
        previous = response.id
        seen.append([result.outcome.exit_code for result in results(response)])
        assert script.requests[0].text.count("lacks absent-package") == 1
    assert seen == [[0, 1], [0, 1], [1, 0]]


@pytest.mark.slow
def test_an_import_and_a_replay_build_from_the_sessions_lock(
    builder, building_server, index, model_server, api, tmp_path
):
    of_skill, of_container = package_name(), package_name()
    index.add(of_skill, "1.0")
    index.add(of_container, "1.0")
    index.add_npm(of_skill, "1.0.0")
    skill = publish(builder, "travels", [of_skill], npm={of_skill: "^1"})
    show = f"python -c 'import {of_skill} as a, {of_container} as b; a.main(); b.main()'; "
    show += f"node -p 'require(\"{of_skill}\").version'"
    tools = [hosted(skills=[skill], packages={"python": [of_container]})]
    response = respond(builder, model_server.script(shell(show), "Done."), tools=tools, store=True)
    (archive := tmp_path / "session.tar").write_bytes(export(builder, response.session_id))
    index.add(of_skill, "1.1")
    index.add(of_container, "1.1")
    index.add_npm(of_skill, "1.1.0")

    elsewhere = building_server.project()
    assert json.loads(elsewhere.cli("sessions", "replay", archive, "--json").stdout)["same"]
    imported = elsewhere.post("/sessions/import", content=archive.read_bytes())
    assert (imported["warnings"], run_in(elsewhere, imported["container_id"], show)) == ([], "1.0\n1.0\n1.0.0\n")
    loaded = elsewhere.get(f"/containers/{imported['container_id']}/skills")
    original = builder.get(build_path(skill))
    assert elsewhere.get(f"/artifacts/{loaded['skills'][0]['build']['lock_digest']}") == original["lock"]

    without_builds = missing(api.post("/sessions/import", content=archive.read_bytes()))
    assert of_skill in without_builds and of_container in without_builds


@pytest.mark.slow
def test_a_build_goes_with_the_last_of_what_holds_it(start_server, start_index, model_server, tmp_path):
    index, of_version, of_session = start_index(), package_name(), package_name()
    index.add(of_version, "1.0")
    index.add(of_session, "1.0")
    server = start_server(**index.settings, **model_server.settings)
    api, skill = server.api, publish(server.api, "stored", [of_version])
    data = base64.b64encode(skill_zip("inline", {"requirements.txt": of_session})).decode()
    inline = {"type": "inline", "name": "inline", "description": "Inline.", "source": {"data": data}}
    tools = [hosted(skills=[skill, inline], packages={"python": [f"{of_session}-absent"]})]
    response = respond(
        api, model_server.script(shell(f"python -c 'import {of_session}'"), "Done."), tools=tools, store=True
    )
    assert results(response)[0].outcome.exit_code == 0

    api.delete(f"/sessions/{response.session_id}")
    assert traces_of(of_session, server) == []

    server.admin("storage", "backup", tmp_path / "backup")
    index.status = 503
    restored = start_server(data_dir=tmp_path / "backup", api_key=api.key, **index.settings)
    box = Box.create(restored.api, skills=[skill])
    restored.api.delete(f"/skills/{skill['skill_id']}")
    restored.admin("gc")
    restored.restart()
    box.run(f"python -c 'import {of_version}'")
    assert restored.admin("check").returncode == 0
    restored.api.delete(box.path)
    assert traces_of(of_version, restored) == []


@pytest.mark.slow
def test_a_build_counts_towards_the_projects_storage(start_server, index):
    incompressible = random.Random(1).randbytes(2 << 20)
    index.add(name := package_name(), "1.0", {"data.bin": incompressible})
    server = start_server(**index.settings, project_max_bytes=1 << 20)
    path = build_path(publish(server.api, "large", [name]))
    assert server.api.post(path)["bytes"] > 2 << 20
    eventually(lambda: server.api.http.post(path, json={"rebuild": True}).status_code == 429)

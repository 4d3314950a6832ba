import base64

from tests.rigs.containers import Box
from tests.rigs.model_server import shell
from tests.rigs.packages import skill_zip
from tests.rigs.responses import container_of, hosted, refusal, replayed, respond, results, user


def upload(api, name, content):
    return api.openai.files.create(file=(name, content), purpose="user_data").id


def inline(name):
    source = {"type": "base64", "media_type": "application/zip", "data": base64.b64encode(skill_zip(name)).decode()}
    return {"type": "inline", "name": name, "description": "Sent with the request.", "source": source}


def attaching(**part):
    return {"role": "user", "content": [{"type": "input_text", "text": "Look."}, {"type": "input_file", **part}]}


def test_referenced_and_inline_skills_are_catalogued_at_user_priority(api, model_server):
    skill = api.openai.skills.create(files=[("report.zip", skill_zip("report", description="Writes reports."))])
    script = model_server.script(shell("grep -h name: /skills/*/SKILL.md"), "Done.")
    skills = [{"type": "skill_reference", "skill_id": skill.id}, inline("draft")]
    response = respond(api, script, tools=[hosted(skills=skills)])

    assert results(response)[0].stdout == "name: draft\nname: report\n"
    assert [(one["name"], one["version"]) for one in response.skills] == [("draft", None), ("report", "1")]
    catalogue = api.get(f"/containers/{container_of(response)}/skills")["context"]
    assert script.requests[0].text.startswith(catalogue)
    assert not script.requests[0].said_by("system")


def test_attached_files_are_placed_and_tables_are_mapped_but_not_shown(api, model_server):
    sales = upload(api, "sales.csv", b"region,units\nnorth-marker,3\n")
    data = "data:text/plain;base64," + base64.b64encode(b"inline\n").decode()
    script = model_server.script(shell("cat notes.txt sales.csv"), "Done.")
    response = respond(api, script, [attaching(filename="notes.txt", file_data=data)], tools=[hosted(file_ids=[sales])])

    assert results(response)[0].stdout.startswith("inline\nregion,units")
    told = script.requests[0].text
    assert "/mnt/data/notes.txt" in told and "units" in told and "north-marker" not in told
    assert response.artifacts == []


def test_a_refused_request_leaves_no_container(api, model_server):
    name = model_server.script().name
    assert refusal(api, status=404, model=name, input="Go.", tools=[hosted(file_ids=["file_none"])])["code"]
    missing = [{"type": "skill_reference", "skill_id": "absent"}]
    assert "absent" in refusal(api, status=404, model=name, input="Go.", tools=[hosted(skills=missing)])["message"]
    assert api.get("/containers")["data"] == []


def test_a_replayed_history_finds_its_container_and_keeps_the_models_changes(api, model_server):
    listed = upload(api, "listed.txt", b"first\n")
    asked = [attaching(filename="inline.txt", file_data=base64.b64encode(b"first\n").decode())]
    script = model_server.script(shell("echo edited | tee listed.txt inline.txt"), "Done.", shell("cat *.txt"), "Done.")
    tools = [hosted(file_ids=[listed], skills=[inline("draft")])]
    first = respond(api, script, asked, tools=tools)
    second = respond(api, script, [*asked, *replayed(first), user("Again.")], tools=tools)

    assert container_of(second) == container_of(first)
    assert results(second)[0].stdout == "edited\nedited\n"
    assert script.requests[2].results == script.requests[1].results


def test_a_new_file_of_the_same_name_replaces_the_old_and_the_model_is_told(api, model_server):
    script = model_server.script("Seen.", shell("cat a.txt"), "Done.")
    first = respond(api, script, tools=[hosted(file_ids=[upload(api, "a.txt", b"1")])], store=True)
    tools = [hosted(file_ids=[upload(api, "a.txt", b"2")])]
    second = respond(api, script, "Again.", tools=tools, previous_response_id=first.id)

    assert results(second)[0].stdout == "2"
    assert "/mnt/data/a.txt was replaced" in script.requests[1].text


def test_a_later_request_replaces_the_skills_and_the_network(api, model_server):
    script = model_server.script("One.", "Two.", shell("ls /skills"), "Three.")
    policy = {"type": "allowlist", "allowed_domains": ["example.com"]}
    first = respond(api, script, tools=[hosted(skills=[inline("old")], network_policy=policy)], store=True)
    second = respond(api, script, previous_response_id=first.id)
    third = respond(api, script, previous_response_id=second.id, tools=[hosted(skills=[inline("new")])])

    assert [one["name"] for one in second.skills] == ["old"]
    assert results(third)[0].stdout == "new\n"
    assert "example.com" in str(script.requests[0].body["tools"])
    assert api.get(f"/containers/{container_of(first)}")["network_policy"]["type"] == "disabled"


def test_a_history_whose_container_is_gone_goes_on_in_a_new_one(api, model_server):
    script = model_server.script(shell("touch a"), "Done.", "Again.")
    first = respond(api, script)
    api.openai.containers.delete(container_of(first))
    second = respond(api, script, [user("Go."), *replayed(first), user("More.")])

    assert container_of(second) != container_of(first)
    assert [warning["code"] for warning in second.warnings] == ["container_gone"]
    assert "is gone" in script.requests[2].text


def test_a_referenced_container_is_used_as_it_is_and_only_by_its_project(api, server, model_server):
    box = Box.create(api, skills=[inline("draft")])
    box.run("echo here > a")
    script = model_server.script(shell("cat a"), "Done.")
    tools = [{"type": "shell", "environment": {"type": "container_reference", "container_id": box.id}}]
    response = respond(api, script, tools=tools)

    assert results(response)[0].stdout == "here\n" and "/skills/draft" in script.requests[0].text
    assert response.retention == [{"kind": "container", "id": box.id, "expires_at": None}]
    assert (
        refusal(server.project(), status=404, model=script.name, input="Go.", tools=tools)["code"]
        == "container_not_found"
    )

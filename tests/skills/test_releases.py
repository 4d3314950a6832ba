"""Labels, provenance and history."""

import pytest

from skillyard.errors import Conflict
from skillyard.paging import PageRequest
from skillyard.skills import usage
from skillyard.skills.provenance import Provenance, same_source, without_credentials
from skillyard.skills.registry import Skills, Upload
from skillyard.skills.settings import SkillSettings
from tests.rigs.containers import Box, refusal
from tests.rigs.model_server import shell
from tests.rigs.packages import skill_zip
from tests.rigs.responses import hosted, respond, results

OURS, THEIRS = "https://example.com/acme/skills.git", "https://example.com/other/tools"


def send(api, body, name="demo", path="/skills?upsert=true", **fields):
    return api.http.post(path, files={"files": ("s.zip", skill_zip(name, body=body))}, data=fields)


def upload(api, *arguments, **fields):
    return send(api, *arguments, **fields).raise_for_status().json()


def label(api, name, version, skill="demo"):
    return api.http.put(f"/skills/{skill}/labels/{name}", json={"version": version})


def codes(reply):
    return [warning["code"] for warning in reply["warnings"]]


def history(api, skill="demo"):
    entries = api.get(f"/skills/{skill}/history", order="asc")["data"]
    return [(entry["action"], entry["version"], entry["previous_version"], entry["label"]) for entry in entries]


def test_a_label_stands_wherever_a_version_does(api, model_server):
    for body in ("one", "two", "three"):
        upload(api, body)
    assert label(api, "prod", 2).json()["labels"] == {"prod": "2"}
    assert label(api, "v1.2", "prod").json()["labels"] == {"prod": "2", "v1.2": "2"}
    assert api.get("/skills")["data"][0]["labels"] == {"prod": "2", "v1.2": "2"}
    assert api.http.get("/skills/demo/versions/prod/files/SKILL.md").text.endswith("two")
    assert api.get("/skills/demo/diff", to="prod")["to"] == "2"

    prod = {"type": "skill_reference", "skill_id": "demo", "version": "prod"}
    box, read = Box.create(api, skills=[prod]), "tail -n1 /skills/demo/SKILL.md"
    checked = prod | {"digest": api.get("/skills/demo/versions/prod")["digest"]}
    label(api, "prod", api.get("/skills/demo/versions/3")["digest"])
    assert box.run(read) == "two"
    assert refusal(api.http.post(f"{box.path}/skills", json={"skills": [checked]})) == (400, "skill_digest_mismatch")
    response = respond(api, model_server.script(shell(read), "Done."), tools=[hosted(skills=[prod])])
    assert results(response)[0].stdout == "three"
    assert api.post("/skills/demo", {"default_version": "prod"})["default_version"] == "3"


def test_a_library_with_a_label_holds_the_labelled_versions(api, box):
    for name, body in [("demo", "one"), ("demo", "two"), ("other", "one")]:
        upload(api, body, name)
    library = {"skills": [{"type": "skill_library", "label": "prod"}]}
    for version, body in [(2, "two"), (1, "one")]:
        label(api, "prod", version)
        assert api.post(f"{box.path}/skills", library)["library"]["skill_count"] == 1
        assert box.run("tail -n1 /skills/demo/SKILL.md") == body
    assert api.post(f"{box.path}/skills", {"skills": [{"type": "skill_library"}]})["library"]["skill_count"] == 2
    api.delete("/skills/demo/labels/prod")
    assert refusal(api.http.post(f"{box.path}/skills", json=library)) == (404, "label_not_found")


def test_a_label_that_could_be_mistaken_or_is_missing_is_refused(api):
    upload(api, "one")
    for name in ("latest", "default", "none", "2", "Prod", "sha256:0", "skillver_1", "a b", "a" * 65):
        assert refusal(label(api, name, 1)) == (400, "invalid_label")
    assert refusal(label(api, "prod", 2)) == (404, "skill_version_not_found")
    assert refusal(api.http.delete("/skills/demo/labels/prod")) == (404, "label_not_found")
    assert all(label(api, f"n{number}", 1).is_success for number in range(50))
    assert refusal(label(api, "prod", 1)) == (400, "too_many_labels")
    assert "Its labels are: n0, n1" in api.http.get("/skills/demo/versions/prod").json()["error"]["message"]


def test_the_history_has_every_change_once_and_outlives_the_skill(api):
    skill = upload(api, "one", source=OURS, revision="abc", note="First.\r\nOf all.")["id"]
    label(api, "prod", 1)
    assert refusal(api.http.delete("/skills/demo/versions/1")) == (400, "labelled_version_in_use")
    for promoted in (True, False):
        assert upload(api, "two", default="true", source=OURS, note="Second.")["promoted"] == promoted
        label(api, "prod", 2)
    api.post("/skills/demo", {"default_version": 1})
    upload(api, "three", path="/skills?upsert=true&dry_run=true")
    assert refusal(api.http.delete("/skills/demo/versions/2")) == (400, "labelled_version_in_use")
    assert api.delete("/skills/demo/labels/prod")["version"] == "2"
    api.delete("/skills/demo/versions/2")

    first, entries = api.get("/skills/demo/versions/1"), api.get("/skills/demo/history", order="asc")["data"]
    assert (first["source"], first["revision"], first["note"]) == (OURS, "abc", "First.\nOf all.")
    assert first["created_by"].startswith("key_") and {each["created_by"] for each in entries} == {first["created_by"]}
    assert [each["note"] for each in entries if each["note"]] == [first["note"]]
    assert api.get("/skills/demo/history", after=entries[2]["id"], limit=1)["data"] == [entries[1]]

    api.delete("/skills/demo")
    assert history(api, skill) == [
        ("uploaded", "1", None, None),
        ("labelled", "1", None, "prod"),
        ("uploaded", "2", None, None),
        ("promoted", "2", "1", None),
        ("labelled", "2", "1", "prod"),
        ("promoted", "1", "2", None),
        ("unlabelled", "2", None, "prod"),
        ("version_deleted", "2", None, None),
        ("deleted", None, None, None),
    ]
    assert not any(each["source"] or each["note"] for each in api.get(f"/skills/{skill}/history")["data"])
    assert upload(api, "again")["labels"] == {} and history(api) == [("uploaded", "1", None, None)]


def test_another_source_takes_a_skill_over_only_by_force(api):
    assert upload(api, "one")["source"] is None
    adopted = upload(api, "one", source="https://ci:s3cret@example.com/acme/skills.git?token=s3cret")
    assert (adopted["unchanged"], adopted["source"]) == (True, OURS)
    assert codes(upload(api, "two", source="git@example.com:acme/skills")) == []
    assert codes(upload(api, "three")) == ["source_missing"]

    for path in ("/skills?upsert=true", "/skills?upsert=true&dry_run=true", "/skills/demo/versions"):
        for body in ("three", "theirs"):
            assert refusal(send(api, body, path=path, source=THEIRS, default="true")) == (409, "source_differs")
    assert api.get("/skills/demo")["default_version"] == "1"
    assert upload(api, "theirs", source=THEIRS, force="true")["source"] == THEIRS
    assert upload(api, "ours", path="/skills?upsert=true&force=true", source=OURS)["latest_version"] == "5"
    entries = api.get("/skills/demo/history")["data"]
    assert [each["source"] for each in entries if each["action"] == "source_set"] == [OURS, THEIRS, OURS]

    for field, text in [("source", "a\nb"), ("revision", "a" * 201), ("note", "a\0"), ("force", "maybe")]:
        assert send(api, "bad", **{field: text}).json()["error"]["param"] == field


def test_promoting_a_renamed_version_warns_of_the_name_that_it_takes(api):
    older, newer = upload(api, "one", "older"), upload(api, "one", "newer")
    upload(api, "two", "newer", "/skills/older/versions")
    (warning,) = api.post("/skills/older", {"default_version": 2})["warnings"]
    assert warning["code"] == "name_taken_over" and newer["id"] in warning["message"]
    assert codes(api.post(f"/skills/{older['id']}", {"default_version": 1})) == []
    assert "name_taken_over" in codes(upload(api, "three", "newer", "/skills/older/versions", default="true"))


@pytest.mark.parametrize(
    ("address", "clean"),
    [
        ("https://token@example.com/a/b.git", "https://example.com/a/b.git"),
        ("https://me@mail.test:p/a@ss@example.com/a/b", "https://example.com/a/b"),
        ("https://me:p/a?s#s@example.com/a/b", "https://example.com/a/b"),
        ("https://example.com:8443/@a/b?private_token=x", "https://example.com:8443/@a/b"),
        ("ssh://git@example.com:2222/a/b.git", "ssh://example.com:2222/a/b.git"),
        ("me:secret@example.com:a/b", "example.com:a/b"),
        ("git@Example.com:a/b.git", "git@Example.com:a/b.git"),
    ],
)
def test_an_address_loses_its_credentials_and_still_names_its_repository(address, clean):
    assert without_credentials(address) == clean
    assert same_source(clean.replace("@a", "a"), "https://example.com/a/b/")
    assert not same_source(clean, "https://example.com/a/c")


@pytest.mark.anyio
async def test_every_catalog_keeps_labels_sources_history_and_usage(any_storage, tmp_path):
    skills = Skills(any_storage, SkillSettings())

    async def publish(body, source):
        (tmp_path / "s.zip").write_bytes(skill_zip(body=body))
        sent = Upload(files=[("s.zip", tmp_path / "s.zip")], provenance=Provenance(source=source))
        return await skills.create("p", sent, upsert=True)

    id = (await publish("one", OURS)).id
    await publish("two", OURS)
    with pytest.raises(Conflict):
        await publish("three", THEIRS)
    for name, version in [("prod", 1), ("canary", 1), ("canary", 2)]:
        await skills.label("p", "demo", name, version)
    assert (await skills.ranked("p", "demo", PageRequest())).data[0].labels == {"canary": "2", "prod": "1"}
    assert (await skills.libraries.pin("p", "canary")).skills["demo"].version == "2"

    uses = [usage.Use(id, 2, 1, 1), usage.Use(id, 2, commands=3), usage.Use(id, 2, attached=1), usage.Use(id, 7, 1)]
    await any_storage.catalog.write(lambda db: usage.add(db, "p", uses))
    counted = (await skills.usage("p", "demo", PageRequest())).data
    assert [(one.version, one.attached, one.opened, one.commands) for one in counted] == [
        ("2", 2, 1, 3),
        ("1", 0, 0, 0),
    ]
    await skills.delete("p", "demo")
    assert len((await skills.history("p", id, PageRequest())).data) == 6

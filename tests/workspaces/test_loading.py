import base64
import hashlib
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillyard.skills.references import ResolvedSkill
from skillyard.workspaces.catalogue import compose
from tests.rigs.containers import Box, refusal
from tests.rigs.packages import skill_zip


def reference(name, version=None):
    return {"type": "skill_reference", "skill_id": name, "version": version}


def publish(api, name, files=None, **fields):
    return api.post("/skills", params={"upsert": "true"}, files={"files": ("s.zip", skill_zip(name, files, **fields))})


def resolved(slug, description, name=None):
    return ResolvedSkill(skill_id=None, version=None, name=name or slug, description=description, slug=slug, digest="")


def test_loading_places_the_skills_and_replaces_the_earlier_set(api, box):
    skill = publish(api, "greet", {"scripts/hi": "#!/bin/sh\necho hello\n"}, description="Greets people.")
    publish(api, "other")
    api.post(f"{box.path}/skills", {"skills": [reference("other")]})

    loaded = api.post(f"{box.path}/skills", {"skills": [reference("greet")]})

    assert loaded["skills"] == [
        {
            "skill_id": skill["id"],
            "version": "1",
            "name": "greet",
            "description": "Greets people.",
            "digest": skill["digest"],
            "path": "/skills/greet",
        }
    ]
    assert '<skill name="greet" path="/skills/greet/SKILL.md">Greets people.</skill>' in loaded["context"]
    assert loaded["digest"] == "sha256:" + hashlib.sha256(loaded["context"].encode()).hexdigest()
    assert api.get(f"{box.path}/skills") == loaded
    assert box.run("ls /skills; /skills/greet/scripts/hi") == "greet\nhello\n"
    assert api.post(f"{box.path}/skills", {"skills": []})["context"] == box.run("ls /skills") == ""


@pytest.mark.slow
def test_the_same_skills_give_the_same_catalogue_in_another_order_on_another_server(api, start_server):
    catalogues = []
    for client, names in ((api, ["a", "b", "c"]), (start_server().api, ["c", "a", "b"])):
        for name in names:
            publish(client, name, description=f"Does {name} & more.")
        loaded = client.get(Box.create(client, skills=[reference(name) for name in names]).path + "/skills")
        catalogues.append((loaded["context"], loaded["digest"], [skill["digest"] for skill in loaded["skills"]]))

    assert catalogues[0] == catalogues[1]


def test_an_attached_version_stays_after_a_newer_upload_and_after_deletion(api):
    skill = publish(api, "notes", {"v": "1"})
    early = Box.create(api, skills=[reference("notes")])
    publish(api, "notes", {"v": "2"})

    assert Box.create(api, skills=[reference("notes", "1")]).run("cat /skills/notes/v") == "1"
    assert Box.create(api, skills=[reference("notes", "latest")]).run("cat /skills/notes/v") == "2"
    api.delete(f"/skills/{skill['id']}")
    assert early.run("cat /skills/notes/v") == "1"


def test_an_inline_skill_works_beside_a_registered_one(api, box):
    publish(api, "base", {"fact": "shared"})
    source = {"type": "base64", "media_type": "application/zip", "data": base64.b64encode(skill_zip("mine")).decode()}
    inline = {"type": "inline", "name": "mine", "description": "Mine.", "source": source}

    loaded = api.post(f"{box.path}/skills", {"skills": [inline, reference("base")]})

    assert [(skill["name"], skill["version"]) for skill in loaded["skills"]] == [("base", "1"), ("mine", None)]
    assert box.run("cat /skills/mine/../base/fact") == "shared"


def test_two_skills_with_one_path_are_refused_and_the_earlier_set_stays(api, box):
    publish(api, "kept")
    ids = [api.post("/skills", files={"files": ("s.zip", skill_zip(name))})["id"] for name in ("My Tool", "my-tool")]
    api.post(f"{box.path}/skills", {"skills": [reference("kept")]})

    reply = api.http.post(f"{box.path}/skills", json={"skills": [reference(id) for id in ids]})

    assert refusal(reply) == (400, "skill_path_collision")
    assert box.run("ls /skills") == "kept\n"


def test_over_the_budget_the_longest_descriptions_are_shortened_and_reported(api, box):
    publish(api, "long", description="word " * 180)
    publish(api, "short", description="Brief.")

    request = {"skills": [reference("long"), reference("short")], "context_budget": 700}
    loaded = api.post(f"{box.path}/skills", request)

    assert len(loaded["context"]) == 700
    assert ">Brief.<" in loaded["context"]
    assert [(each["code"], each["path"]) for each in loaded["warnings"]] == [("description_shortened", "/skills/long")]
    assert loaded["skills"][0]["description"] == ("word " * 180).strip()


def test_the_catalogue_keeps_its_bytes():
    """Callers cache prompts by this digest, so a change to the text is a change to the interface."""
    assert (
        compose([resolved("a", "Does <a>.")]).digest
        == "sha256:73cb31e2b00664b7a9b418fba8973432ab1c840fc6a4c9d55cea3e1b3898158b"
    )


HOSTILE = st.text(st.sampled_from("<>&\"'/ \n\0\x1bskilé語"), max_size=1200)


@given(st.lists(st.tuples(HOSTILE, HOSTILE), min_size=1, max_size=6), st.integers(0, 6000))
def test_every_skill_is_listed_once_whatever_it_says_and_whatever_the_budget(texts, budget):
    skills = [resolved(f"s{index}", description, name[:40]) for index, (name, description) in enumerate(texts)]

    loaded = compose(skills, budget)

    entries = ElementTree.fromstring(loaded.context[loaded.context.index("<skills>") :])
    assert [entry.get("path") for entry in entries] == [f"/skills/{skill.slug}/SKILL.md" for skill in skills]
    assert all(len(entry) == 0 and len(entry.text or "") <= 1024 for entry in entries)
    assert (len(loaded.context) > budget) == any(each.code == "catalogue_over_budget" for each in loaded.warnings)
    assert compose(skills[::-1], budget) == loaded

"""Skills through the Skills extension. The official client checks each digest, size and front matter as it reads."""

import hashlib

import pytest

from tests.mcp.connecting import call, connect, publish, send, skills_of, text
from tests.rigs.packages import Symlink, manifest, skill_zip, zipped

pytestmark = pytest.mark.anyio


async def test_every_file_of_a_skill_is_listed_and_verifies(api):
    files = {"notes/café #1%.md": "\ufeffFirst\r\n", "logo.bin": b"\xff\0", "empty": "", "notes/deep/a.txt": "a"}
    publish(api, files=files | {"link.txt": Symlink("notes/deep/a.txt")}, extra="x-team:\n  size: 3\n")
    async with connect(api) as client:
        skills = skills_of(client)
        (skill,) = (await skills.list_skills()).skills
        assert (skill.uri, skill.frontmatter["x-team"]) == ("skill://demo/SKILL.md", {"size": 3})
        assert (await skills.get_skill(skill.uri)).skill == skill
        read = {one.uri: (await skills.read_file(skill, one.uri)).content for one in skill.resources}
        assert read == {
            "skill://demo/SKILL.md": manifest(extra="x-team:\n  size: 3\n").encode(),
            "skill://demo/notes/caf%C3%A9%20%231%25.md": "\ufeffFirst\r\n".encode(),
            "skill://demo/notes/deep/a.txt": b"a",
            "skill://demo/link.txt": b"a",
            "skill://demo/logo.bin": b"\xff\0",
            "skill://demo/empty": b"",
        }
        folder = await skills.read_directory("skill://demo/notes")
        assert [(one.name, one.mime_type) for one in folder.resources] == [
            ("café #1%.md", "text/markdown"),
            ("deep", "inode/directory"),
        ]
    for method, uri, code in [
        ("skills/get", "skill://other/SKILL.md", "skill_not_found"),
        ("skills/get", "skill://demo/notes/demo/SKILL.md", "skill_file_not_found"),
        ("resources/read", "skill://demo/../demo/SKILL.md", "skill_file_not_found"),
        ("resources/directory/read", "skill://demo/logo.bin", "skill_file_not_found"),
        ("resources/read", "skillyard://artifacts/nonsense/a.txt", "artifact_not_found"),
        ("resources/read", "other://demo", "unknown_resource"),
    ]:
        error = send(api, method, uri=uri).json()["error"]
        assert (error["code"], error["data"]["code"]) == (-32602, code)


async def test_a_skill_that_strays_from_the_specification_is_served_with_valid_front_matter(api):
    strays = {
        "sales-report": "---\nname: Sales Report\ndescription: Use when: asked\nallowed-tools: [Read]\n---\nDo it.\n",
        "numbers": manifest("numbers", "x" * 1500, "metadata:\n  version: 1.0\n", "Do it.\n"),
        "windows": manifest("windows", "Für Übersichten.", "disable-model-invocation: yes\n", "Do it.\n").encode(
            "utf-16"
        ),
    }
    for name, content in strays.items():
        api.post("/skills", files={"files": ("skill.zip", zipped({f"{name}/skill.md": content}))})
    async with connect(api) as client:
        listed = {skill.name: skill for skill in (await skills_of(client).list_skills()).skills}
        assert listed.keys() == strays.keys()
        for skill in listed.values():
            assert (await skills_of(client).read_file(skill)).text.endswith("\nDo it.\n")
    assert listed["sales-report"].frontmatter == {"name": "sales-report", "description": "Use when: asked"}
    assert listed["numbers"].frontmatter["metadata"] == {"version": "1.0"}
    assert listed["windows"].frontmatter["disable-model-invocation"] is True


def test_a_label_selects_the_skills_and_their_versions(api):
    publish(api, files={"v": "one"})
    publish(api, "unreleased")
    api.post(
        "/skills/demo/versions", files={"files": ("s.zip", skill_zip(files={"v": "two"}))}, data={"default": "true"}
    )
    assert "No skill has the label" in send(api, "skills/list", query="?label=prod").json()["error"]["message"]
    api.http.put("/skills/demo/labels/prod", json={"version": "1"}).raise_for_status()

    (skill,) = send(api, "skills/list", query="?label=prod").json()["result"]["skills"]
    assert skill["resources"][1]["digest"] == f"sha256:{hashlib.sha256(b'one').hexdigest()}"
    made = send(api, "tools/call", query="?label=prod", name="create_container").json()["result"]
    container = made["_meta"]["skillyard/container_id"]
    assert "unreleased" not in text(made)
    assert text(call(api, "shell", container_id=container, command="cat /skills/demo/v")).endswith("one")
    assert send(api, "resources/read", uri="skill://demo/v").json()["result"]["contents"][0]["text"] == "two"

    api.delete("/skills/demo")
    assert send(api, "resources/read", uri="skill://demo/v").json()["error"]["data"]["code"] == "skill_not_found"


@pytest.mark.slow
async def test_a_large_library_is_paged_and_a_skill_that_cannot_be_served_is_named(api):
    names = [f"skill-{number:03}" for number in range(205)]
    for name in names:
        publish(api, name)
    publish(api, "a-giant", description="x" * 1100, extra="license: " + "\\" * 40_000 + "\n")
    async with connect(api) as client:
        listed = await skills_of(client).list_skills()
        first = await client.list_resources()
        second = await client.list_resources(cursor=first.next_cursor)
    assert [skill.name for skill in listed.skills] == names
    assert listed.meta["skillyard/warnings"][0].startswith("a-giant is left out.")
    assert [one.name for one in first.resources + second.resources] == ["a-giant", *names]
    assert second.next_cursor is None

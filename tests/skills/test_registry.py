import io
import zipfile
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.rigs.packages import Symlink, digest, manifest, skill_files, skill_zip, unzipped, zipped

SCRIPT = {"scripts/run.py": "#!/usr/bin/env python3\n", '报告 "final" 100%.txt': "text"}


def upload(api, path="/skills", name="demo", files=None, data=None, **params):
    return api.post(path, files={"files": ("s.zip", skill_zip(name, files))}, data=data, params=params)


def add_versions(api, count):
    return [upload(api, files={"n": str(number)}, upsert=True) for number in range(1, count + 1)][-1]["id"]


def numbers(api, skill, **params):
    return [version.version for version in api.openai.skills.versions.list(skill, **params)]


def test_every_upload_shape_of_the_sdk_gives_one_digest(api, tmp_path):
    files, archive = skill_files(files=SCRIPT), skill_zip(files=SCRIPT)
    (tmp_path / "demo.zip").write_bytes(archive)
    shapes = [
        archive,
        tmp_path / "demo.zip",
        ("demo.zip", archive),
        [("demo.zip", archive)],
        [("demo.zip", archive)] * 2,
        [(path, content.encode()) for path, content in files.items()],
    ]
    created = [api.openai.skills.create(files=shape) for shape in shapes]
    assert {(skill.name, skill.digest) for skill in created} == {("demo", digest(files))}
    assert len({skill.id for skill in created}) == len(shapes)


@pytest.mark.parametrize("path", ["/skills", "/skills/demo/versions"])
def test_an_upload_that_the_sdk_emptied_says_to_pass_a_list(api, path):
    upload(api)
    reply = api.http.post(path, json={})
    assert reply.status_code == 400
    assert "files=[zip]" in reply.json()["error"]["message"]


def test_a_new_version_becomes_the_default_only_when_asked(api):
    skills = api.openai.skills
    skill = skills.create(files=[("s.zip", skill_zip())])
    second = skills.versions.create(skill.id, files=[("s.zip", skill_zip(description="Second."))])
    after = skills.retrieve(skill.id)
    assert (second.version, after.default_version, after.latest_version) == ("2", "1", "2")
    assert (after.description, after.digest) == (skill.description, skill.digest)

    skills.versions.create(skill.id, files=[("s.zip", skill_zip(description="Third."))], default=True)
    assert skills.retrieve(skill.id).description == "Third."
    assert skills.update(skill.id, default_version="2").digest == second.digest
    assert api.post(f"/skills/{skill.id}", {"default_version": 1})["default_version"] == "1"


def test_content_equal_to_the_latest_makes_no_version_and_can_still_be_promoted(api):
    add_versions(api, 2)
    again = upload(api, "/skills/demo/versions", files={"n": "2"}, data={"default": "true"})
    assert (again["version"], again["unchanged"]) == ("2", True)
    assert api.get("/skills/demo")["default_version"] == "2"
    older = upload(api, "/skills/demo/versions", files={"n": "1"})
    assert (older["version"], older["unchanged"]) == ("3", False)


def test_twenty_concurrent_upserts_make_one_skill_with_twenty_numbers(api):
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda n: upload(api, files={"n": str(n)}, upsert=True), range(20)))
    assert len({reply["id"] for reply in replies}) == 1
    assert sorted(int(reply["latest_version"]) for reply in replies) == list(range(1, 21))
    assert numbers(api, "demo", limit=7, order="asc") == [str(number) for number in range(1, 21)]


def test_numbers_are_never_reused(api):
    add_versions(api, 3)
    assert api.openai.skills.versions.delete("3", skill_id="demo").version == "3"
    assert api.get("/skills/demo")["latest_version"] == "2"
    assert upload(api, "/skills/demo/versions")["version"] == "4"


def test_the_default_version_goes_last_and_takes_the_skill_with_it(api):
    skill = add_versions(api, 4)
    with pytest.raises(openai.BadRequestError, match="is the default"):
        api.openai.skills.versions.delete("1", skill_id=skill)
    for version in api.openai.skills.versions.list(skill, limit=1):
        api.openai.skills.versions.delete(version.version, skill_id=skill)
    assert api.get("/skills")["data"] == []


def test_a_name_belongs_to_the_oldest_living_skill(api):
    first, second = upload(api), upload(api)
    assert [warning["code"] for warning in second["warnings"]] == ["name_taken"]
    assert api.get("/skills/demo")["id"] == upload(api, upsert=True)["id"] == first["id"]
    assert len(api.get("/skills", name="demo")["data"]) == 2
    assert api.openai.skills.delete("demo").id == first["id"]
    heir = api.get("/skills/demo")
    assert (heir["id"], heir["warnings"]) == (second["id"], [])


def test_a_version_with_another_name_renames_the_skill_once_it_is_the_default(api):
    skill = upload(api)["id"]
    assert upload(api, "/skills/demo/versions", name="new")["warnings"][0]["code"] == "name_changed"
    assert api.post("/skills/demo", {"default_version": "latest"})["name"] == "new"
    assert api.get("/skills/new")["id"] == skill


def test_search_takes_its_words_literally(api):
    for name in ("pdf-forms", "pdf-reader", "charts"):
        upload(api, name=name)
    assert [skill["name"] for skill in api.get("/skills", search="PDF shows")["data"]] == ["pdf-reader", "pdf-forms"]
    assert api.get("/skills", search="%")["data"] == []


def test_a_dry_run_tells_what_would_happen_and_stores_nothing(api):
    preview = upload(api, dry_run=True)
    assert (preview["id"], preview["digest"], preview["dry_run"]) == ("skill_dry_run", digest(skill_zip()), True)
    assert api.get("/skills")["data"] == []
    assert not (api.server.data_dir / "blobs" / api.project).exists()
    upload(api)
    assert upload(api, files={"a": "b"}, upsert=True, dry_run=True)["latest_version"] == "2"
    assert upload(api, "/skills/demo/versions", dry_run=True)["unchanged"]
    assert numbers(api, "demo") == ["1"]


def test_strict_refuses_what_is_otherwise_a_warning(api):
    files = {"files": ("s.zip", skill_zip("Bad Name"))}
    assert api.http.post("/skills?strict=true", files=files).json()["error"]["code"] == "strict_violation"
    assert api.post("/skills", files=files)["warnings"][0]["code"] == "name_invalid"
    assert api.get("/skills/Bad Name")["name"] == "Bad Name"


def test_a_download_is_the_same_zip_every_time_and_uploads_to_the_same_digest(api, server):
    files = skill_files(files=SCRIPT | {"link": Symlink("scripts/run.py")})
    other = server.project()
    skill = api.openai.skills.create(files=zipped(files))
    other.openai.skills.create(files=zipped(dict(reversed(files.items())), date=(2001, 2, 3, 4, 5, 6)))
    content = api.openai.skills.content.retrieve(skill.id).read()
    assert content == other.openai.skills.versions.content.retrieve("1", skill_id="demo").read()
    assert unzipped(content)["demo/SKILL.md"] == manifest().encode()
    assert zipfile.ZipFile(io.BytesIO(content)).getinfo("demo/scripts/run.py").external_attr >> 16 & 0o111
    assert digest(content) == skill.digest


def test_files_can_be_listed_and_read(api):
    upload(api, files=SCRIPT | {"link": Symlink("scripts/run.py")})
    listed = api.get("/skills/demo/versions/latest/files")["data"]
    assert [(file["path"], file["executable"], file["target"]) for file in listed[:3]] == [
        ("SKILL.md", False, None),
        ("link", False, "scripts/run.py"),
        ("scripts/run.py", True, None),
    ]
    base = "/skills/demo/versions/1/files"
    assert api.http.get(f"{base}/link").text == api.http.get(f"{base}/scripts/run.py").text == SCRIPT["scripts/run.py"]
    assert api.http.get(f'{base}/报告 "final" 100%25.txt').text == "text"
    assert api.http.get(f"{base}/scripts").json()["error"]["code"] == "skill_file_not_found"


def test_a_diff_names_each_change_with_a_patch_for_text(api):
    upload(api, files={"kept": "k", "edited": "a\nb\n", "gone": "x\n"})
    upload(api, files={"kept": "k", "edited": "a\nc", "image": b"\0\1"}, upsert=True)
    diff = api.get("/skills/demo/diff")
    assert diff == api.get("/skills/demo/diff", **{"from": "default", "to": 2})
    assert [(change["path"], change["status"], change["patch"]) for change in diff["files"]] == [
        (
            "edited",
            "modified",
            "--- a/edited\n+++ b/edited\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n\\ No newline at end of file\n",
        ),
        ("gone", "removed", "--- a/gone\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-x\n"),
        ("image", "added", None),
    ]


def test_a_damaged_file_is_never_served_and_a_new_upload_mends_it(api):
    upload(api, files={"a": "whole"})
    name = api.get("/skills/demo/versions/1/files")["data"][1]["digest"].removeprefix("sha256:")
    next((api.server.data_dir / "blobs" / api.project).rglob(name)).write_text("wholf")
    for path in ("/skills/demo/content", "/skills/demo/versions/1/files/a"):
        reply = api.http.get(path)
        assert (reply.status_code, reply.json()["error"]["code"]) == (500, "blob_damaged")
    assert upload(api, files={"a": "whole"}, upsert=True)["unchanged"]
    assert unzipped(api.http.get("/skills/demo/content").content)["demo/a"] == b"whole"


@pytest.mark.parametrize(
    ("version", "status"), [("2", 404), ("0", 404), ("newest", 400), ("New!", 400), ("9" * 30, 400), ("-1", 400)]
)
def test_an_unknown_version_is_a_clear_error(api, version, status):
    upload(api)
    assert api.http.get(f"/skills/demo/versions/{version}").status_code == status
    assert api.http.post("/skills/demo", json={"default_version": version}).status_code == status


def test_another_project_sees_neither_id_nor_name(api, server):
    skill, stranger = upload(api)["id"], server.project()
    assert {stranger.http.get(f"/skills/{key}/content").status_code for key in (skill, "demo")} == {404}
    assert upload(stranger)["warnings"] == []


def test_a_run_key_reads_skills_and_cannot_publish(api, server):
    upload(api)
    runner = server.project(api.project, scopes=["run"])
    assert runner.get("/skills/demo")["name"] == "demo"
    assert runner.http.delete("/skills/demo").status_code == 403

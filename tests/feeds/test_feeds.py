import hashlib
import io
import zipfile
from urllib.parse import urljoin

import httpx

from tests.rigs.packages import Symlink, manifest, skill_files, skill_zip, under, unzipped, zipped
from tests.rigs.responses import files_holding, refusal

INDEX = "/.well-known/agent-skills/index.json"


def publish(api, package, **fields):
    return api.post("/skills", files={"files": ("skill.zip", package)}, data=fields)


def fetch(url, method="GET"):
    return httpx.request(method, url, timeout=60, verify=False)


def served(feed):
    """Each skill's entry and reply, checked against its digest as the specification tells clients to."""
    found = {}
    for entry in fetch(feed["url"] + INDEX).json()["skills"]:
        reply = fetch(urljoin(feed["url"] + INDEX, entry["url"]))
        assert entry["digest"] == f"sha256:{hashlib.sha256(reply.content).hexdigest()}"
        found[entry["name"]] = entry, reply
    return found


def test_a_feed_serves_the_default_versions_as_the_specification_says(api):
    feed = api.post("/feeds")
    assert fetch(feed["url"] + INDEX).json() == {
        "$schema": "https://schemas.agentskills.io/discovery/0.2.0/schema.json",
        "skills": [],
        "warnings": [],
    }
    publish(api, skill_zip("notes"))
    tool = publish(api, zipped(skill_files("tool", {"run.sh": "echo 1"}), executable=["tool/run.sh"]))
    skills = served(feed)

    entry, reply = skills["notes"]
    assert (entry["type"], entry["description"]) == ("skill-md", "Shows how skills work.")
    assert (reply.text, reply.headers["content-type"].partition(";")[0]) == (manifest("notes"), "text/markdown")
    entry, reply = skills["tool"]
    assert (entry["type"], reply.headers["content-type"]) == ("archive", "application/zip")
    assert unzipped(reply.content) == {"SKILL.md": manifest("tool").encode(), "run.sh": b"echo 1"}
    assert zipfile.ZipFile(io.BytesIO(reply.content)).getinfo("run.sh").external_attr >> 16 == 0o100755
    # If a release changed this, every client would take all of its skills for updated.
    assert entry["digest"] == "sha256:3d1b110eacfb261ab630327429789b0813e834afe5f8305c103118451e00bfc2"
    assert fetch(reply.url, "HEAD").headers["content-length"] == str(len(reply.content))
    assert fetch(feed["url"] + INDEX, "HEAD").headers["content-type"] == "application/json"

    api.post(f"/skills/{tool['id']}/versions", files={"files": ("skill.zip", skill_zip("tool", {"run.sh": "echo 2"}))})
    assert served(feed)["tool"][0] == entry
    api.post(f"/skills/{tool['id']}", {"default_version": "2"})
    assert unzipped(served(feed)["tool"][1].content)["run.sh"] == b"echo 2"
    api.delete(f"/skills/{tool['id']}")
    assert list(served(feed)) == ["notes"] and fetch(reply.url).status_code == 404


def test_a_feed_with_a_label_follows_that_label(api):
    feed = api.post("/feeds", {"label": "stable"})
    assert [one["code"] for one in feed["warnings"]] == ["label_not_found"]
    assert fetch(feed["url"] + INDEX).json()["warnings"] == feed["warnings"]
    publish(api, skill_zip("unlabelled"))
    path = f"/skills/{publish(api, skill_zip('notes', body='One.'))['id']}"
    api.post(f"{path}/versions", files={"files": ("skill.zip", skill_zip("notes", body="Two."))})
    assert served(feed) == {}
    for version, body in (("2", "Two."), ("1", "One.")):
        api.http.put(f"{path}/labels/stable", json={"version": version}).raise_for_status()
        assert {name: reply.text for name, (_, reply) in served(feed).items()} == {
            "notes": manifest("notes", body=body)
        }
    assert api.post("/feeds", {"label": "stable"})["warnings"] == []
    api.delete(f"{path}/labels/stable")
    assert served(feed) == {}
    assert refusal(api, "/feeds", label="Not a label")["code"] == "invalid_label"


def test_an_unusual_skill_is_served_in_a_form_that_clients_take_or_is_named_in_a_warning(api):
    files = {
        "skill.md": manifest("Odd One", "🙂" * 600),
        "lib/a.py": "a",
        "b.py": Symlink("lib/a.py"),
        "c": Symlink("lib"),
    }
    publish(api, zipped(under("odd", files)))
    namesake = publish(api, skill_zip("odd-one"))
    publish(api, skill_zip("copies", {"big": bytes(1 << 20)} | {f"link{n}": Symlink("big") for n in range(201)}))
    feed = api.post("/feeds", {})

    ((entry, reply),) = served(feed).values()
    assert (entry["name"], entry["description"]) == ("odd-one", "🙂" * 512)
    assert list(unzipped(reply.content)) == ["lib/a.py", "SKILL.md", "b.py", "c/a.py"]
    taken, large = fetch(feed["url"] + INDEX).json()["warnings"]
    assert namesake["id"] in taken["message"] and large["message"].startswith("copies is left out")


def test_a_token_opens_one_feed_until_it_is_revoked_and_is_recorded_nowhere(api, server):
    publish(api, skill_zip("ours"))
    publish(server.project(), skill_zip("theirs"))
    feed, other = api.post("/feeds", {}), api.post("/feeds", {})
    token, download = feed["url"].rpartition("/")[2], served(feed)["ours"][1].url
    assert fetch(str(download).replace("ours", "theirs")).status_code == 404
    assert api.http.get("/skills", headers={"authorization": f"Bearer {token}"}).status_code == 401
    assert fetch(f"{api.url}/feeds/{feed['id']}{INDEX}").status_code == 404
    assert INDEX in fetch(feed["url"]).json()["error"]["message"]
    stored = {name: feed[name] for name in feed.keys() - {"url", "warnings"}}
    assert api.get("/feeds")["data"][1] == api.get(f"/feeds/{feed['id']}") == stored
    assert not files_holding(server, token) and token not in fetch(f"{api.url}/metrics").text

    api.delete(f"/feeds/{feed['id']}")
    assert fetch(feed["url"] + INDEX).json()["error"]["code"] == "feed_not_found"
    assert fetch(download).status_code == 404
    assert list(served(other)) == ["ours"] and [one["id"] for one in api.get("/feeds")["data"]] == [other["id"]]
    assert "lable" in refusal(api, "/feeds", lable="stable")["message"]

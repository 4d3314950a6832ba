import pytest
from playwright.sync_api import expect

from tests.console.test_browser import MARKUP, PICTURE, assert_shown_as_text, follow, press
from tests.rigs.model_server import call, shell
from tests.rigs.packages import Symlink, skill_zip

pytestmark = pytest.mark.services


def upload(api, body, files=None, name="demo", path="/skills?upsert=true", **fields):
    return api.post(path, files={"files": skill_zip(name, files, body=body)}, data=fields)


def test_uploading_again_after_a_rollback_says_that_the_default_has_changed(tab, api):
    upload(api, "one"), upload(api, "two", default="true")
    tab.goto("/console/skills/demo/versions")
    press(tab, "Roll back")
    expect(tab.get_by_role("button", name="Promote")).to_be_visible()
    archive = {"name": "demo.zip", "mimeType": "application/zip", "buffer": skill_zip(body="two")}
    for told in ("Version 2 already has these files. It is now the default.", "Nothing has changed since version 2."):
        tab.goto("/console/skills")
        tab.get_by_label("Make it the default").check()
        tab.get_by_label("Choose files").set_input_files(archive)
        expect(tab.get_by_role("status")).to_have_text(told)
        assert api.get("/skills/demo")["default_version"] == "2"


def test_a_version_is_labelled_run_unlabelled_and_deleted(tab, api, model_server):
    upload(api, "one"), upload(api, "two", source="https://example.com/a", revision="abc123", note=MARKUP)
    tab.on("dialog", lambda dialog: dialog.accept())
    tab.goto("/console/skills/demo/versions")
    tab.get_by_label("Label", exact=True).fill("prod")
    press(tab, "Set label")
    expect(tab.get_by_role("row", name="Version 2").locator(".badge")).to_have_text("prod")

    follow(tab, "Version 2")
    expect(tab.locator("aside")).to_contain_text("https://example.com/aRevisionabc123")
    assert_shown_as_text(tab)
    press(tab, "Delete version 2")
    expect(tab.get_by_role("alert")).to_contain_text("is labelled prod")
    assert "400" in tab.problems.pop()

    script = model_server.script(call("read_skill", {"name": "demo"}), shell("/skills/demo/absent"), "Done.")
    follow(tab, "Run with it")
    tab.get_by_label("Task").fill("Go.")
    tab.get_by_label("Model").fill(script.name)
    press(tab, "Start the run")
    expect(tab.locator(".state")).to_have_text("completed")
    tab.goto("/console/skills/demo/usage")
    counts = ["1 run, 1 opened it (100%)", "0 runs", "1 command, 1 failed (100%)", "0 commands"]
    expect(tab.locator(".bars small")).to_have_text(counts)
    assert [bar.bounding_box()["width"] > 100 for bar in tab.locator(".bars .part").all()] == [True, False] * 2

    follow(tab, "Its sessions")
    expect(tab.locator(".notice")).to_contain_text("used the skill demo.")
    tab.go_back()

    follow(tab, "Versions")
    press(tab, "Remove")
    expect(tab.get_by_role("button", name="Remove")).to_have_count(0)
    follow(tab, "History")
    assert_shown_as_text(tab)
    tab.goto("/console/skills/demo?version=2")
    press(tab, "Delete version 2")
    expect(tab.locator(".versions td:first-child")).to_have_text(["Version 1 default"])
    follow(tab, "History")
    expect(tab.locator(".rows strong").first).to_have_text("Deleted version 2")
    assert all(entry["created_by"] for entry in api.get("/skills/demo/history")["data"])


def test_promoting_a_renamed_version_shows_whose_name_it_took(tab, api):
    upload(api, "one", name="older"), upload(api, "one")
    upload(api, "two", path="/skills/older/versions")
    tab.goto("/console/skills/older/versions")
    press(tab, "Promote")
    expect(tab.locator(".notice.warning")).to_contain_text("has taken the name demo from a newer one")


def test_anchors_images_and_links_to_folders_lead_somewhere(tab, api):
    filler = "Text.\n\n" * 60
    body = (
        f"[Jump](#step-2-fill-in) [Docs](docs/) [Linked](more) ![Logo](docs/logo.svg)\n\n{filler}## Step 2: Fill in\n"
    )
    guide = "[Back](../SKILL.md#step-2-fill-in) [Top](..) [Outside](../../x)"
    upload(api, body, {"docs/logo.svg": PICTURE, "docs/guide.md": guide, "more": Symlink("docs")})
    tab.goto("/console/skills/demo")
    expect(tab.get_by_alt_text("Logo")).to_have_js_property("naturalWidth", 70)
    heading = tab.get_by_role("heading", name="Step 2")
    expect(heading).not_to_be_in_viewport()
    follow(tab, "Jump")
    expect(heading).to_be_in_viewport()
    for link in ("Docs", "Linked", "more → docs"):
        follow(tab, link)
        expect(tab.locator(".rows a")).to_have_text(["docs/guide.md", "docs/logo.svg"])
        follow(tab, "docs/guide.md")
        expect(tab.locator(".prose a[href]")).to_have_text(["Back", "Top"])
        follow(tab, "Back")
        expect(heading).to_be_in_viewport()


def test_utf16_files_are_compared_as_text(tab, api):
    for city in ("Köln", "Zürich"):
        upload(api, "one", {"cities.txt": f"Bonn\n{city}\n".encode("utf-16")})
    tab.goto("/console/skills/demo/diff")
    expect(tab.locator(".patch :is(.removed, .added)")).to_have_text(["-Köln", "+Zürich"])

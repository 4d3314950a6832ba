import base64
import io

import openpyxl
import pytest
from playwright.sync_api import expect

from skillyard import examples
from tests.rigs.containers import Box
from tests.rigs.model_server import Gate, say, shell, stall
from tests.rigs.packages import manifest, skill_files, skill_zip, write_files
from tests.rigs.story import tell_story

pytestmark = pytest.mark.services

MARKUP = "<img src=x onerror=window.broken=1><script>window.broken=1</script>"
PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" width="70" height="30"><script>parent.broken=1</script></svg>'
REPORT = "/skills/sales-report/scripts/report.py sales.csv --out report.xlsx"


def press(tab, name):
    button = tab.get_by_role("button", name=name, exact=True)
    button.wait_for()
    tab.wait_for_load_state()  # A page shows its buttons before its script has arrived.
    button.click()


def follow(tab, name):
    tab.get_by_role("link", name=name).first.click()


def download(tab, name):
    with tab.expect_download() as started:
        follow(tab, name)
    return started.value.path()


def assert_shown_as_text(tab):
    expect(tab.locator("main")).to_contain_text(MARKUP)
    assert tab.locator("main img, main script").count() == 0
    assert tab.evaluate("window.broken") is None


def assert_fits(tab):
    """Neither the page, nor its tabs, nor a list scrolls sideways."""
    wider = "parts => parts.filter(part => part.scrollWidth > part.clientWidth).map(part => part.className)"
    assert tab.locator("html, .tabs, .card").evaluate_all(wider) == [], tab.url


def test_upload_run_watch_download_export_erase_and_import(tab, api, model_server):
    tab.get_by_label("Choose a folder").set_input_files(examples.SKILLS / "sales-report")
    expect(tab.get_by_role("status")).to_have_text("Stored as version 1.")
    expect(tab.get_by_role("heading", name="Sales report")).to_be_visible()

    first, second = Gate(), Gate()
    script = model_server.script(stall(first) + shell(REPORT), stall(second) + say("It is **ready**."), "Welcome back.")
    follow(tab, "Run with it")
    tab.get_by_label("Task").fill("Make the report.")
    tab.get_by_label("Model").fill(script.name)
    tab.get_by_label("Files", exact=True).set_input_files(examples.SALES)
    press(tab, "Start the run")
    expect(tab.get_by_text("Working…")).to_be_visible()
    first.open()
    expect(tab.locator(".entry.result")).to_contain_text("report.xlsx")
    expect(tab.locator(".state")).to_have_text("in progress")
    second.open()
    expect(tab.locator(".state")).to_have_text("completed")
    expect(tab.locator(".entry.assistant .prose strong")).to_have_text("ready")
    session = tab.url

    follow(tab, "Step 1")
    expect(tab.locator("main")).to_contain_text("/skills/sales-report")
    expect(tab.locator("main")).not_to_contain_text("report.xlsx")
    tab.goto(session)
    follow(tab, "report.xlsx")
    expect(tab.locator("table").first).to_contain_text("Monitor arm")
    assert openpyxl.load_workbook(io.BytesIO(download(tab, "Download").read_bytes())).sheetnames

    tab.goto(session)
    tab.get_by_text("Export", exact=True).click()
    archive = download(tab, "Archive")
    follow(tab, "Erase…")
    tab.get_by_label("Also erase the uploaded files").check()
    press(tab, "Erase for good")
    expect(tab.get_by_role("heading", level=1)).to_have_text("The session is erased")
    assert [api.get(path)["data"] for path in ("/sessions", "/containers", "/files")] == [[], [], []]

    follow(tab, "Sessions")
    tab.get_by_label("Choose a file").set_input_files(archive)
    tab.get_by_label("Continue").fill("Still there?")
    press(tab, "Send")
    expect(tab.locator(".timeline")).to_contain_text("Welcome back.")
    assert "Make the report." in script.requests[-1].text


def test_a_skill_and_a_commands_output_full_of_html_show_as_text(tab, api, model_server):
    body = (
        f"{MARKUP}\n\n[click](javascript:window.broken=1) ![pixel](http://127.0.0.1:1/x.png)\n\n| a |\n|--:|\n| b |\n"
    )
    files = {"SKILL.md": manifest(f"'{MARKUP}'", f"'{MARKUP}'", body=body), "page.html": MARKUP}
    skill = api.post("/skills", files=[("files", file) for file in files.items()])["id"]
    for view in ("", f"/{skill}", f"/{skill}?file=page.html", f"/{skill}/diff"):
        tab.goto(f"/console/skills{view}")
        assert_shown_as_text(tab)
        assert tab.locator("a[href^=javascript]").count() == 0

    follow(tab, "New run")
    assert_shown_as_text(tab)
    tab.get_by_label("Task").fill(MARKUP)
    tab.get_by_label("Model").fill(model_server.script(shell(f"echo '{MARKUP}' | tee '<b>.html'"), MARKUP).name)
    press(tab, "Start the run")
    expect(tab.locator(".state")).to_have_text("completed")
    expect(tab.locator(".entry.result pre")).to_have_text(MARKUP)
    assert_shown_as_text(tab)
    follow(tab, "<b>.html")
    assert_shown_as_text(tab)


def test_a_dropped_zip_becomes_a_version_to_compare_and_promote(tab, api):
    api.post("/skills", files={"files": skill_zip(body="Old.\n")})
    archive = base64.b64encode(skill_zip(body="New.\n", extra="metadata: [odd]\n")).decode()
    dropped = tab.evaluate_handle(
        """(archive) => {
            const dropped = new DataTransfer();
            dropped.items.add(new File([Uint8Array.from(atob(archive), (c) => c.charCodeAt(0))], "demo.zip"));
            return dropped;
        }""",
        archive,
    )
    large = skill_zip(files={"zeros": bytes(26 << 20)})
    tab.get_by_label("Choose files").set_input_files({"name": "a.zip", "mimeType": "application/zip", "buffer": large})
    expect(tab.get_by_role("alert")).to_contain_text("the limit of 25 MiB a file")
    tab.problems.pop()
    tab.locator(".drop").dispatch_event("drop", {"dataTransfer": dropped})
    expect(tab.locator(".notice.warning")).to_contain_text("flat map")
    follow(tab, "Compare")
    expect(tab.locator(".patch .removed")).to_have_text("-Old.")
    follow(tab, "Versions")
    press(tab, "Promote")
    expect(tab.get_by_role("button", name="Roll back")).to_be_visible()
    assert api.get("/skills/demo")["default_version"] == "2"


def test_a_folder_dragged_from_the_desktop_keeps_its_paths(tab, api, tmp_path):
    write_files(tmp_path, skill_files(files={"scripts/deep/a.py": "", ".git/config": ""}))
    browser = tab.context.new_cdp_session(tab)
    dragged = {"items": [], "files": [str(tmp_path / "demo")], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": step, "x": 400, "y": 400, "data": dragged})
    expect(tab.get_by_role("status")).to_have_text("Stored as version 1.")
    assert [file["path"] for file in api.get("/skills/demo/versions/1/files")["data"]] == [
        "SKILL.md",
        "scripts/deep/a.py",
    ]


def test_a_folder_that_is_chosen_before_the_script_arrives_is_uploaded(tab):
    def choose_first(route):
        tab.get_by_label("Choose a folder").set_input_files(examples.SKILLS / "sales-report")
        route.continue_()

    tab.route("**/console.js", choose_first, times=1)
    tab.reload(wait_until="commit")
    expect(tab.get_by_role("status")).to_have_text("Stored as version 1.")


def test_a_container_is_driven_by_keyboard_and_a_refusal_keeps_what_was_typed(tab, api):
    box = Box.create(api)
    tab.goto(f"/console/containers/{box.id}/shell")
    tab.get_by_label("Command").fill(f"echo '{PICTURE}' > a.svg\necho '{MARKUP}'; exit 3")
    tab.keyboard.press("Control+Enter")
    expect(tab.locator("main output .badge:visible")).to_have_text("exit code 3")
    assert_shown_as_text(tab)
    follow(tab, "a.svg")
    expect(tab.get_by_alt_text("Preview of a.svg")).to_have_js_property("naturalWidth", 70)
    assert tab.evaluate("window.broken") is None

    tab.goto(f"/console/containers/{box.id}/tables")
    tab.get_by_label("Choose files").set_input_files(examples.SALES)
    press(tab, "Import")
    tab.get_by_label("Query").fill("select nonsense from sales")
    tab.keyboard.press("Control+Enter")
    expect(tab.get_by_role("alert")).to_contain_text("nonsense")
    expect(tab.get_by_label("Query")).to_have_value("select nonsense from sales")
    assert "400" in tab.problems.pop()
    tab.get_by_label("Query").fill(f"select count(distinct region) > 1, '{MARKUP}' from sales")
    press(tab, "Run query")
    expect(tab.locator(".grid td")).to_have_text(["1", MARKUP])

    follow(tab, "Snapshots")
    press(tab, "Take a snapshot")
    press(tab, "Fork")
    expect(tab.get_by_role("heading", level=1)).to_have_text("Fork of box")
    expect(tab.get_by_role("link", name="a.svg")).to_be_visible()


def test_no_page_is_wider_than_a_phone_and_a_wrong_address_leads_back(tab, api, model_server):
    story = tell_story(api, model_server)
    tab.set_viewport_size({"width": 360, "height": 700})
    skill, container, session = (
        f"skills/{story.skill['id']}",
        f"containers/{story.container_id}",
        f"sessions/{story.id}",
    )
    pages = ["skills", skill, f"{skill}/versions", f"{skill}/diff", "run", "containers", container, "sessions", session]
    for path in [*pages, f"{container}/tables", f"{container}/shell", f"{session}/steps/2", f"{session}/erase"]:
        assert tab.goto(f"/console/{path}").ok
        assert_fits(tab)

    assert tab.goto(f"/console/{container}/nowhere").status == 404
    assert "404" in tab.problems.pop()
    follow(tab, "Back to the console")
    follow(tab, "Containers")
    expect(tab.locator(".rows li")).to_contain_text("Add up the sales.")

import io

import openpyxl
import pytest
from playwright.sync_api import expect

from skillyard import Client
from tests.console.test_browser import MARKUP, assert_shown_as_text, follow, press
from tests.images.test_commands import wheel
from tests.rigs.containers import Box, processes_named, until
from tests.rigs.indexes import package_name
from tests.rigs.packages import skill_zip
from tests.rigs.service import eventually, skillyard

pytestmark = pytest.mark.services


def choose(tab, files):
    chosen = [{"name": name, "mimeType": "text/plain", "buffer": content} for name, content in files.items()]
    tab.get_by_label("Choose files").set_input_files(chosen)


def open_tab(tab, name):
    tab.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()


def run(tab, command):
    tab.get_by_label("Command").fill(command)
    press(tab, "Run command")
    return tab.locator("#shell article").first


def shown_box(tab, api):
    return Box(api, tab.locator(".lead code").inner_text())


def setup_of(box):
    container, loaded = box.api.get(box.path), box.api.get(f"{box.path}/skills")
    kept = {name: container[name] for name in ("memory_limit", "image", "packages", "network_policy")}
    return kept | {"skills": loaded["skills"], "library": loaded.get("library")}


class TestOnAServerThatBuilds:
    @pytest.fixture
    def api(self, builder):
        return builder

    def test_a_container_is_set_up_runs_a_skill_is_forked_and_has_its_skills_changed(self, tab, api, index):
        index.add(package := package_name(), "1.0")
        for word in ("one", "two"):
            api.post("/skills?upsert=true", files={"files": skill_zip(files={"say.sh": f"echo {word}"})})
        api.post("/skills", files={"files": skill_zip("other")})
        tab.set_viewport_size({"width": 390, "height": 700})
        tab.goto("/console/containers")
        follow(tab, "New container")
        tab.get_by_label("Name", exact=True).fill("bench")
        tab.get_by_label("Memory").select_option("4 GiB")
        tab.get_by_label("Python packages").fill(package)
        tab.get_by_label("Domains").fill("example.test")
        tab.get_by_role("checkbox", name="demo").first.check()
        tab.get_by_label("Version of demo").fill("9")
        tab.get_by_label("Library").select_option("All skills")
        press(tab, "Create")
        expect(tab.get_by_role("alert")).to_contain_text("9")
        assert "404" in tab.problems.pop()
        tab.get_by_label("Version of demo").fill("2")
        press(tab, "Create")
        expect(tab.locator("aside")).to_contain_text("example.test")
        source = shown_box(tab, api)
        open_tab(tab, "Shell")
        ran = run(tab, f"sh /skills/demo/say.sh | tee said; python -c 'import {package}; {package}.main()'")
        expect(ran).to_contain_text("exit code 0")
        expect(ran.locator("pre").last).to_have_text("two\n1.0")

        open_tab(tab, "Snapshots")
        press(tab, "Take a snapshot")
        for name in ("Fork", "Fork from here"):
            place = tab.get_by_role("button", name=name, exact=True).bounding_box()
            assert place["x"] + place["width"] <= 390
        press(tab, "Fork from here")
        expect(tab.get_by_role("heading", level=1)).to_have_text("Fork of bench")
        fork = shown_box(tab, api)
        with Client(base_url=api.url, api_key=api.key) as client:
            assert setup_of(fork) == setup_of(Box(api, client.containers.get(source.id).fork().id))
        assert (setup_of(fork)["memory_limit"], fork.run("cat said; sh /skills/demo/say.sh")) == ("4g", "two\ntwo\n")

        api.http.delete("/skills/demo")
        press(tab, "Fork")
        expect(tab.get_by_role("heading", level=1)).to_have_text("Fork of Fork of bench")
        tab.goto(f"/console{fork.path}/skills")
        expect(tab.locator("aside")).to_contain_text("deleted from the registry")
        expect(tab.locator("aside a")).to_have_count(0)
        tab.get_by_role("checkbox", name="other").check()
        tab.get_by_label("Library").select_option("None")
        press(tab, "Load skills")
        expect(tab.locator("aside a")).to_have_text("other")
        assert (fork.run("sh /skills/demo/say.sh"), setup_of(fork)["library"]) == ("two\n", None)


def test_an_upload_asks_before_it_overwrites_and_files_are_found_sorted_and_deleted(tab, api, box):
    box.run("mkdir out; echo precious > result.txt")
    sent = {"a.txt": b"a", "result.txt": b"new", "out": b"clash", "z.txt": b"the longest of them"}
    tab.goto(f"/console{box.path}")
    choose(tab, sent)
    expect(tab.get_by_role("alert").locator("li")).to_have_text(["result.txt"])
    assert list(box.files()) == ["result.txt"]
    press(tab, "Upload only the new files")
    expect(tab.get_by_role("status")).to_contain_text("2 of 4 files arrived")
    expect(tab.get_by_role("status").locator("li")).to_contain_text(["is a folder", "added", "skipped", "added"])
    names = tab.locator("#files li a")
    expect(names).to_have_text(["z.txt", "a.txt", "result.txt"])
    assert box.run("cat result.txt") == "precious\n"
    choose(tab, {"result.txt": b"new"})
    press(tab, "Overwrite")
    expect(tab.get_by_role("status")).to_contain_text("overwrote")
    assert box.run("cat result.txt") == "new"

    tab.get_by_label("Order").select_option("Largest first")
    press(tab, "Show")
    expect(names).to_have_text(["z.txt", "result.txt", "a.txt"])
    tab.get_by_label("Search by name").fill("RES txt")
    press(tab, "Show")
    expect(names).to_have_text(["result.txt"])
    tab.on("dialog", lambda dialog: dialog.accept())
    tab.locator("#files").get_by_role("button", name="Delete").click()
    expect(tab.locator("#files")).to_contain_text("No file matches")
    assert sorted(box.files()) == ["a.txt", "z.txt"]


def test_a_deleted_container_points_to_its_uploads_which_can_be_deleted_too(tab, api):
    upload = api.post("/files", data={"purpose": "user_data"}, files={"file": ("pay.csv", b"a,b\n1,2\n")})
    box = Box.create(api, file_ids=[upload["id"]])
    tab.on("dialog", lambda dialog: dialog.accept())
    tab.goto(f"/console{box.path}/network")
    press(tab, "Delete container")
    tab.get_by_role("status").get_by_role("link", name="uploads").click()
    expect(tab.get_by_role("link", name="pay.csv")).to_be_visible()
    press(tab, "Delete")
    expect(tab.get_by_role("heading", name="No uploads")).to_be_visible()
    assert api.http.get(f"/artifacts/{upload['digest']}").status_code == 404


def test_an_import_is_previewed_mended_by_its_options_and_replaces_a_table(tab, api, box):
    api.post(f"{box.path}/tables", files={"file": ("t.csv", "old\n1\n")})
    content = b"day,n,zip,price\n03/04/2026,5,10115,$1\n05/06/2026,pending,20095,$2\n"
    tab.goto(f"/console{box.path}/tables")
    choose(tab, {"t.csv": content})
    expect(tab.locator(".drop details.warning code", has_text="date_order")).to_be_visible()
    expect(tab.locator(".drop")).to_contain_text("The container already has t.")
    tab.get_by_text("More options").click()
    tab.get_by_label("date_order").select_option("dmy")
    tab.get_by_label("null_values").fill("pending")
    tab.get_by_label("Column types").fill("zip: text")
    tab.get_by_label("header_row", exact=False).first.fill("1")
    press(tab, "Preview again")
    expect(tab.locator(".sample th small")).to_have_text(["date", "integer", "text", "integer · $"])
    expect(tab.locator(".sample tr").last.locator("td")).to_have_text(["2026-06-05", "null", "20095", "2"])
    press(tab, "Import")
    expect(tab.get_by_role("alert")).to_contain_text("exists")
    assert box.run("sqlite3 workspace.db 'select * from t'") == "1\n"
    tab.get_by_label("If it exists").select_option("Replace it")
    press(tab, "Import")
    expect(tab.get_by_role("status")).to_contain_text("Imported t.")
    expect(tab.locator(".drop details.warning")).to_contain_text("price")
    expect(tab.locator("#tables .columns code")).to_have_text(["day", "n", "zip", "price"])
    assert box.run("sqlite3 workspace.db 'select day, typeof(zip) from t where n = 5'") == "2026-04-03|text\n"

    tab.goto(f"/console{box.path}/files/{box.put('own.csv', content)['id']}")
    follow(tab, "Import as a table")
    press(tab, "Preview")
    press(tab, "Import")
    expect(tab.locator("#tables summary").first).to_contain_text("2 cautions")
    tab.on("dialog", lambda dialog: dialog.accept())
    tab.get_by_role("button", name="Drop").first.click()
    expect(tab.locator("#tables summary code")).to_have_text(["t"])


def test_a_workbooks_preview_has_every_sheet_and_the_cells_where_they_are(tab, box):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active["C150"], book.active["D150"], book.active["C152"], book.active["E153"] = "a", "#DIV/0!", 7, "=1+1"
    for number in range(2, 16):
        book.create_sheet(f"Month {number}").append([number])
    book["Month 2"].sheet_state = "hidden"
    book.save(saved)
    tab.goto(f"/console{box.path}/files/{box.put('a.xlsx', saved.getvalue())['id']}")
    expect(tab.locator("h2.sheet").last).to_have_text("Month 15")
    expect(tab.locator(".notice.warning")).to_contain_text("'Month 2' (hidden)")
    rows = [row.locator("th, td").all_inner_texts() for row in tab.locator("table").first.locator("tr").all()]
    assert rows == [
        ["", "C", "D", "E"],
        ["150", "a", "error", ""],
        ["152", "7", "", ""],
        ["153", "", "", "formula with no saved result"],
    ]


def test_a_commands_output_is_live_and_it_can_be_stopped(tab, box):
    tab.goto(f"/console{box.path}/shell")
    ran = run(tab, f"echo '{MARKUP}'; {until('go')}; echo second | tee kept; exec -a {box.id} sleep 600")
    expect(ran.locator("[data-live]")).to_have_text(MARKUP)
    assert_shown_as_text(tab)
    box.run("touch go")
    expect(ran.locator("[data-live]")).to_contain_text("second")
    eventually(lambda: processes_named(box.id))
    press(tab, "Stop")
    expect(ran.get_by_text("stopped")).to_be_visible()
    eventually(lambda: not processes_named(box.id))
    expect(run(tab, "cat kept; exit 3").get_by_text("exit code 3")).to_be_visible()

    started = next(event for event in box.events() if event["type"] == "exec.started")
    limit = f"{started['body']['timeout_ms'] // 1000:,} s"
    expect(tab.locator("aside")).to_contain_text(limit)
    expect(tab.locator("#shell")).to_contain_text(f"up to {limit}")


class TestOnAServerWhereContainersDoNotLast:
    @pytest.fixture
    def api(self, start_server, model_server):
        settings = {"max_running_containers": 1, "unstored_container_seconds": 3}
        return start_server(**model_server.settings, **settings).project()

    def test_the_list_is_in_order_and_each_status_is_true(self, tab, api, model_server):
        model, shell = model_server.script("Done.").name, {"type": "shell", "environment": {"type": "container_auto"}}
        api.post("/responses", {"model": model, "input": "Go.", "tools": [shell], "store": False})
        (expired,) = api.get("/containers")["data"]
        eventually(lambda: Box(api, expired["id"]).status == "expired")
        older, _ = Box.create(api, "older"), Box.create(api, "newer")
        tab.goto(f"/console{older.path}/shell")
        expect(tab.locator(".state")).to_have_text("sleeping")
        expect(run(tab, "true")).to_contain_text("exit code 0")
        expect(tab.locator(".state")).to_have_text("running")

        tab.goto("/console/containers")
        shown = tab.locator(".rows time").evaluate_all("times => times.map(time => Date.parse(time.dateTime) / 1000)")
        assert shown == [container["created_at"] for container in api.get("/containers")["data"]]
        follow(tab, "A run’s container")
        expect(tab.get_by_role("heading", name="This container has expired")).to_be_visible()
        tab.on("dialog", lambda dialog: dialog.accept())
        expect(tab.get_by_role("button", name="Delete container")).to_be_visible()
        tab.go_back()
        press(tab, "Delete")
        expect(tab.locator(".rows a")).to_have_text(["newer", "older"])


class TestOnAServerWithNoModel:
    @pytest.fixture
    def api(self, start_server, tmp_path):
        wheel(tmp_path, "anvil", "1.0")
        offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
        skillyard("image", "add", "anvil", "--data-dir", tmp_path / "data", env=offline)
        return start_server(data_dir=tmp_path / "data", images={"tools": "default"}).project()

    def test_a_skill_is_run_by_hand_on_a_chosen_image(self, tab, api):
        api.post("/skills", files={"files": skill_zip(files={"say.sh": "anvil"})})
        tab.goto("/console/skills/demo")
        follow(tab, "Run with it")
        follow(tab, "Try it in a container")
        tab.get_by_label("Name", exact=True).fill("bench")
        tab.get_by_label("Image").select_option("tools")
        press(tab, "Create")
        expect(tab.locator("aside")).to_contain_text("/skills/demo")
        assert api.get(shown_box(tab, api).path)["image"] == "tools"
        open_tab(tab, "Shell")
        expect(run(tab, "sh /skills/demo/say.sh").locator("pre").last).to_have_text("anvil 1.0")

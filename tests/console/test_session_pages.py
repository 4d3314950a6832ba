import json
import re
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from tests.console.test_browser import PICTURE, assert_fits, download, follow, press
from tests.rigs.model_server import HOSTED_SHELL, Gate, call, say, shell, stall
from tests.rigs.packages import skill_zip
from tests.rigs.story import acting, export, publish, respond

pytestmark = pytest.mark.services


def start_run(tab, script, task):
    tab.get_by_label("Task").fill(task)
    tab.get_by_label("Model").fill(script.name)
    press(tab, "Start the run")


def send(tab, message):
    tab.get_by_label("Continue").fill(message)
    press(tab, "Send")


def answers(tab):
    return tab.locator(".entry.assistant .prose")


def test_a_run_with_a_labelled_version_survives_mistakes_and_an_expired_sign_in(tab, api, model_server):
    for word in ("one", "two"):
        skill = publish(api, word=word)
    api.http.put("/skills/stamper/labels/canary", json={"version": "2"}).raise_for_status()
    api.post("/skills", files={"files": skill_zip(extra="metadata: [odd]\n")})
    tab.goto("/console/skills/stamper/diff")
    tab.get_by_label("From version").fill("9")
    press(tab, "Compare")
    expect(tab.get_by_role("alert")).to_contain_text("has no version 9")
    expect(tab.get_by_label("From version")).to_have_value("9")

    tab.goto(f"/console/run?skill={skill['id']}&version=2")
    version = tab.get_by_label("Version of stamper")
    expect(version).to_have_value("2")
    expect(version.locator("option")).to_have_text(["default (v1)", "latest (v2)", "canary (v2)", "v2", "v1"])
    version.select_option("canary")
    tab.get_by_role("checkbox", name="demo").check()
    expect(tab.get_by_label("Version of demo")).to_have_value("default")
    script = model_server.script(
        shell("/skills/stamper/stamp.sh it > 'a b.txt'; touch c.txt gone.txt", f"echo '{PICTURE}' > d.svg"),
        shell("rm gone.txt"),
        "See [it](sandbox:/mnt/data/a%20b.txt), sandbox:/mnt/data/c.txt, [this](sandbox:/mnt/data/gone.txt) "
        "and ![a chart](sandbox:/mnt/data/d.svg)",
    )
    tab.get_by_label("Domains").fill("a.test " * 2000)
    start_run(tab, script, "Stamp it.")
    expect(tab.get_by_role("alert")).to_contain_text("Allowed domains: Expected at most")

    tab.get_by_label("Domains").clear()
    tab.context.clear_cookies()
    press(tab, "Start the run")
    press(tab, "Cancel")
    expect(tab.get_by_role("alert")).to_contain_text("Your sign-in has ended")
    press(tab, "Start the run")
    tab.get_by_label("API key").fill("wrong")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("dialog").get_by_role("alert")).to_be_visible()
    tab.get_by_label("API key").fill(api.key)
    tab.keyboard.press("Enter")
    expect(tab.locator(".state")).to_have_text("completed")
    assert [re.search(r"40\d", problem)[0] for problem in tab.problems] == ["404", "400", "401", "401", "401"]
    tab.problems.clear()

    expect(tab.locator(".entry.warning")).to_contain_text("flat map")
    expect(answers(tab).get_by_role("link")).to_have_text(["it", "sandbox:/mnt/data/c.txt"])
    expect(tab.get_by_alt_text("a chart")).to_have_js_property("naturalWidth", 70)
    expect(tab.locator("aside")).not_to_contain_text("gone.txt")
    answers(tab).get_by_role("link", name="it", exact=True).click()
    expect(tab.locator("pre")).to_have_text("two it")

    api.http.delete("/skills/demo").raise_for_status()
    api.http.delete(f"/containers/{api.get('/containers')['data'][0]['id']}").raise_for_status()
    tab.go_back()
    tab.reload()
    expect(tab.locator("aside .badge", has_text="deleted")).to_have_count(2)
    expect(tab.locator("aside a[href*='/skills/'], aside a[href*='/containers/']")).to_have_text(["stamper"])


def test_two_tabs_each_follow_their_own_branch(tab, api, model_server):
    slow = Gate()
    script = model_server.script("Hello.", stall(slow) + shell("cat a.txt"), "Quick.", "Slow.")
    first = respond(api, script, "Hi.", tools=[HOSTED_SHELL, {"type": "function", "name": "look_up"}])
    tab.goto(f"/console/sessions/{first['session_id']}")
    expect(tab.locator("form .notice")).to_contain_text("goes on without them")
    other = tab.context.new_page()
    other.goto(tab.url)

    tab.get_by_text("Files, network and tools").click()
    tab.get_by_label("Files", exact=True).set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"abc"})
    tab.get_by_label("Subagents").check()
    send(tab, "First tab.")
    assert slow.reached.wait(60)
    other.get_by_text("Files, network and tools").click()
    other.get_by_label("Web search").check()
    send(other, "Second tab.")
    expect(other.get_by_role("alert")).to_contain_text("Web search is not set up")
    other.get_by_label("Web search").uncheck()
    other.get_by_label("Domains").fill("a.test")
    press(other, "Send")
    expect(answers(other)).to_have_text(["Hello.", "Quick."])
    expect(other.get_by_label("Domains")).to_have_value("a.test")

    slow.open()
    expect(tab.get_by_label("Subagents")).to_be_checked()
    expect(answers(tab)).to_have_text(["Hello.", "Slow."])
    expect(tab.locator(".entry.result pre")).to_have_text("abc")
    expect(tab.locator("form .notice")).to_have_count(0)
    assert "spawn_agent" in script.requests[1].tools
    expect(tab.get_by_label("Branches").get_by_role("link")).to_have_text(["Second tab.", "First tab."])
    follow(tab, "Second tab.")
    expect(answers(tab)).to_have_text(["Hello.", "Quick."])


def test_a_long_run_ends_at_its_answer_and_shows_what_was_dropped(tab, api, model_server):
    calls = shell("printf 'x%.0s' $(seq 8000)")
    for _ in range(44):
        calls += shell("true")
    gate = Gate()
    script = acting(model_server, stall(gate) + calls, calls, calls, "The answer.", "More.", "Compacted.")
    follow(tab, "New run")
    start_run(tab, script, "Work.")
    expect(tab.get_by_text("Working…")).to_be_visible()
    gate.open()
    expect(tab.get_by_label("Continue")).to_be_in_viewport()
    expect(answers(tab)).to_be_in_viewport()
    tab.set_viewport_size({"width": 390, "height": 700})
    send(tab, "And?")
    expect(answers(tab)).to_have_text(["The answer.", "More."])
    expect(answers(tab).last).to_be_in_viewport()

    session = api.get(f"/sessions/{api.get('/sessions')['data'][0]['id']}")
    compacting = [{"type": "compaction", "compact_threshold": 1500}]
    respond(api, script, "Go on.", previous_response_id=session["last_response_id"], context_management=compacting)
    tab.goto(f"/console/sessions/{session['id']}")
    expect(tab.locator("pre.dropped", has_text="x" * 500).first).to_be_visible()
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_subagents_result_stands_under_its_own_command(tab, api, model_server):
    def meet(own, other):
        return shell(f"touch {own}; until [ -e {other} ]; do sleep 0.05; done; echo from {own}")

    def play(request):
        if child := re.search(r"You are the agent /root/(\w)\.", request.text):
            return "Met." if request.results else meet(child[1], "b" if child[1] == "a" else "a")
        if not request.results:
            return call("spawn_agent", spawned[0]) + call("spawn_agent", spawned[1])
        return say("Done.") if request.text.count("[From agent") >= 2 else call("wait_agent", {})

    spawned = [{"task_name": name, "message": "Meet."} for name in "ab"]
    follow(tab, "New run")
    tab.get_by_label("Subagents").check()
    start_run(tab, model_server.script(play), "Delegate.")
    expect(tab.locator(".state")).to_have_text("completed")
    for name in "ab":
        command = tab.locator(".entry.call", has_text=f"echo from {name}")
        expect(command.locator("+ .result pre")).to_have_text(f"from {name}")


def test_sessions_are_searched_and_an_erase_says_what_goes_and_keeps_its_receipt(tab, api, model_server, tmp_path):
    script = model_server.script(shell("echo 1 > a"), shell("echo 2 > a"), "Done.", "Done.")
    upload = api.post("/files", data={"purpose": "user_data"}, files={"file": ("notes.txt", b"notes")})
    first = respond(api, script, "Read the notes.", {"file_ids": [upload["id"]]})
    container = first["artifacts"][0]["container_id"]
    respond(api, script, "Borrow it.", {"type": "container_reference", "container_id": container})
    (archive := tmp_path / "a.tar").write_bytes(export(api, first["session_id"], history=False))
    api.post("/conversations", {})
    follow(tab, "Sessions")
    assert tab.locator(".rows .state", has_text="not started").bounding_box()["height"] < 30
    today = date.fromisoformat(tab.evaluate("new Date().toLocaleDateString('sv')"))
    tab.get_by_label("until").fill(str(today - timedelta(2)))
    press(tab, "Search")
    expect(tab.get_by_text("No session matches")).to_be_visible()
    tab.get_by_label("Started from").fill(str(today - timedelta(1)))
    tab.get_by_label("until").fill(str(today))
    tab.get_by_label("Status").select_option("completed")
    tab.get_by_label("Search sessions").fill("notes")
    press(tab, "Search")
    expect(tab.locator(".rows a")).to_have_text(["Read the notes."])

    follow(tab, "Read the notes.")
    follow(tab, "Erase…")
    expect(tab.locator(".notice.warning").get_by_role("link")).to_have_text(["Borrow it."])
    expect(tab.get_by_role("region", name="Will stay")).to_contain_text("notes.txt")
    tab.get_by_label("Also erase").check()
    expect(tab.get_by_role("region", name="Will be erased")).to_contain_text("notes.txt")
    expect(tab.get_by_role("region", name="Will stay")).not_to_contain_text("notes.txt")
    tab.get_by_role("button", name="Erase for good").dblclick()
    expect(tab.get_by_role("heading", level=1)).to_have_text("The session is erased")
    tab.reload()
    expect(tab.get_by_role("region", name="Erased")).to_contain_text("notes.txt")
    receipt = json.loads(download(tab, "Download the receipt").read_text())
    assert upload["id"] in [copy["id"] for copy in receipt["erased"]]

    follow(tab, "Sessions")
    tab.get_by_label("Choose a file").set_input_files(archive)
    expect(tab.locator(".notice.warning")).to_contain_text("without history")
    follow(tab, "Open the session")
    expect(tab.locator(".timeline .artifacts li")).to_have_text([re.compile("left out"), re.compile("2 bytes")])


class TestOnAServerWithSearchAndSites:
    @pytest.fixture
    def api(self, start_server, model_server, sites):
        search_url = f"http://127.0.0.1:{sites.http_port}/"
        return start_server(**model_server.settings, **sites.settings, search_url=search_url).project()

    def test_a_session_goes_on_with_search_and_the_network(self, tab, api, model_server):
        fetch = "python -c \"import urllib.request; urllib.request.urlopen('http://{}/rates')\"".format
        script = model_server.script("Hello.", shell(fetch("api.test"), fetch("other.test")), "Fetched.")
        tab.set_viewport_size({"width": 390, "height": 700})
        tab.goto(f"/console/sessions/{respond(api, script, 'Hi.')['session_id']}")
        tab.get_by_text("Files, network and tools").click()
        tab.get_by_label("Web search").check()
        tab.get_by_label("Domains").fill("api.test")
        send(tab, "Get the rates.")
        expect(answers(tab)).to_have_text(["Hello.", "Fetched."])
        expect(tab.get_by_label("Web search")).to_be_checked()
        assert ["web_search" in request.tools for request in script.requests] == [False, True, True]

        tab.locator("aside a[href*='/containers/']").click()
        follow(tab, "Network")
        expect(tab.locator(".rows .state")).to_have_text(["refused", "allowed"])
        assert_fits(tab)

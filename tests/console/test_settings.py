import json

import httpx
import pytest

from tests.rigs.model_server import shell
from tests.rigs.packages import skill_zip
from tests.rigs.responses import respond

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def own(start_module_server, model_server, all_sites):
    return start_module_server(**model_server.settings, **all_sites.settings, project_max_tokens_per_day=1_000_000)


@pytest.fixture
def api(own, sites):
    return own.project()


@pytest.fixture
def expect(tab):
    from playwright.sync_api import expect

    tab.on("dialog", lambda dialog: dialog.accept())
    tab.get_by_role("link", name="Settings").click()
    return expect


def click(tab, name):
    tab.get_by_role("button", name=name).click()


def take_secret(tab):
    secret = tab.locator(".secret > code").first.inner_text()
    tab.get_by_role("link", name="Done").click()
    tab.locator(".secret").wait_for(state="detached")
    assert secret not in tab.content()
    return secret


def test_usage_is_shown_with_a_chart_and_the_budget(tab, api, model_server, expect):
    expect(tab.get_by_text("No usage in the last 30 days")).to_be_visible()
    expect(tab.get_by_text("The project stores 0 bytes. It has no limit.")).to_be_visible()
    used = respond(api, model_server.script(shell("true"), "Done.", name="<b>model</b>")).usage
    tab.get_by_role("link", name="7 days").click()

    figures = ["1", f"{used.input_tokens:,}", f"{used.output_tokens:,}", "1"]
    expect(tab.locator(".totals dd")).to_have_text(figures)
    expect(tab.get_by_role("row", name="<b>model</b>").get_by_role("cell")).to_have_text(["<b>model</b>", *figures])
    expect(tab.get_by_text(f"{used.total_tokens:,} of today’s 1,000,000 tokens")).to_be_visible()
    bars = tab.get_by_role("img", name="Tokens a day").locator(".series-1").all()
    assert [float(bar.get_attribute("height")) > 0 for bar in bars] == [False] * 6 + [True]
    tab.set_viewport_size({"width": 390, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_key_is_made_shown_once_and_revoked(tab, api, expect):
    tab.get_by_role("link", name="Keys").click()
    tab.get_by_label("Name").fill("<i>App</i>")
    click(tab, "Create the key")
    expect(tab.get_by_role("alert")).to_have_text("Choose at least one scope.")
    tab.problems.clear()
    tab.get_by_label("Use containers").check()
    tab.get_by_label("Store the response").check()
    click(tab, "Create the key")
    as_app = {"authorization": f"Bearer {take_secret(tab)}"}
    key = api.get("/keys")["data"][0]
    assert (key["name"], key["scopes"], key["store_default"]) == ("<i>App</i>", ["run"], True)
    assert api.http.get("/files", headers=as_app).status_code == 200

    row = tab.get_by_role("listitem").filter(has_text="<i>App</i>")
    click(row, "Revoke")
    expect(row).to_contain_text("Revoked")
    assert api.http.get("/files", headers=as_app).status_code == 401
    click(tab, "Revoke")
    expect(tab.get_by_label("API key")).to_be_visible()


def test_a_feed_is_made_and_revoked(tab, api, expect):
    api.post("/skills", files={"files": ("demo.zip", skill_zip())})
    tab.get_by_role("link", name="Feeds").click()
    click(tab, "Create the feed")
    index = f"{take_secret(tab)}/.well-known/agent-skills/index.json"
    assert [skill["name"] for skill in httpx.get(index).json()["skills"]] == ["demo"]
    click(tab, "Revoke")
    expect(tab.get_by_text("No feeds yet")).to_be_visible()
    assert httpx.get(index).status_code == 404

    tab.locator("input[name=label]").fill("stabel")
    click(tab, "Create the feed")
    expect(tab.get_by_text("No skill has the label 'stabel'")).to_be_visible()


def test_a_webhook_is_made_given_a_new_secret_tried_changed_and_deleted(tab, api, sites, expect):
    tab.get_by_role("link", name="Webhooks").click()
    tab.get_by_label("Name").fill("Our app")
    tab.get_by_label("URL").fill("https://api.test/hook")
    tab.get_by_label("response.completed").uncheck()
    click(tab, "Create the webhook")
    first = take_secret(tab)
    click(tab, "Replace the secret")
    second = take_secret(tab)
    click(tab, "Send a sample event")
    expect(tab.get_by_text("The endpoint answered 200")).to_be_visible()
    (seen,) = sites.seen
    for secret in (first, second):
        api.openai.webhooks.verify_signature(seen.body, dict(seen.headers), secret=secret)
    assert first != second and json.loads(seen.body)["type"] == "response.failed"

    tab.get_by_label("Name").fill("Renamed")
    click(tab, "Save")
    tab.get_by_role("link", name="Renamed").click()
    expect(tab.get_by_label("response.completed")).not_to_be_checked()
    click(tab, "Delete the webhook")
    expect(tab.get_by_text("No webhooks yet")).to_be_visible()


def test_only_an_admin_gets_past_the_usage_tab(own):
    with httpx.Client(base_url=f"{own.url}/console") as browser:
        browser.post("/sign-in", data={"key": own.project(scopes=["read", "publish", "run"]).key})
        usage = browser.get("/settings")
        assert (usage.status_code, "/settings/keys" in usage.text) == (200, False)
        for tab in ("keys", "feeds", "webhooks"):
            for refused in (browser.get(f"/settings/{tab}"), browser.post(f"/settings/{tab}", data={"admin": "on"})):
                assert (refused.status_code, "with the scope admin" in refused.text) == (403, True)

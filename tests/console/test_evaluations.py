import pytest

from tests.console.test_browser import assert_fits
from tests.rigs.evaluations import BUGGY, SUM, agent, judge, publish_adder
from tests.rigs.model_server import Gate, stall

pytestmark = pytest.mark.services


def test_an_evaluation_is_started_followed_and_opened_down_to_an_artifact(tab, api, model_server):
    from playwright.sync_api import expect

    def play(request):
        if request.results:
            return "See [the total](sandbox:/mnt/data/total.txt)."
        return agent(request) if gate.reached.is_set() else stall(gate) + agent(request)

    gate, case = Gate(), SUM | {"name": "<b>Sum</b>", "assertions": ["The total is <i>right</i>."]}
    publish_adder(api, cases=[case])
    publish_adder(api, BUGGY, [case])
    model = model_server.script(play)
    tab.set_viewport_size({"width": 390, "height": 700})
    tab.goto("/console/skills/adder")
    tab.get_by_role("link", name="Evaluations").click()
    tab.get_by_label("Model", exact=True).fill(model.name)
    tab.get_by_label("Judge").fill(model_server.script(judge).name)
    tab.get_by_role("button", name="Start the evaluation").click()
    expect(tab.get_by_text("5 of 6 trials done")).to_be_visible()
    gate.opened.set()
    expect(tab.get_by_text("Worse.")).to_be_visible()
    expect(tab.get_by_role("button", name="Cancel")).to_have_count(0)

    tab.get_by_role("link", name="sum. <b>Sum</b>").click()
    baseline = tab.locator("section", has=tab.get_by_role("heading", name="Baseline: version 1"))
    expect(baseline.get_by_text("The total is <i>right</i>. model-labelled")).to_have_count(3)
    expect(baseline.get_by_role("link", name="total.txt")).to_have_count(3)
    baseline.get_by_text("Answer").first.click()
    baseline.get_by_role("link", name="the total").click()
    expect(tab.locator("pre")).to_have_text("42")
    tab.go_back()
    baseline.get_by_role("link", name="Timeline").first.click()
    expect(tab.get_by_text("/skills/adder/add.sh numbers.txt")).to_be_visible()

    tab.goto("/console/skills/adder/evals")
    expect(tab.locator(".rows li")).to_contain_text("0% passed, against 100%")
    assert_fits(tab)
    tab.get_by_role("link", name="Version 2 against version 1").click()
    tab.once("dialog", lambda dialog: dialog.accept())
    tab.get_by_role("button", name="Delete").click()
    expect(tab.get_by_text("No evaluations yet")).to_be_visible()

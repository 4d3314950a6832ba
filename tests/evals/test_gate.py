import json
from xml.etree import ElementTree

import pytest

from tests.rigs.evaluations import BUGGY, SUM, adder_files, agent, evaluate, publish_adder, trials_of
from tests.rigs.model_server import fail
from tests.rigs.packages import write_files

pytestmark = pytest.mark.slow


def test_a_planted_bug_is_found_by_a_check_and_never_reaches_production(api, model_server):
    model = model_server.script(agent).name
    cases = [SUM, {"prompt": "Hello.", "should_trigger": False}]
    publish_adder(api)
    api.http.put("/skills/adder/labels/prod", json={"version": "1"}).raise_for_status()
    publish_adder(api, BUGGY, cases)

    refused = api.cli("skills", "promote", "adder", "--if-not-worse", "--model", model, check=False)
    assert refused.returncode == 1 and "Version 2 was not released. The candidate is worse" in refused.stderr
    assert "check: grep -x 42 total.txt" in refused.stderr and "12 of 12 trials done" in refused.stderr
    found = api.get(f"/skills/adder/evals/{api.get('/skills/adder/evals')['first_id']}")
    assert (found["verdict"], found["candidate"]["pass_rate"], found["baseline"]["pass_rate"]) == ("worse", 0.5, 1)
    assert found["difference"]["high"] < 0 and found["candidate"]["opened_rate"] == 0.5
    assert not any(grade["model_labelled"] for trial in trials_of(found) for grade in trial["grades"])

    hasty = api.cli("skills", "label", "adder", "prod", "--if-not-worse", "--trials", 2, "--model", model, check=False)
    assert hasty.returncode == 1 and "Verdict: unclear" in hasty.stderr
    assert "Case sum passed only with the baseline" in hasty.stderr

    api.delete(f"/sessions/{trials_of(found)[0]['session_id']}")
    assert "Case sum, trial 2: failed sess_" in api.cli("skills", "evals", "adder", found["id"]).stdout
    copies = api.cli("sessions", "copies", trials_of(found)[1]["session_id"]).stdout
    assert "and others (see --json)" in copies and max(line.count("sess_") for line in copies.splitlines()) <= 2

    assert api.get("/skills/adder")["default_version"] == "1"
    prod = {"type": "container_auto", "skills": [{"type": "skill_reference", "skill_id": "adder", "version": "prod"}]}
    numbers = {"type": "input_file", "filename": "numbers.txt", "file_data": "data:text/plain,2%0A40%0A"}
    task = [{"role": "user", "content": [numbers, {"type": "input_text", "text": SUM["prompt"]}]}]
    response = api.openai.responses.create(model=model, input=task, tools=[{"type": "shell", "environment": prod}])
    assert "42" in response.output_text

    same = evaluate(api, "1", baseline="prod", model=model)
    assert (same["verdict"], same["difference"]["estimate"]) == ("unclear", 0)

    publish_adder(api, **{"notes.md": "The script is whole again."})
    gated = ["skills", "promote", "adder", "--if-not-worse", "--trials", "1", "--model"]
    outage = api.cli(*gated, model_server.script(lambda request: fail(400)).name, check=False)
    assert outage.returncode == 1 and api.get("/skills/adder")["default_version"] == "1"
    assert json.loads(api.cli(*gated, model, "--json").stdout)["default_version"] == "3"


def test_a_local_folder_is_evaluated_and_reported_in_every_format(api, model_server, tmp_path):
    publish_adder(api)
    noisy = SUM | {"checks": ["true", r"printf '<\033[0m>'; grep -x 42 total.txt"]}
    write_files(tmp_path, adder_files(BUGGY, [noisy]))
    run = ["skills", "eval", "adder", "--model", model_server.script(agent).name, "--trials", "1"]
    done = api.cli(*run, "--format", "junit", "--output", "report.xml", cwd=tmp_path)
    assert "unpublished against version 1" in done.stderr and "Verdict: unclear." in done.stdout
    assert api.get("/skills/adder")["latest_version"] == "1"
    typo = api.cli("skills", "eval", "./addre", cwd=tmp_path, check=False)
    assert typo.returncode == 3 and "The folder './addre' does not exist" in typo.stderr
    assert "no version" in api.cli("skills", "eval", "adder@7", cwd=tmp_path, check=False).stderr

    (suite,) = ElementTree.parse(tmp_path / "report.xml").getroot()
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["2", "1", "0"]
    assert r"<\x1b[0m>" in suite.find("testcase/failure").text

    (listed,) = json.loads(api.cli("skills", "evals", "adder", "--json").stdout)
    benchmark = json.loads(api.cli("skills", "evals", "adder", listed["id"], "--format", "benchmark").stdout)
    rates = {name: figures["pass_rate"] for name, figures in benchmark["run_summary"].items()}
    assert (rates["with_skill"]["mean"], rates["old_skill"]["mean"], rates["delta"]) == (0.5, 1, -0.5)
    assert [grade["passed"] for grade in benchmark["runs"][0]["expectations"]] == [True, False]

    (tmp_path / "cases.json").write_text('[{"query": "Hello.", "should_trigger": false}]')
    done = json.loads(api.cli(*run, "--version", "1", "--cases", "cases.json", "--json", cwd=tmp_path).stdout)
    assert (done["candidate"]["pass_rate"], done["baseline"]["digest"], len(trials_of(done))) == (1, None, 1)


def test_junit_shows_a_case_that_could_not_be_graded_for_the_baseline(api, model_server):
    publish_adder(api, cases=[SUM, {"prompt": "Hello.", "checks": ["true"]}])

    def fails_to_add_without_the_skill(request):
        return fail(400) if "Add up" in request.text and "/skills/adder" not in request.text else agent(request)

    model = model_server.script(fails_to_add_without_the_skill).name
    done = api.cli("skills", "eval", "adder", "--model", model, "--trials", 1, "--format", "junit", check=False)
    (error,) = ElementTree.fromstring(done.stdout).iter("error")
    assert done.returncode == 1 and "Case sum could not be graded" in error.get("message")

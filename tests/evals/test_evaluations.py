import base64
import json

import pytest

from skillyard import examples
from tests.rigs.evaluations import (
    BUGGY,
    GOOD,
    SUM,
    adder_files,
    agent,
    evaluate,
    finished,
    judge,
    publish_adder,
    start_evaluation,
    trials_of,
)
from tests.rigs.indexes import package_name
from tests.rigs.model_server import Gate, fail, shell, stall
from tests.rigs.packages import zipped
from tests.rigs.service import eventually

JUDGED = SUM | {"checks": [], "expected_output": "A file with the sum.", "assertions": ["The total is right."]}


def stored_anywhere(api, text):
    files = api.server.data_dir.glob("catalog.db*")
    return any(text.encode() in path.read_bytes() for path in files)


def test_a_malformed_file_never_blocks_an_upload_and_is_named_with_its_field(api, model_server):
    archive = zipped(adder_files(cases=[SUM, {"prompt": 5}]))
    (warning,) = api.post("/skills?strict=true", files={"files": ("adder.zip", archive)})["warnings"]
    refused = api.http.post("/skills/adder/versions/1/evals", json={"model": model_server.script().name})
    assert (refused.status_code, refused.json()["error"]["code"], warning["code"]) == (400, *["invalid_evals"] * 2)
    for message in (f"{warning['path']}: {warning['message']}", refused.json()["error"]["message"]):
        assert message.startswith("evals/evals.json: `evals[1].prompt` is not valid.")
    assert api.get("/skills/adder/evals")["data"] == []


def test_neither_side_can_read_the_cases_and_a_package_is_evaluated_without_being_published(api, model_server):
    case = JUDGED | {"checks": ["sh evals/check.sh", "grep Looked"], "assertions": ["hidden-assertion"]}
    case["expected_output"] = "hidden-expectation"
    more = {"evals/check.sh": "test -s numbers.txt # hidden-check", "eval_queries.json": '["hidden-query"]'}
    skill = publish_adder(api, cases=[case], **more)
    spy = model_server.script(
        lambda request: "Looked." if request.results else shell("grep -Rs 'hidden[-]' /skills . ~; ls -R /skills .")
    )
    grader = model_server.script(lambda request: json.dumps({"1": {"evidence": "I saw it.", "passed": True}}))
    source = {"data": base64.b64encode(zipped(adder_files(BUGGY, [case], **more))).decode()}
    request = {"model": spy.name, "judge_model": grader.name, "trials": 1, "source": source, "evals": [case]}
    done = finished(api, f"/skills/adder/evals/{api.post('/skills/adder/evals', request)['id']}")

    listings = [result for request in spy.requests for result in request.results]
    assert len(listings) == 2 and all("add.sh" in text and "numbers.txt" in text for text in listings)
    assert not any("hidden-" in request.text or "evals" in request.text for request in spy.requests)
    assert [trial["status"] for trial in trials_of(done)] == ["passed", "passed"]
    assert (done["candidate"]["version"], done["baseline"]["version"]) == (None, "1")
    assert len({request.text for request in grader.requests}) == 1
    assert api.get("/skills/adder")["latest_version"] == skill["latest_version"]
    assert api.get("/containers")["data"] == []


def test_the_judge_inspects_the_files_and_erasing_leaves_none_of_the_text(api, model_server):
    trigger = {"prompt": f"Chat about {api.project}-case.", "should_trigger": False}
    publish_adder(api, GOOD + f"echo {api.project}-output\n", [JUDGED | {"should_trigger": True}, trigger])
    model, grader = model_server.script(agent), model_server.script(judge)
    done = evaluate(api, model=model.name, judge_model=grader.name, trials=1)
    (ours, untriggered), (theirs,) = trials_of(done, "candidate"), trials_of(done, "baseline")

    assert [(grade["kind"], grade["passed"], grade["model_labelled"]) for grade in ours["grades"]] == [
        ("trigger", True, False),
        ("assertion", True, True),
    ], ours["error"]
    assert f"{api.project}-output" in ours["grades"][1]["evidence"] and "adder" not in ours["grades"][1]["evidence"]
    assert (untriggered["status"], theirs["status"], len(theirs["grades"])) == ("passed", "failed", 1)
    assert (done["candidate"]["opened_rate"], done["baseline"]["opened_rate"]) == (0.5, 0)
    assert done["candidate"]["tokens"] > 0 and done["candidate"]["seconds"] > 0
    assert (done["verdict"], done["difference"]["pairs"], done["baseline"]["digest"]) == ("unclear", 1, None)
    assert len(api.get("/sessions")["data"]) == 3
    assert b"total.txt" in api.http.get(f"/sessions/{ours['session_id']}/export").content

    api.delete(f"/sessions/{ours['session_id']}")
    after = api.get(f"/skills/adder/evals/{done['id']}")
    erased = trials_of(after)[0]
    assert (erased["erased"], erased["session_id"], erased["grades"][1]["evidence"]) == (True, None, None)
    assert after["candidate"] == done["candidate"] and not stored_anywhere(api, f"{api.project}-output")

    assert stored_anywhere(api, f"{api.project}-case")
    api.delete("/skills/adder")
    eventually(lambda: not stored_anywhere(api, f"{api.project}-case"))
    assert api.get("/sessions")["data"] == []


def test_a_failure_of_the_model_or_the_judge_is_neither_a_pass_nor_a_fail(api, model_server):
    names = ["model down", "judge down", "no evidence", "prose"]
    publish_adder(api, cases=[{"prompt": name, "assertions": ["It is fine."]} for name in names])

    def grade(request):
        if "judge down" in request.text:
            return fail(400, "The judge is down.")
        if "prose" in request.text and "response_format" not in request.body:
            return "It looks wrong to me."
        return json.dumps({"1": {"evidence": "It is wrong." if "prose" in request.text else " ", "passed": False}})

    model = model_server.script(lambda request: fail(400, "No model.") if "model down" in request.text else "Done.")
    done = evaluate(api, model=model.name, judge_model=model_server.script(grade).name, trials=1)
    trials = trials_of(done, "candidate")
    assert [trial["status"] for trial in trials] == ["error", "error", "error", "failed"]
    assert "No model." in trials[0]["error"]["message"] and "The judge is down." in trials[1]["error"]["message"]
    assert trials[2]["error"]["code"] == "judge_gave_no_grades"
    assert [done["candidate"][name] for name in ("passed", "failed", "errors", "pass_rate")] == [0, 1, 3, 0]
    assert done["difference"]["pairs"] == 1
    (listed,) = api.get("/skills/adder/evals")["data"]
    assert (listed["status"], listed["verdict"]) == ("failed", None) and "6 of 8 trials" in listed["error"]["message"]

    done = evaluate(api, model=model.name, trials=1, evals=[{"query": "model down", "should_trigger": True}])
    assert (done["status"], done["error"]["code"], done["verdict"]) == ("failed", "too_few_trials_graded", None)


def test_cancelling_stops_the_runs_and_deleting_erases_them(api, model_server):
    publish_adder(api)
    gate = Gate()
    path = start_evaluation(api, model=model_server.script(lambda request: stall(gate)).name, trials=20)
    assert gate.reached.wait(60)
    done = api.post(f"{path}/cancel")
    assert (done["status"], done["verdict"]) == ("cancelled", None) and gate.abandoned.wait(60)
    assert {trial["status"] for trial in trials_of(done)} == {"cancelled"}
    sessions = api.get("/sessions")["data"]
    assert 1 <= len(sessions) <= 4 and {session["status"] for session in sessions} == {"cancelled"}
    assert api.get("/containers")["data"] == []

    api.delete(path)
    assert (api.http.get(path).status_code, api.get("/sessions")["data"]) == (404, [])


@pytest.mark.slow
def test_each_side_has_its_versions_locked_dependencies(builder, index, model_server):
    name = package_name()
    index.add(name, "1.0")
    publish_adder(builder, **{"requirements.txt": name})
    builder.post("/skills/adder/versions/1/build")
    index.add(name, "2.0")
    publish_adder(builder, BUGGY, **{"requirements.txt": name})
    case = {"prompt": "Go.", "checks": [f"python3 -c 'import {name}; {name}.main()'"]}
    done = evaluate(builder, model=model_server.script(lambda request: "Done.").name, evals=[case])
    found = [trial["grades"][0]["evidence"].split()[-1] for trial in trials_of(done)]
    assert found == ["2.0"] * 3 + ["1.0"] * 3
    assert builder.post("/skills/adder/versions/1/build")["status"] == "ready"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("sales-report", "scripts/report.py /mnt/data/sales.csv --out /mnt/data/sales-report.xlsx"),
        ("table-profile", "scripts/profile.py customers > /mnt/data/profile.md"),
        (
            "calendar-invite",
            "scripts/invite.py 'Budget review' --start 2027-01-14T15:00+01:00 --minutes 45 --out /mnt/data/review.ics",
        ),
    ],
)
def test_an_examples_checks_pass_with_its_script_and_fail_without(api, model_server, name, command):
    folder = examples.SKILLS / name
    files = {f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    model = model_server.script(lambda request: "".join(request.results) or shell(f"/skills/{name}/{command}"))
    first = json.loads(files[f"{name}/evals/evals.json"])["evals"][:1]
    request = {"model": model.name, "trials": 1, "evals": first}
    started = api.post(
        f"/skills/{name}/evals", request | {"source": {"data": base64.b64encode(zipped(files)).decode()}}
    )
    ours, theirs = trials_of(finished(api, f"/skills/{name}/evals/{started['id']}"))
    assert ours["status"] == "passed" and not any(grade["passed"] for grade in theirs["grades"]), ours
    assert api.get("/skills")["data"] == []
    assert api.get(f"/skills/{name}/evals")["first_id"] == started["id"]

"""A skill with cases, a scripted agent that uses it, and a scripted judge."""

import json

from tests.rigs.model_server import shell
from tests.rigs.packages import skill_files, zipped
from tests.rigs.service import eventually

GOOD = "#!/bin/sh\nawk '{ total += $1 } END { print total }' \"$1\"\n"
BUGGY = GOOD.replace("{ total", "NR > 1 { total")
SUM = {
    "id": "sum",
    "prompt": "Add up numbers.txt.",
    "files": ["evals/files/numbers.txt"],
    "checks": ["grep -x 42 total.txt"],
}


def adder_files(script=GOOD, cases=(SUM,), **more):
    files = {"add.sh": script, "evals/evals.json": json.dumps({"evals": cases}), "evals/files/numbers.txt": "2\n40\n"}
    return skill_files("adder", files | more)


def publish_adder(api, *arguments, **more):
    archive = zipped(adder_files(*arguments, **more))
    return api.post("/skills?upsert=true", files={"files": ("adder.zip", archive)})


def agent(request):
    """Uses the skill, if there is one and the task is to add."""
    if request.results:
        return f"Finished with: {request.results[-1]}"
    if "/skills/adder" in request.text and "Add up" in request.text:
        return shell("cat /skills/adder/SKILL.md", "/skills/adder/add.sh numbers.txt | tee total.txt")
    return "I cannot tell."


def judge(request):
    """Passes every assertion if it finds the right total in the files."""
    if not request.results:
        return shell("cat total.txt; ls /skills")
    grade = {"evidence": f"The judge saw: {request.results[0]}", "passed": "42" in request.results[0]}
    numbers = json.loads(request.text[request.text.index('{\n "task"') :].partition("\n}")[0] + "}")["assertions"]
    return f"```json\n{json.dumps(dict.fromkeys(numbers, grade))}\n```"


def start_evaluation(api, version="latest", **request):
    return f"/skills/adder/evals/{api.post(f'/skills/adder/versions/{version}/evals', request)['id']}"


def finished(api, path):
    eventually(lambda: api.get(path)["finished_at"], 120)
    return api.get(path)


def evaluate(api, version="latest", **request):
    return finished(api, start_evaluation(api, version, **request))


def trials_of(evaluation, *sides):
    return [
        trial for case in evaluation["cases"] for side in sides or ("candidate", "baseline") for trial in case[side]
    ]

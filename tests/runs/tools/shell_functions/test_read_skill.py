import json
import re

import pytest

from skillyard.runs.loop.compaction_plan import Budget, plan_compaction, size_of
from skillyard.sessions.context import Context, paired
from skillyard.sessions.items import FunctionCall, FunctionOutput, user_message
from tests.rigs.model_server import call, shell
from tests.rigs.packages import manifest, skill_zip
from tests.rigs.responses import hosted, respond, results

READ = call("read_skill", {"name": "report"})


def rules(count):
    return "".join(f"Rule {number}: größe matters in this step.\n" for number in range(count))


def with_skill(api, body):
    package = skill_zip("report", {"scripts/run.py": "", "notes.md": ""}, body=body)
    skill = api.openai.skills.create(files=[("report.zip", package)])
    return [hosted(skills=[{"type": "skill_reference", "skill_id": skill.id}])]


def test_a_long_skill_is_read_whole_with_its_folder_and_files(api, model_server):
    body, path = rules(2000), "/skills/report/SKILL.md"
    turn = READ + call("read_skill", {"name": path}) + shell(f"cat {path}")
    turn += shell(f"cat {path}", max_output_length=500) + call("read_skill", {"name": "reprot"})
    script = model_server.script(turn + call("view", {"path": path}), "Done.")
    respond(api, script, tools=with_skill(api, body))
    by_name, by_path, printed, cut, unknown, viewed = script.requests[1].results

    assert script.requests[0].body["tools"][1]["function"]["parameters"]["properties"]["name"]["enum"] == ["report"]
    assert by_name == by_path and by_name.endswith(manifest("report", body=body).rstrip())
    assert "Folder: /skills/report " in by_name and "Other files: notes.md, scripts/run.py\n" in by_name
    assert body.rstrip() in printed and body.rstrip() in viewed
    assert "Part of SKILL.md is missing above. To read all of it, run: read-skill report" in cut
    assert unknown.endswith("one of these: report.")


def test_a_skill_that_is_too_long_for_the_window_is_read_in_parts(api, model_server):
    def model(request):
        if not request.results:
            return READ
        more = re.search(r"To read on, run: (.*)\]$", request.results[-1])
        return shell(more[1]) if more else "Done."

    body = rules(900)
    first, second = results(respond(api, model_server.script(model, window=32000), tools=with_skill(api, body)))
    assert first.stdout.rpartition("\n[")[0].endswith("step.\n")
    assert (first.stdout.rpartition("\n[")[0] + second.stdout).endswith(body)


def test_a_skill_that_was_read_survives_every_compaction(api, model_server):
    steps = [READ, *[shell("seq 1500")] * 5, "Done."]
    script = model_server.script(lambda request: steps.pop(0) if request.tools else "THE SUMMARY", window=8000)
    body = rules(150)
    response = respond(api, script, tools=with_skill(api, body))

    assert len(response.compactions) > 1 and not script.overflowed
    assert all(request.text.count(body.rstrip()) == 1 for request in script.requests[1:] if request.tools)


def context_of(*calls):
    context = Context()
    context.items.append(user_message("Go."))
    for number, (name, arguments, output) in enumerate(calls):
        context.items.append(FunctionCall(call_id=str(number), name=name, arguments=json.dumps(arguments)))
        context.items.append(FunctionOutput(call_id=str(number), output=output))
    return context


@pytest.mark.parametrize(
    "commands",
    [
        ["read-skill pdf --max-bytes 9000"],
        ['cat "/skills/pdf/SKILL.md"'],
        ["cat", "/skills/pdf/SKILL.md"],
        ["cd /skills/pdf && cat SKILL.md"],
    ],
)
def test_a_skill_that_a_command_printed_survives_once(commands):
    read, other = ("shell", {"commands": commands}, rules(50)), ("shell", {"commands": ["ls"]}, "x" * 900)
    plan = plan_compaction(
        context_of(read, read, *[other] * 4), Budget(requests=99, recent=400, newest_request=400, skills=2000)
    )

    assert [item.output for item in plan.recent[1::2]] == [rules(50), "x" * 900]
    assert paired(plan.recent) == plan.recent


def test_skills_that_cannot_all_stay_are_cut_longest_first():
    context = context_of(("read_skill", {"name": "a"}, rules(5)), ("read_skill", {"name": "b"}, rules(500)))
    plan = plan_compaction(context, Budget(requests=99, recent=400, newest_request=400, skills=1000))
    short, long = plan.recent[1::2]

    assert short.output == rules(5) and "left out by compaction" in long.output
    assert size_of(plan.recent) <= 1000


def test_a_model_that_uses_a_skills_relative_path_is_told_the_full_one(api, model_server):
    turn = (
        shell("python3 ./scripts/run.py --fast")
        + shell("cat notes.md")
        + shell("cat other.md")
        + shell("ls notes.md 2>&-")
    )
    script = model_server.script(turn, "Done.")
    respond(api, script, tools=with_skill(api, "Run scripts/run.py."))
    program, text, unknown, silent = script.requests[1].results
    assert program.endswith("Run this command instead: python3 /skills/report/scripts/run.py --fast]")
    assert text.endswith("Run this command instead: cat /skills/report/notes.md]")
    assert "/skills" not in unknown + silent

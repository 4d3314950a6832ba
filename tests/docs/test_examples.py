"""Runs the Python in the manual, as it is written there."""

import re
import subprocess
import sys

import openpyxl
import pytest

from skillyard import examples
from tests.docs.references import ROOT
from tests.rigs.containers import Box
from tests.rigs.model_server import call, shell
from tests.rigs.service import clean_environment


def example(page):
    """The page's first."""
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[0]


def run_example(page, folder, script, **env):
    command = [sys.executable, "-c", example(page).replace('"qwen3"', repr(script.name))]
    done = subprocess.run(command, cwd=folder, env=clean_environment() | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("page", "workbook"), [("README.md", "out/report.xlsx"), ("docs/clients.md", "report.xlsx")])
def test_the_first_example_for_each_client_downloads_a_workbook(api, model_server, tmp_path, page, workbook):
    (tmp_path / "service").symlink_to(ROOT / "service")
    script = model_server.script(shell("/skills/sales-report/scripts/report.py sales.csv --out report.xlsx"), "Done.")
    for_sdk = {"OPENAI_BASE_URL": f"{api.url}/v1", "OPENAI_API_KEY": api.key}
    assert run_example(page, tmp_path, script, SKILLYARD_URL=api.url, SKILLYARD_API_KEY=api.key, **for_sdk) == "Done.\n"
    assert any(sheet._charts for sheet in openpyxl.load_workbook(tmp_path / workbook))


def test_a_harness_with_its_own_loop_needs_only_the_load_step_and_exec(api, model_server, tmp_path):
    api.cli("skills", "publish", examples.SKILLS / "sales-report")
    script = model_server.script(shell("head -2 /skills/sales-report/SKILL.md | tee notes.txt"), "I make reports.")
    model = {"OPENAI_BASE_URL": model_server.url, "OPENAI_API_KEY": "unused"}
    printed = run_example(
        "docs/harness.md", tmp_path, script, SKILLYARD_URL=api.url, SKILLYARD_API_KEY=api.key, **model
    )
    assert re.fullmatch(r"made /mnt/data/notes.txt sha256:\w{64}\nI make reports.\n", printed)
    assert "/skills/sales-report/SKILL.md" in script.requests[0].text
    assert "name: sales-report" in script.requests[1].results[0]


def test_the_network_pages_policy_gives_a_placeholder(api):
    names = {"client": api.openai, "token": "the real value"}
    exec(example("docs/network.md"), names)
    assert Box(api, names["container"].id).run('printf %s "$API_KEY"') not in ("", "the real value")


def test_the_subagents_pages_request_offers_the_tool(api, model_server):
    script = model_server.script("No errors.")
    report = api.openai.files.create(file=("report.txt", b"Fine."), purpose="user_data")
    names = {"client": api.openai, "model": script.name, "report_ids": [report.id]}
    exec(example("docs/subagents.md"), names)
    assert names["response"].status == "completed"
    assert "spawn_agent" in str(script.requests[0].tools)


@pytest.mark.slow
def test_the_search_pages_request_offers_the_tool(start_server, model_server):
    script = model_server.script("At noon.")  # It does not search, so any address will do for the search server.
    server = start_server(**model_server.settings, search_url=model_server.url)
    names = {"client": server.api.openai, "model": script.name}
    exec(example("docs/search.md"), names)
    assert names["response"].output_text == "At noon."
    assert "search" in str(script.requests[0].tools)


@pytest.mark.slow
def test_the_architecture_pages_tool_gets_a_container_and_shows_an_image(start_server, model_server, tmp_path):
    register = "from skillyard.runs.tools.registry import PROVIDERS\nPROVIDERS.append(LogoProvider)\n"
    (tmp_path / "sitecustomize.py").write_text(example("docs/architecture.md") + register)
    server = start_server(**model_server.settings, env={"PYTHONPATH": str(tmp_path)})
    script = model_server.script(call("show_logo", {}), "A fine logo.", api="anthropic")
    logo = {"type": "input_file", "filename": "logo.png", "file_data": "iVBORw0KGgo="}
    asked = [{"role": "user", "content": [logo]}]
    response = server.api.openai.responses.create(model=script.name, input=asked, metadata={"logo": "on"})

    assert response.output_text == "A fine logo."
    assert script.requests[0].body["tools"][0]["description"] == "Show /mnt/data/logo.png."
    text, image = script.requests[1].body["messages"][-1]["content"][0]["content"]
    assert (text["text"], image["source"]["data"]) == ("Here is the logo.", "iVBORw0KGgo=")

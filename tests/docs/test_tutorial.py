"""Runs the tutorial's commands in one shell, as a reader would."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import tabulate

from tests.docs.references import ROOT
from tests.rigs.model_server import shell
from tests.rigs.service import clean_environment

PAGE = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def follow_the_skill(request):
    if not request.results:
        return shell("cat /skills/ranking/SKILL.md")
    if len(request.results) == 1:
        return shell(re.search(r"Run `(.*?)`", request.results[0])[1].replace("FILE.csv", "sales.csv"))
    return "The ranking is in ranking.md."


@pytest.mark.slow
def test_the_tutorials_commands_print_what_it_shows(builder, index, model_server, tmp_path):
    index.add("tabulate", tabulate.__version__, {"tabulate/__init__.py": Path(tabulate.__file__).read_text()})
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / "skillyard-data").mkdir()
    (tmp_path / "skillyard-data/api-key").write_text(builder.key)
    serve, *commands = blocks("sh")
    assert serve.endswith("./run serve\n")  # The fixture's server takes its place.

    done = subprocess.run(
        ["bash", "-e", "-c", "".join(commands).replace("qwen3", model_server.script(follow_the_skill).name)],
        cwd=tmp_path,
        env=clean_environment() | {"HOME": str(tmp_path), "SKILLYARD_URL": builder.url},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    assert done.returncode == 0, done.stdout
    assert re.search(".*".join(map(re.escape, blocks("text"))), done.stdout, re.S), done.stdout
    assert done.stdout.count("Verdict: better") == 2
    assert index.downloads("tabulate")
    assert done.stdout.endswith("The default of ranking is version 1; it was 2.\n")

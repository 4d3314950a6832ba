import platform
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz.__main__ import TARGETS, load

HAS_ATHERIS = (sys.platform, platform.machine()) == ("linux", "x86_64") and sys.version_info < (3, 14)


@pytest.mark.parametrize("name", TARGETS)
def test_every_seed_is_accepted_so_that_fuzzing_starts_inside_the_parser(name):
    target = load(name)
    assert [number for number, seed in enumerate(target.SEEDS) if not target.check(seed)] == []


@pytest.mark.slow
@pytest.mark.skipif(not HAS_ATHERIS, reason="atheris has no build for this platform")
def test_a_short_campaign_runs_every_target(tmp_path):
    command = [sys.executable, "-m", "tests.fuzz", "--runs=100", "--seed=1", f"--folder={tmp_path}"]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert ended.stdout.count("no finding") == len(TARGETS)

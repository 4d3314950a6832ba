import subprocess
import sys

import pytest

from tests.rigs.service import clean_environment


@pytest.mark.services
def test_every_row_can_be_measured():
    command = [sys.executable, "-m", "tests.bench", "--quick", "--no-tenfold"]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=290)
    assert done.returncode == 0, done.stderr
    assert "| Create with 10 skills" in done.stdout and "| Erase a container" in done.stdout

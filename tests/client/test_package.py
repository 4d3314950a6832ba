"""The client as a package, and its page of the manual."""

import re
import subprocess
import sys

import pytest

from skillyard import examples
from tests.client.generate import CLIENT, generated
from tests.docs.references import ROOT
from tests.rigs.model_server import shell
from tests.rigs.service import clean_environment

EXAMPLES = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python-client.md").read_text(), re.S))


def test_the_sync_client_is_generated_from_the_async_one():
    assert {path.name: path.read_text() for path in (CLIENT / "sync").glob("*.py")} == generated(), "./run client"


def test_importing_is_instant_and_the_client_brings_none_of_the_servers_stack():
    script = """
import sys
before = set(sys.modules)
import skillyard
print(*{name for name in set(sys.modules) - before if name.partition(".")[0] not in sys.stdlib_module_names})
from skillyard import AsyncClient, Client
import skillyard.client.packages
print(*sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    at_first, with_client = map(str.split, done.stdout.splitlines())
    assert at_first == ["skillyard"]
    assert {"litestar", "sqlalchemy", "uvicorn", "boto3", "aiohttp", "openai", "pydantic"}.isdisjoint(with_client)


@pytest.mark.slow
def test_the_manuals_examples_run(api, model_server, tmp_path):
    (tmp_path / "skills").symlink_to(examples.SKILLS)
    (tmp_path / "sales.csv").symlink_to(examples.SALES)
    report = shell("/skills/sales-report/scripts/report.py sales.csv --out report.xlsx")
    script = model_server.script(report, "Here it is.", "Widgets.")
    done = subprocess.run(
        [sys.executable, "-c", EXAMPLES.replace('"qwen3"', repr(script.name))],
        cwd=tmp_path,
        env=clean_environment() | {"SKILLYARD_URL": api.url, "SKILLYARD_API_KEY": api.key},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert all(text in done.stdout for text in ("sales-report 1 created", "Here it is.", "Widgets.", "exit code 3"))
    assert [(tmp_path / name).read_bytes()[:2] for name in ("by-hand/report.xlsx", "out/report.xlsx")] == [b"PK"] * 2


@pytest.mark.slow
def test_the_manuals_examples_pass_strict_mypy_and_a_mistake_does_not(tmp_path):
    # The `openai` package's types would take most of the time, and are not ours.
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = True\n[mypy-openai.*]\nfollow_imports = skip\n")
    (tmp_path / "example.py").write_text(EXAMPLES + "\nclient.containers.create().exec('true').stdout + 1\n")
    done = subprocess.run([sys.executable, "-m", "mypy", "example.py"], cwd=tmp_path, capture_output=True, text=True)
    (error,) = [line for line in done.stdout.splitlines() if ": error: " in line]
    assert 'Unsupported operand types for + ("str" and "int")' in error

"""Skillyard installed from a wheel and from a git URL, with only the dependencies that it declares."""

import json
import os
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from tests.examples.test_demo import check_report
from tests.rigs import programs
from tests.rigs.sandboxes import NOBODY

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PYTHON = "/usr/bin/python3"  # The tests' own interpreter may be in a folder that other users cannot read.


def wheelhouse():
    """A folder with the wheels of the pinned dependencies and of the build backend."""
    pins = ROOT / "requirements/runtime.txt"
    backend = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]

    def download(folder):
        programs.announce(f"downloading with pip into {folder}: {' '.join(backend)} and the packages in {pins}")
        pip = [sys.executable, "-m", "pip", "--python", PYTHON]
        programs.run(*pip, "download", "--only-binary", ":all:", "--dest", folder, "--requirement", pins, *backend)

    return programs.cached("wheelhouse", download, key=(pins.read_text(), backend, programs.run(PYTHON, "--version")))


@pytest.fixture(scope="module")
def uv(tmp_path_factory):
    """Runs uv with the wheelhouse as its only source of packages, also for building."""
    home = tmp_path_factory.mktemp("uv")
    command = [sys.executable, "-m", "uv", "--no-config", "--offline"]
    sources = ["--no-index", "--find-links", wheelhouse()]
    environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
    return lambda *arguments: programs.run(*command, *arguments, *sources, cwd=home, env=environment, umask=0o022)


@pytest.fixture
def public_folder():
    """Unlike `tmp_path`, any user can enter it."""
    with tempfile.TemporaryDirectory(prefix="skillyard-test-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def copy_checkout(copy):
    for name in ("service", "workers"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in filter(Path.is_file, ROOT.iterdir()):
        if path.name != ".git":
            shutil.copy(path, copy)


def run_unprivileged(home, *command):
    home.mkdir()
    user = {}
    if os.geteuid() == 0:
        os.chown(home, NOBODY, NOBODY)
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    return programs.run(*command, cwd=home, env={"PATH": "/usr/bin:/bin", "HOME": str(home)}, **user)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_unprivileged_user_runs_the_demo_from_an_install_outside_the_checkout(source, uv, tmp_path, public_folder):
    copy, venv = tmp_path / "copy", public_folder / "venv"
    copy_checkout(copy)
    if source == "wheel":
        uv("build", "--wheel", "--python", PYTHON, "--out-dir", tmp_path, copy)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = [programs.debian("git"), "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "."], ["commit", "--message", "Copy"]):
            programs.run(*git, *arguments)
        requirement = f"git+{copy.as_uri()}"
    programs.run(PYTHON, "-m", "venv", "--without-pip", venv, umask=0o022)
    uv("pip", "install", "--python", venv / "bin/python", requirement)
    shutil.rmtree(copy)

    outcome = json.loads(run_unprivileged(public_folder / "home", venv / "bin/skillyard", "demo", "--json"))

    workbook = Path(outcome["path"])
    assert outcome["model"] is None
    assert workbook.stat().st_uid != 0
    check_report(workbook.read_bytes())

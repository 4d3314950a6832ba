"""Programs that tests need, installed on first use and kept in a cache that clones and xdist workers share."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "skillyard-tests"
_ANNOUNCEMENTS = CACHE / "installed.log"
_announced_before = pytest.StashKey[int]()


def debian(program, *packages):
    """The path of `program`. If the machine lacks it, `packages` (by default its namesake) are installed."""
    if found := _find(program):
        return found
    with locked("apt"):
        if not _find(program):
            packages = packages or (program,)
            announce(f"installing with apt-get: {' '.join(packages)}")
            _apt("update")
            _apt("install", "--no-install-recommends", *packages)
    return _find(program) or pytest.fail(f"{program} is still missing after installing {packages}", pytrace=False)


def unpacked(*packages):
    """A folder that holds these Debian packages and the dependencies that the machine lacks.

    For daemons: installing one would start it and let it change the machine's network. Run them with `environment`.
    """

    def unpack(folder):
        announce(f"unpacking from Debian into {folder}: {' '.join(packages)}")
        archives = folder / "archives"
        (archives / "partial").mkdir(parents=True)
        with locked("apt"):
            _apt("update")
            only_download = ["--download-only", "--reinstall", "-o", f"Dir::Cache::archives={archives}"]
            _apt("install", "--no-install-recommends", *only_download, *packages)
        for archive in archives.glob("*.deb"):
            run("dpkg", "--extract", archive, folder)
        shutil.rmtree(archives)

    return cached(f"debian-{packages[0]}", unpack, key=packages)


def environment(*folders):
    """Our environment, with the programs and libraries of `unpacked` folders first."""
    programs = [str(folder / part) for folder in folders for part in ("usr/sbin", "usr/bin", "sbin", "bin")]
    libraries = [str(path) for folder in folders for path in folder.glob("**/lib/*-linux-gnu")]
    return os.environ | {"PATH": ":".join([*programs, _search_path()]), "LD_LIBRARY_PATH": ":".join(libraries)}


def conda(program, *specs):
    """The path of `program` in a conda-forge environment of `specs` (by default its namesake)."""
    specs = specs or (program,)

    def create(folder):
        if not shutil.which("micromamba"):
            pytest.fail(f"micromamba is needed to install {' '.join(specs)} from conda-forge", pytrace=False)
        announce(f"installing from conda-forge into {folder}: {' '.join(specs)}")
        with locked("conda"):
            run("micromamba", "create", "-qy", "-p", folder / "env", "--override-channels", "-c", "conda-forge", *specs)

    path = cached(f"conda-{specs[0].split('=')[0]}", create, key=specs) / "env/bin" / program
    return path if path.exists() else pytest.fail(f"{' '.join(specs)} holds no {program}", pytrace=False)


def cached(name, build, key=()):
    """A folder that `build(folder)` fills once for each `key`. An interrupted build starts again."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:10]}"
    finished = folder / ".finished"
    if not finished.exists():
        with locked(folder.name):
            if not finished.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                finished.touch()
    return folder


@contextlib.contextmanager
def locked(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run(*command, **options):
    """The command's output. If it fails, so does the test, with that output."""
    words = [str(word) for word in command]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    if done.returncode:
        output = done.stdout[-4000:] + done.stderr[-4000:]
        pytest.fail(f"{' '.join(words)} ended with status {done.returncode}:\n{output}", pytrace=False)
    return done.stdout


def announce(message):
    print(message, file=sys.stderr)
    with open(_ANNOUNCEMENTS, "a") as log:
        print(message, file=log)


def pytest_configure(config):
    config.stash[_announced_before] = _ANNOUNCEMENTS.stat().st_size if _ANNOUNCEMENTS.exists() else 0


def pytest_terminal_summary(terminalreporter, config):
    # pytest hides what a passing test printed, and xdist's workers have no terminal.
    if _ANNOUNCEMENTS.exists() and (news := _ANNOUNCEMENTS.read_bytes()[config.stash[_announced_before] :]):
        terminalreporter.section("installed for these tests")
        terminalreporter.write(news.decode())


def _search_path():
    return f"{os.environ['PATH']}:/usr/sbin:/sbin"


def _find(program):
    found = shutil.which(program, path=_search_path())
    return Path(found) if found else None


def _apt(*arguments):
    sudo = ["sudo"] if os.geteuid() else []
    patient = ["-o", "DPkg::Lock::Timeout=600", "-o", "Acquire::Retries=3"]
    run(*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-y", "-qq", *patient, *arguments)

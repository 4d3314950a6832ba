"""Installs Python packages into a folder, for the system's Python, which is the one that containers see."""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

from skillyard.errors import InvalidRequest

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def install(requirements: Sequence[str], folder: Path) -> str:
    """The digest of the names and versions that were installed."""
    command = [*_installer(), "--quiet", "--target", str(folder), "--", *requirements]
    # Containers run as another user, who must be able to read them.
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, umask=0o022)
    if done.returncode:
        raise InvalidRequest(
            f"The packages could not be installed, and the image is as it was.\n{done.stderr.strip()[-2000:]}",
            code="package_not_installed",
        )
    pins = sorted(f"{each.name.lower()}=={each.version}\n" for each in distributions(path=[str(folder)]))
    return f"sha256:{hashlib.sha256(''.join(pins).encode()).hexdigest()}"


def _installer() -> list[str]:
    python = shutil.which("python3", path=_SYSTEM_PATH)
    if python and importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "--python", python, "install", "--disable-pip-version-check"]
    if python and (uv := shutil.which("uv") or os.environ.get("UV")):
        return [uv, "pip", "install", "--compile-bytecode", "--python", python]
    raise InvalidRequest(
        "Adding packages needs the system's python3, and either uv or pip in Skillyard's environment.",
        code="package_not_installed",
    )

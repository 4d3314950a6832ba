"""Files that are usually uploaded by accident: secrets, and installed dependencies. They are reported, and kept."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from skillyard.notices import Notice

_MAX_WARNINGS_PER_CODE = 20
_INSTALLED = re.compile(r"(?:[^/]+/)*?(?:\.venv|node_modules)(?=/)|.+(?=/pyvenv\.cfg$)")
_ENV_FILE = re.compile(r"\.env(?:\..+)?|.+\.env", re.IGNORECASE)
_SAMPLE = re.compile(r"\b(?:example|sample|template|dist)\b", re.IGNORECASE)
# Encoded data must follow the header, since documents and parsers name it too. In JSON, line ends are escaped.
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]){1,40}(?:[A-Za-z0-9+/]{60}|Proc-Type: 4,ENCRYPTED|Version: |Comment: )"
)
_PUTTY_KEY = b"PuTTY-User-Key-File-"
_EXPOSED = (
    "Every model and key that can use the skill can read it. Remove it, and replace any secret that was uploaded."
)


def review_accidents(files: Mapping[str, bytes]) -> Iterator[Notice]:
    """A warning names the file, and never quotes it."""
    folders = installed_folders(files)
    for folder in folders[:_MAX_WARNINGS_PER_CODE]:
        message = "These look like installed dependencies. Remove the folder: the server builds what a skill declares."
        yield Notice(code="installed_dependencies", path=folder, message=message)
    # Other people's packages are full of keys for their tests.
    inside = tuple(f"{folder}/" for folder in folders)
    own = [path for path in files if not path.startswith(inside)]
    for path in islice(filter(_is_env_file, own), _MAX_WARNINGS_PER_CODE):
        yield Notice(code="env_file", path=path, message=f"This file usually holds secrets. {_EXPOSED}")
    for path in islice((path for path in own if _holds_private_key(files[path])), _MAX_WARNINGS_PER_CODE):
        yield Notice(code="private_key", path=path, message=f"This file holds a private key. {_EXPOSED}")


def installed_folders(paths: Iterable[str]) -> list[str]:
    """Virtual environments and `node_modules`, but not those inside another."""
    return sorted({found[0] for found in map(_INSTALLED.match, paths) if found})


def refusal_advice(paths: Iterable[str]) -> str:
    """For a package that is refused: a real virtual environment has links that escape, or too many files."""
    folders = installed_folders(paths)
    return f" The package holds installed dependencies: remove {folders[0]}." if folders else ""


def _is_env_file(path: str) -> bool:
    name = posixpath.basename(path)
    return bool(_ENV_FILE.fullmatch(name)) and not _SAMPLE.search(name)


def _holds_private_key(content: bytes) -> bool:
    return content.startswith(_PUTTY_KEY) or _PRIVATE_KEY.search(content) is not None

"""Which skills a command opens and which it uses, told from its text. A path that a program computes is not seen."""

import posixpath
import re
from collections.abc import Collection
from typing import NamedTuple

from skillyard.skills.paths import is_manifest
from skillyard_workers.guest.layout import DATA, SKILLS

_SEARCHED_CHARACTERS = 32 << 10
_STATEMENT = re.compile(r"[^;&\n]+")
_WORD = re.compile(r"""[^\s'"`()\[\]<>|,=:]+""")
_PRINTERS = frozenset({"cat", "head", "tail", "sed", "awk", "nl", "less", "more", "bat", "open", ".read_text"})


class Mentions(NamedTuple):
    """Slugs. To open a skill is to print its SKILL.md. To use it is to do anything else in or with its folder."""

    opened: set[str]
    used: set[str]


def mentions(command: str, slugs: Collection[str], cwd: str | None = None) -> Mentions:
    """`command` is a shell command or Python code. `slugs` are those of the container's skills."""
    opened: set[str] = set()
    used: set[str] = set()
    folder = posixpath.join(DATA, cwd or "")
    for statement in _STATEMENT.findall(command[:_SEARCHED_CHARACTERS]):
        match _WORD.findall(statement):
            case ["cd", target, *_]:
                folder = posixpath.normpath(posixpath.join(folder, target))
            case ["read-skill", name, *_]:
                opened.add(_slug_at(name) or name)
            case [_, *_] as words:
                manifests = [posixpath.join(folder, word) for word in words if is_manifest(word)]
                if manifests and not _PRINTERS.isdisjoint(words):
                    opened.update(map(_slug_with_manifest, manifests))
                else:
                    used.update(_slug_at(posixpath.join(folder, word)) for word in words)
    return Mentions(set(slugs) if "*" in opened else opened.intersection(slugs), used.intersection(slugs))


def _slug_at(path: str) -> str:
    """Empty for a path outside the skills' folders."""
    return path.removeprefix(f"{SKILLS}/").partition("/")[0] if path.startswith(f"{SKILLS}/") else ""


def _slug_with_manifest(path: str) -> str:
    """A deeper SKILL.md is an ordinary file."""
    parent, slug = posixpath.split(posixpath.dirname(posixpath.normpath(path)))
    return slug if parent == SKILLS else ""

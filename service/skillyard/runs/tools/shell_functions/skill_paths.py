"""Helps a model that took a skill's relative path, such as `scripts/run.py`, for one in the working folder."""

import re
from collections.abc import Sequence

from skillyard.sessions.items import ShellAction
from skillyard.workspaces.calls import CommandOutput
from skillyard.workspaces.workspace import Workspace

_NOT_FOUND = re.compile(r"^.*(?:No such file|Cannot find module).*$", re.MULTILINE)
_RELATIVE_PATH = re.compile(r"""(?<![^\s'"=])(?:\./)?(\w[\w-]*(?:[./][\w-]+)+)(?![^\s'";|&)])""")
_MAX_PATHS = 3
_MAX_COMMAND = 300
"""Characters. A longer command is not repeated to the model."""


async def skill_path_notes(action: ShellAction, outputs: Sequence[CommandOutput], workspace: Workspace) -> list[str]:
    """For each path that a command did not find, and that a skill has: where it is."""
    notes = []
    for command, output in zip(action.commands, outputs, strict=True):
        errors = "".join(_NOT_FOUND.findall(output.stderr))
        paths = (match for match in _RELATIVE_PATH.finditer(command) if match[1] in errors) if errors else ()
        for match in list(paths)[:_MAX_PATHS]:
            if found := await workspace.paths_in_skills(match[1]):
                notes.append(_note(command, match, found))
    return notes


def _note(command: str, match: re.Match[str], found: list[str]) -> str:
    where = f"{match[1]} is in a skill's folder, not in the working folder."
    if len(found) > 1 or len(command) > _MAX_COMMAND:
        return f"{where} Use its full path: {' or '.join(found[:_MAX_PATHS])}"
    return f"{where} Run this command instead: {command[: match.start()]}{found[0]}{command[match.end() :]}"

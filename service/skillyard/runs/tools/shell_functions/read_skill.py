"""`read_skill`: a skill's instructions, with its folder and files."""

import difflib

from msgspec import Struct
from msgspec.structs import replace

from skillyard.models import prompt
from skillyard.runs.loop.tool import BadCall, arguments_of
from skillyard.runs.tools.shell_arguments import quote
from skillyard.runs.tools.shell_functions.base import Contents, ModelLimits, ShellFunction
from skillyard.sessions.items import FunctionCall, ShellAction
from skillyard.sessions.skill_reads import READ_SKILL, skill_read_by_command
from skillyard.workspaces.calls import DEFAULT_MAX_OUTPUT_LENGTH, CommandOutput
from skillyard.workspaces.records import AttachedSkill
from skillyard_workers.guest.layout import SKILLS

_MAX_LISTED_NAMES = 200
_MAX_SUGGESTIONS = 10
_HEADER_CHARACTERS = 5000
"""The most that `read-skill` prints besides the skill's text."""


class _Arguments(Struct, frozen=True):
    name: str


class ReadSkill(ShellFunction):
    name = READ_SKILL

    def definition(self, contents: Contents, limits: ModelLimits) -> prompt.Tool | None:
        if not contents.skills and not contents.library:
            return None
        names = (
            [skill.name for skill in contents.available_skills()] if len(contents.library) <= _MAX_LISTED_NAMES else []
        )
        return self._define(
            "Read a skill's instructions. When a task matches a skill, call this first, and then follow them.",
            name={"type": "string"} | ({"enum": names} if 0 < len(names) <= _MAX_LISTED_NAMES else {}),
        )

    def action(self, call: FunctionCall, contents: Contents, limits: ModelLimits) -> ShellAction:
        skill = _find(arguments_of(call, _Arguments).name, contents.available_skills())
        command = _command(_folder_name(skill), limits)
        return ShellAction(commands=[command], max_output_length=limits.max_bytes + _HEADER_CHARACTERS)


def with_room_for_skills(action: ShellAction, limits: ModelLimits) -> ShellAction:
    """Raises the default limit on output for a typed command that prints a skill, such as `cat SKILL.md`."""
    room = limits.max_bytes + _HEADER_CHARACTERS
    if action.max_output_length or room <= DEFAULT_MAX_OUTPUT_LENGTH:
        return action
    return replace(action, max_output_length=room) if any(map(skill_read_by_command, action.commands)) else action


def cut_skill_notes(action: ShellAction, outputs: list[CommandOutput], limits: ModelLimits) -> list[str]:
    """What to tell the model where a command printed a skill, and the output was cut all the same."""
    return [
        f"Part of SKILL.md is missing above. To read all of it, run: {_command(skill, limits)}"
        for command, output in zip(action.commands, outputs, strict=True)
        if output.stdout_digest and (skill := skill_read_by_command(command))
    ]


def _command(folder_name: str, limits: ModelLimits) -> str:
    return f"read-skill {quote(folder_name)} --max-bytes {limits.max_bytes}"


def _folder_name(skill: AttachedSkill) -> str:
    return skill.path.removeprefix(f"{SKILLS}/")


def _find(name: str, skills: list[AttachedSkill]) -> AttachedSkill:
    """By name, in any letter case. Models also send the path that the catalogue gives."""
    wanted = name.strip().casefold()
    for skill in skills:
        if wanted in (skill.name.casefold(), _folder_name(skill)) or f"{wanted}/".startswith(f"{skill.path}/"):
            return skill
    if not skills:
        raise BadCall("No skills are installed. Do the task without one.")
    if len(skills) > _MAX_LISTED_NAMES:
        raise BadCall(f"There is no skill called {name[:256]!r}. Search for the right one with find_skills.")
    closest = difflib.get_close_matches(name[:256], [skill.name for skill in skills], _MAX_SUGGESTIONS, cutoff=0)
    raise BadCall(f"There is no skill called {name[:256]!r}. Call it again with one of these: {', '.join(closest)}.")

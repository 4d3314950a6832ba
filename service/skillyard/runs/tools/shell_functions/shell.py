"""`shell` itself as a model meets it: its definition, the functions that come with it, and the text of a result."""

from collections.abc import Sequence

import msgspec

from skillyard.models import prompt
from skillyard.runs.tools.container_calls import warnings_for_model
from skillyard.runs.tools.shell_functions.base import ModelLimits, ShellFunction
from skillyard.runs.tools.shell_functions.find_skills import FindSkills
from skillyard.runs.tools.shell_functions.query import Query
from skillyard.runs.tools.shell_functions.read_skill import ReadSkill, cut_skill_notes
from skillyard.runs.tools.shell_functions.view import View
from skillyard.sessions.items import CommandResult, ShellAction
from skillyard.sessions.plain import SHELL, shell_text
from skillyard.tables.settings import TableSettings
from skillyard.workspaces.calls import ShellResult
from skillyard_workers.guest.layout import DATA

_HOSTED = (
    f"Run bash commands in a Linux container, in order, each in a fresh shell in {DATA} with no terminal or input. "
    "Files and background processes persist; cd and variables do not."
)
_COMMANDS = {"type": "array", "items": {"type": "string"}, "description": "Each is a whole command line."}
_LIMITS = {
    "timeout_ms": {"type": "integer", "description": "Default 120000."},
    "max_output_length": {"type": "integer", "description": "Characters. Default 16000."},
}
_YIELD = {"type": "integer", "description": "Return after this long, leaving the command running as a job."}


def shell_definition(description: str, **more: object) -> prompt.Tool:
    properties = {"commands": _COMMANDS, **_LIMITS, **more}
    return prompt.Tool(SHELL, description, {"type": "object", "properties": properties, "required": ["commands"]})


def hosted_definition(*sentences: str) -> prompt.Tool:
    return shell_definition(" ".join(filter(None, [_HOSTED, *sentences])), yield_ms=_YIELD)


def shell_functions(settings: TableSettings) -> list[ShellFunction]:
    return [ReadSkill(), FindSkills(), Query(settings), View()]


def command_results(ran: ShellResult) -> list[CommandResult]:
    return [msgspec.convert(msgspec.to_builtins(output), CommandResult) for output in ran.output]


def text_for_model(action: ShellAction, ran: ShellResult, limits: ModelLimits, notes: Sequence[str]) -> str:
    told = [*notes, *cut_skill_notes(action, ran.output, limits), *warnings_for_model(ran)]
    return shell_text(command_results(ran)) + "".join(f"\n\n[{note}]" for note in told)

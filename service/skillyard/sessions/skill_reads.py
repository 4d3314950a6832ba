"""Recognizes the calls in which a model read a skill's instructions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from skillyard.models.history import as_object
from skillyard.sessions.items import FunctionCall, FunctionOutput, PlainItem
from skillyard.sessions.plain import SHELL

READ_SKILL = "read_skill"
VIEW = "view"

_MAX_ARGUMENTS = 1000
"""A longer call is a script that does more than read a skill."""
_COMMAND = re.compile(
    r"""\bread-skill\s+['"]?([^\s'"\\;&|]+)"""
    r"""|\b(?:cat|view-file)\s[^;&|<>\n]*?([^\s/'"]+)/skill\.md"""
    r"""|\bcd\s+['"]?/skills/([^\s/'";&]+)[^|<>]*?\bcat\s+skill\.md""",
    re.IGNORECASE,
)
_OFFSET = re.compile(r"--offset \d+")


class SkillRead(NamedTuple):
    call: FunctionCall
    result: FunctionOutput


def skill_read_by_command(command: str) -> str | None:
    """The name of the folder whose SKILL.md a command prints."""
    found = _COMMAND.search(command) if len(command) <= _MAX_ARGUMENTS else None
    return next(filter(None, found.groups())) if found else None


def skill_reads(items: Sequence[PlainItem]) -> list[SkillRead]:
    """The latest reading of each skill, or of each part of one that was read in parts. The oldest comes first."""
    waiting: dict[str, tuple[str, FunctionCall]] = {}
    reads: dict[str, SkillRead] = {}
    for item in items:
        if isinstance(item, FunctionCall) and (subject := _subject(item)):
            waiting[item.call_id] = subject, item
        elif isinstance(item, FunctionOutput) and item.call_id in waiting:
            subject, call = waiting.pop(item.call_id)
            if item.status == "completed":
                reads.pop(subject, None)
                reads[subject] = SkillRead(call, item)
    return list(reads.values())


def _subject(call: FunctionCall) -> str | None:
    if call.name not in (READ_SKILL, VIEW, SHELL) or len(call.arguments) > _MAX_ARGUMENTS:
        return None
    if call.name == READ_SKILL:
        return str((as_object(call.arguments) or {}).get("name", ""))
    if call.name == VIEW:
        return skill_read_by_command(f"view-file {call.arguments}")
    # The words of an argument list, such as ["cat", "/skills/pdf/SKILL.md"], are joined first.
    skill = skill_read_by_command(re.sub(r'",\s*"', " ", call.arguments))
    return skill and " ".join([skill, *_OFFSET.findall(call.arguments)])

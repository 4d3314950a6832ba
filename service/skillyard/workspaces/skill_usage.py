"""What a shell call adds to the usage of its container's skills."""

from collections.abc import Sequence
from posixpath import basename

from skillyard.skills.mentions import mentions
from skillyard.skills.usage import Use
from skillyard.workspaces.calls import CommandOutput, Exit, ShellCall
from skillyard.workspaces.records import AttachedSkill
from skillyard_workers.guest.layout import SKILLS


def uses_of_call(call: ShellCall, outputs: Sequence[CommandOutput], skills: Sequence[AttachedSkill]) -> list[Use]:
    """A command that was stopped, or goes on as a job, has not failed. Standard input may be the program's code."""
    uses = []
    for command, output in zip(call.commands, outputs, strict=True):
        text = f"{command}\n{call.stdin or ''}"
        if output.ending == "not_run" or not (SKILLS in text or call.cwd):
            continue
        failed = output.outcome.exit_code != 0 if isinstance(output.outcome, Exit) else output.ending == "timed_out"
        by_slug = {basename(skill.path): skill for skill in skills}
        for skill in (by_slug[slug] for slug in mentions(text, by_slug, call.cwd).used):
            if skill.skill_id and skill.version:
                uses.append(Use(skill.skill_id, int(skill.version), commands=1, failed_commands=int(failed)))
    return uses

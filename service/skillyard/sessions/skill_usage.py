"""Which skills a response had, and which of them its model opened. Both are computed from its events alone."""

from collections.abc import Iterator, Sequence
from posixpath import basename

from skillyard.sessions.events import Body, ToolCalled, ToolReturned, WorkspaceClosed, WorkspaceOpened
from skillyard.sessions.items import CodeInterpreterCall, CodeLogs, ShellCall, ShellOutput
from skillyard.skills.mentions import mentions
from skillyard.skills.usage import Use
from skillyard.workspaces.records import AttachedSkill


def attached_skills(bodies: Sequence[Body]) -> list[AttachedSkill]:
    """Of a library, only the skills that were placed in the container."""
    states = (body for body in bodies if isinstance(body, WorkspaceOpened | WorkspaceClosed))
    return list({skill.path: skill for state in states for skill in state.skills}.values())


def opened_skills(bodies: Sequence[Body]) -> list[AttachedSkill]:
    """Those whose SKILL.md any agent read: with `read_skill`, a shell command or the code interpreter."""
    by_slug = {basename(skill.path): skill for skill in attached_skills(bodies)}
    if not by_slug:
        return []
    opened = {slug for command in _commands_with_output(bodies) for slug in mentions(command, by_slug).opened}
    return [skill for slug, skill in by_slug.items() if slug in opened]


def uses_of_response(bodies: Sequence[Body]) -> list[Use]:
    opened = {skill.path for skill in opened_skills(bodies)}
    return [
        Use(skill.skill_id, int(skill.version), attached=1, opened=int(skill.path in opened))
        for skill in attached_skills(bodies)
        if skill.skill_id and skill.version
    ]


def _commands_with_output(bodies: Sequence[Body]) -> Iterator[str]:
    """The exit code says too little: `cat SKILL.md && ./broken` has shown the file. `read_skill` is a command too."""
    waiting: dict[str, list[str]] = {}
    for body in bodies:
        match body:
            case ToolCalled(item=ShellCall() as call):
                waiting[call.call_id] = call.action.commands
            case ToolReturned(item=ShellOutput() as done):
                commands = waiting.pop(done.call_id, [])
                yield from (command for command, result in zip(commands, done.output, strict=False) if result.stdout)
            case ToolReturned(item=CodeInterpreterCall(code=str(code), outputs=[CodeLogs(logs=logs), *_])) if logs:
                yield code

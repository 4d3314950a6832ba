"""Hosted items as the plain ones that any model can be shown. This is how a stateless client's history is read."""

from functools import singledispatch

import msgspec

from skillyard.errors import InvalidRequest
from skillyard.sessions.items import (
    BaseItem,
    CommandResult,
    Exit,
    FunctionCall,
    FunctionOutput,
    Message,
    PlainItem,
    Reasoning,
    ShellCall,
    ShellOutput,
)

SHELL = "shell"


@singledispatch
def plain(item: BaseItem) -> list[PlainItem]:
    """A hosted tool registers its items with `@plain.register`, whether or not a request switches it on."""
    if isinstance(item, Message | Reasoning | FunctionCall | FunctionOutput):
        return [item]
    raise InvalidRequest(
        f"Items of type {item.__struct_config__.tag} cannot be shown to a model here.",
        code="unsupported_item",
        param="input",
    )


@plain.register
def _(item: ShellCall) -> list[PlainItem]:
    given = {name: value for name, value in msgspec.structs.asdict(item.action).items() if value is not None}
    arguments = msgspec.json.format(msgspec.json.encode(given), indent=0).decode()
    return [FunctionCall(id=item.id, call_id=item.call_id, name=SHELL, arguments=arguments)]


@plain.register
def _(item: ShellOutput) -> list[PlainItem]:
    return [FunctionOutput(id=item.id, call_id=item.call_id, output=shell_text(item.output))]


def shell_text(results: list[CommandResult]) -> str:
    """Unescaped, since small models misread output that is quoted as JSON, and all models pay for the escapes."""
    sections = []
    for number, result in enumerate(results, 1):
        outcome = f"exit code {result.outcome.exit_code}" if isinstance(result.outcome, Exit) else "timeout"
        lines = [f"[command {number}: {outcome}]" if len(results) > 1 else f"[{outcome}]"]
        if result.stdout:
            lines.append(result.stdout.removesuffix("\n"))
        if result.stderr:
            lines += ["[stderr]", result.stderr.removesuffix("\n")]
        sections.append("\n".join(lines))
    return "\n\n".join(sections)

"""Makes a history that any provider wrote acceptable to the one that reads it next."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from skillyard.models.prompt import Content, Message, Prompt, Reasoning, Role, Text, ToolCall, ToolResult

Placed = tuple[Role, Content]

_NO_RESULT = (Text("This call has no result."),)
# Some models read meaning in their own ids, such as `functions.shell:0`, so these are changed only where they must be.
_ANY_ID = re.compile(r".{1,64}")
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_UNSAFE_IN_ID = re.compile(r"[^a-zA-Z0-9_-]")


def portable(messages: Sequence[Message], issuer: str | None, ids: re.Pattern[str] = _ANY_ID) -> list[Placed]:
    """Each call is followed by one result, and only `issuer`'s seals remain.

    What comes of a message depends on no later turn, so a growing history keeps its prefix and upstream caches hit.
    """
    parts = [(message.role, kept) for message in messages for part in message.content if (kept := _open(part, issuer))]
    return _paired(parts, ids)


def with_one_system(prompt: Prompt, issuer: str | None, ids: re.Pattern[str] = _ANY_ID) -> tuple[str, list[Placed]]:
    """For protocols with one place for instructions, at the top. Later ones stay where they are, marked."""
    leading = next((at for at, message in enumerate(prompt.messages) if message.role != "system"), len(prompt.messages))
    system = [prompt.instructions, *(text_of(message.content) for message in prompt.messages[:leading])]
    rest = [
        Message("user", (Text(f"<system>\n{text_of(message.content)}\n</system>"),))
        if message.role == "system"
        else message
        for message in prompt.messages[leading:]
    ]
    return "\n\n".join(filter(None, system)), portable(rest, issuer, ids)


def text_of(parts: Iterable[Content]) -> str:
    return "\n\n".join([part.text for part in parts if isinstance(part, Text)])


def as_text(reasoning: Reasoning) -> Text | None:
    return Text(f"<reasoning>\n{reasoning.text}\n</reasoning>") if reasoning.text.strip() else None


def as_object(text: str) -> dict[str, Any] | None:
    try:
        return _decode_object(text)
    except (msgspec.DecodeError, RecursionError):
        return None


def _open(part: Content, issuer: str | None) -> Content | None:
    if isinstance(part, Text):
        return part if part.text else None
    if not isinstance(part, (Reasoning, ToolCall)):
        return part
    if part.sealed and (part.sealed.issuer != issuer or as_object(part.sealed.data) is None):
        part = replace(part, sealed=None)
    if isinstance(part, Reasoning):
        return part if part.sealed else as_text(part)
    if as_object(part.arguments) is None:
        # Servers parse the history's arguments too, and some answer 500 when they cannot.
        wrapped = {"invalid_json": part.arguments} if part.arguments.strip() else {}
        return replace(part, arguments=msgspec.json.encode(wrapped).decode())
    return part


def _paired(parts: list[Placed], ids: re.Pattern[str]) -> list[Placed]:
    """Puts the results of a turn's calls right after it, in the calls' order, and makes the ids safe and distinct."""
    results: dict[int, ToolResult] = {}
    waiting: dict[str, list[int]] = {}
    strays = set()
    for at, (_, part) in enumerate(parts):
        if isinstance(part, ToolCall):
            waiting.setdefault(part.id, []).append(at)
        elif isinstance(part, ToolResult):
            if calls := waiting.get(part.call_id):
                results[calls.pop()] = part
            else:
                strays.add(at)

    used: set[str] = set()
    ordered: list[Placed] = []
    due: list[Placed] = []
    for at, (role, part) in enumerate(parts):
        if due and role != "assistant":
            ordered += due
            due = []
        if isinstance(part, ToolCall):
            result = results.get(at) or ToolResult(part.id, _NO_RESULT, is_error=True)
            if part.id in used or not ids.fullmatch(part.id):
                part = replace(part, id=f"{_UNSAFE_IN_ID.sub('_', part.id)[:50]}_{at}")
                result = replace(result, call_id=part.id)
            used.add(part.id)
            ordered.append((role, part))
            due.append(("tool", result))
        elif not isinstance(part, ToolResult):
            ordered.append((role, part))
        elif at in strays:
            ordered += [("user", inner) for inner in (Text(f"The result of call {part.call_id}:"), *part.content)]
    return ordered + due

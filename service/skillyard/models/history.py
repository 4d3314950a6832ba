"""Makes a history that any provider wrote acceptable to the one that reads it next."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from skillyard.models.prompt import Content, Message, Prompt, Reasoning, Role, Text, ToolCall, ToolResult

_NO_RESULT = (Text("This call has no result."),)
_UNSAFE_IN_ID = re.compile(r"[^a-zA-Z0-9_-]")


def portable(messages: Sequence[Message], issuer: str | None) -> list[Message]:
    """Neighbours differ in role, each call is followed by one result, and only `issuer`'s seals remain.

    What comes of a message depends on no later turn, so a growing history keeps its prefix and upstream caches hit.
    """
    parts = [(message.role, kept) for message in messages for part in message.content if (kept := _open(part, issuer))]
    return [
        Message(role, tuple(part for _, part in group)) for role, group in groupby(_paired(parts), lambda pair: pair[0])
    ]


def with_one_system(prompt: Prompt, issuer: str | None) -> tuple[str, list[Message]]:
    """For protocols with one place for instructions, at the top. Later ones stay where they are, marked."""
    leading = next((at for at, message in enumerate(prompt.messages) if message.role != "system"), len(prompt.messages))
    system = [prompt.instructions, *(text_of(message.content) for message in prompt.messages[:leading])]
    rest = [
        Message("user", (Text(f"<system>\n{text_of(message.content)}\n</system>"),))
        if message.role == "system"
        else message
        for message in prompt.messages[leading:]
    ]
    return "\n\n".join(filter(None, system)), portable(rest, issuer)


def text_of(parts: Iterable[Content]) -> str:
    return "\n\n".join(part.text for part in parts if isinstance(part, Text))


def as_text(reasoning: Reasoning) -> Text | None:
    return Text(f"<reasoning>\n{reasoning.text}\n</reasoning>") if reasoning.text.strip() else None


def as_object(text: str) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None


def _open(part: Content, issuer: str | None) -> Content | None:
    match part:
        case Text() if not part.text:
            return None
        case Reasoning() | ToolCall() if part.sealed and (
            part.sealed.issuer != issuer or as_object(part.sealed.data) is None
        ):
            return _open(replace(part, sealed=None), issuer)
        case Reasoning(sealed=None):
            return as_text(part)
        case ToolCall() if as_object(part.arguments) is None:
            # Servers parse the history's arguments too, and some answer 500 when they cannot.
            wrapped = {"invalid_json": part.arguments} if part.arguments.strip() else {}
            return replace(part, arguments=msgspec.json.encode(wrapped).decode())
    return part


def _paired(parts: list[tuple[Role, Content]]) -> Iterator[tuple[Role, Content]]:
    """Puts the results of a turn's calls right after it, in the calls' order, and makes the ids safe and distinct."""
    results: dict[int, ToolResult] = {}
    waiting: dict[str, list[int]] = {}
    strays = set()
    for at, (_, part) in enumerate(parts):
        if isinstance(part, ToolCall):
            waiting.setdefault(part.id, []).append(at)
        elif isinstance(part, ToolResult):
            if waiting.get(part.call_id):
                results[waiting[part.call_id].pop()] = part
            else:
                strays.add(at)

    used: set[str] = set()
    due: list[tuple[Role, Content]] = []
    for at, (role, part) in enumerate(parts):
        if role != "assistant":
            yield from due
            due = []
        if isinstance(part, ToolCall):
            safe = _UNSAFE_IN_ID.sub("_", part.id)[:64]
            safe = f"{safe[:50]}_{at}" if not safe or safe in used else safe
            used.add(safe)
            yield role, replace(part, id=safe)
            due.append(("tool", replace(results.get(at, ToolResult("", _NO_RESULT, is_error=True)), call_id=safe)))
        elif not isinstance(part, ToolResult):
            yield role, part
        elif at in strays:
            yield from (("user", inner) for inner in (Text(f"The result of call {part.call_id}:"), *part.content))
    yield from due

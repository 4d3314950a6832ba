"""One agent's context: plain items, and the messages that they make."""

import hashlib
from collections.abc import Container, Iterable, Sequence

import msgspec

from skillyard.fairness import compute
from skillyard.models import prompt, tokens
from skillyard.sessions.events import Configured
from skillyard.sessions.items import (
    FunctionCall,
    FunctionOutput,
    InputFile,
    InputImage,
    InputText,
    Item,
    Message,
    Part,
    PlainItem,
    Reasoning,
    text_of,
    user_message,
)
from skillyard.sessions.summary import Summary

CATALOGUE = "catalogue"
WORKSPACE_MAP = "workspace"
_NOTE = "note_"
_SUMMARY = "summary"
_IMAGE_DROPPED = InputText("[The image is no longer shown, to save room. View it again if you need it.]")
_NO_RESULT = "No result was recorded for this call."


class _Converted(msgspec.Struct, frozen=True):
    """The messages of the first `count` of `items`."""

    items: list[PlainItem]
    count: int = 0
    messages: tuple[prompt.Message, ...] = ()
    size: int = 0


class Context:
    """`items` is added to or replaced, and never edited."""

    def __init__(self) -> None:
        self.items: list[PlainItem] = []
        self._cached = self._latest = _Converted(self.items)
        self.configured = Configured()

    def add_note(self, topic: str, text: str) -> None:
        # The topic is in the id, so the message is still recognized as a note when a client sends it back.
        self.items.append(user_message(text, id=_NOTE + topic))

    def note(self, topic: str) -> Message | None:
        """The latest note on this topic."""
        latest = (item for item in reversed(self.items) if item.id == _NOTE + topic)
        return next((item for item in latest if isinstance(item, Message)), None)

    def standing(self) -> list[Message]:
        """What no compaction removes: the system messages, the latest catalogue and the latest workspace map."""
        notes = (self.note(CATALOGUE), self.note(WORKSPACE_MAP))
        return [*_system_messages(self.items), *(note for note in notes if note)]

    def compact(self, summary: Summary) -> None:
        standing = self.standing()
        self.items = [
            *_system_messages([*summary.kept, *standing]),
            *(message for message in [*standing, *summary.kept] if not is_system(message)),
        ]
        self.add_note(_SUMMARY, summary.lead_in + summary.summary)
        self.items += summary.recent

    def drop_images(self, call_ids: Container[str]) -> None:
        self.items = [
            without_images(item) if isinstance(item, FunctionOutput) and item.call_id in call_ids else item
            for item in self.items
        ]

    def unanswered(self) -> list[FunctionCall]:
        return _unanswered(self.items)

    def messages(self) -> tuple[prompt.Message, ...]:
        return self._convert().messages

    def size(self) -> int:
        """In estimated tokens."""
        return self._convert().size

    async def convert(self) -> None:
        """Does the work of the next `messages` or `size` now, where it does not hold up the event loop."""
        converted = self._cached.count if self._cached.items is self.items else 0
        await compute(len(self.items) - converted, self._convert)

    def _convert(self) -> _Converted:
        """Caches the messages up to a point where every call has its result, since later items cannot change those."""
        if self._latest.items is self.items and self._latest.count == len(self.items):
            return self._latest
        cached = self._cached if self._cached.items is self.items else _Converted(self.items)
        rest = self.items[cached.count :]
        added = messages_of(paired(rest))
        size = cached.size + sum(map(tokens.estimate_message, added))
        whole = self._latest = _Converted(cached.items, cached.count + len(rest), cached.messages + added, size)
        if rest and not by_model(rest[-1]) and not _unanswered(rest):
            self._cached = whole
        return whole

    def digest(self) -> str:
        """Leaves out phases, as stored digests do. Many clients drop them from the items that they send back."""
        messages = [prompt.Message(each.role, tuple(map(_without_phase, each.content))) for each in self.messages()]
        return "sha256:" + hashlib.sha256(msgspec.json.encode(messages)).hexdigest()

    def transcript(self) -> str:
        """The context as text. Each summarizing call is shown a range of it."""
        return "".join(map(transcribe, paired(self.items)))


def is_summary(item: PlainItem) -> bool:
    return item.id == _NOTE + _SUMMARY


def is_note(item: PlainItem) -> bool:
    return item.id.startswith(_NOTE)


def is_system(item: Item) -> bool:
    return isinstance(item, Message) and item.role in ("system", "developer")


def by_model(item: PlainItem) -> bool:
    return item.role == "assistant" if isinstance(item, Message) else not isinstance(item, FunctionOutput)


def images_of(result: FunctionOutput) -> list[InputImage]:
    return [] if isinstance(result.output, str) else [part for part in result.output if isinstance(part, InputImage)]


def without_images(result: FunctionOutput) -> FunctionOutput:
    if isinstance(result.output, str):
        return result
    parts = [_IMAGE_DROPPED if isinstance(part, InputImage) else part for part in result.output]
    return msgspec.structs.replace(result, output=parts)


def _unanswered(items: Iterable[PlainItem]) -> list[FunctionCall]:
    waiting: dict[str, FunctionCall] = {}
    for item in items:
        if isinstance(item, FunctionCall):
            waiting[item.call_id] = item
        elif isinstance(item, FunctionOutput):
            waiting.pop(item.call_id, None)
    return list(waiting.values())


def _system_messages(items: Iterable[PlainItem]) -> list[Message]:
    return list({item.text: item for item in items if isinstance(item, Message) and is_system(item)}.values())


def paired(items: Sequence[PlainItem]) -> list[PlainItem]:
    """Each turn of the model, followed by one result for each of its calls, in the order of the calls.

    Results are logged as they finish, and erasure can take either half of a pair; upstreams accept neither.
    """
    waiting: dict[str, int] = {}
    results: dict[int, FunctionOutput] = {}
    for position, item in enumerate(items):
        if isinstance(item, FunctionCall):
            waiting[item.call_id] = position
        elif isinstance(item, FunctionOutput) and item.call_id in waiting:
            results[waiting.pop(item.call_id)] = item

    ordered: list[PlainItem] = []
    pending_results: list[PlainItem] = []
    for position, item in enumerate(items):
        if not by_model(item):
            ordered += pending_results
            pending_results.clear()
        if isinstance(item, FunctionCall):
            pending_results.append(
                results.get(position) or FunctionOutput(call_id=item.call_id, output=_NO_RESULT, status="incomplete")
            )
        if not isinstance(item, FunctionOutput):
            ordered.append(item)
    return ordered + pending_results


def messages_of(items: Sequence[PlainItem]) -> tuple[prompt.Message, ...]:
    messages = []
    seals = (item.seal for item in items if isinstance(item, Reasoning))
    call_seals = {seal.call_id: prompt.Sealed(seal.issuer, seal.sealed) for seal in seals if seal and seal.call_id}
    for item in items:
        match item:
            case Message():
                role: prompt.Role = "system" if item.role == "developer" else item.role
                phase = item.phase if role == "assistant" and item.phase else None
                messages.append(prompt.Message(role, tuple(_content(part, phase) for part in item.content)))
            case Reasoning():
                seal = item.seal
                sealed = prompt.Sealed(seal.issuer, seal.sealed) if seal and not seal.call_id else None
                if item.text or sealed:
                    messages.append(prompt.Message("assistant", (prompt.Reasoning(item.text, sealed),)))
            case FunctionCall():
                call = prompt.ToolCall(item.call_id, item.name, item.arguments, call_seals.get(item.call_id))
                messages.append(prompt.Message("assistant", (call,)))
            case FunctionOutput():
                parts = [prompt.Text(item.output)] if isinstance(item.output, str) else map(_content, item.output)
                shown = tuple(part for part in parts if not isinstance(part, prompt.Document))
                result = prompt.ToolResult(item.call_id, shown, is_error=item.status == "incomplete")
                messages.append(prompt.Message("tool", (result,)))
    return tuple(messages)


def _content(part: Part, phase: prompt.Phase | None = None) -> prompt.Text | prompt.Image | prompt.Document:
    if isinstance(part, InputImage):
        return prompt.Image(part.image_url or "", part.detail)
    if isinstance(part, InputFile):
        return prompt.Document(part.filename or "", part.file_data or "")
    return prompt.Text(text_of([part]), phase)


def _without_phase(part: prompt.Content) -> prompt.Content:
    return prompt.Text(part.text) if isinstance(part, prompt.Text) else part


def transcribe(item: PlainItem) -> str:
    match item:
        case Message():
            return f"<{item.role}>\n{item.text}\n"
        case Reasoning():
            return f"<reasoning>\n{item.text}\n"
        case FunctionCall():
            return f"<call {item.name}>\n{item.arguments}\n"
        case FunctionOutput():
            return f"<result>\n{item.text}\n"

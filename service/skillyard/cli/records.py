"""Reading, saving and printing sessions, from a server or from a local archive."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from skillyard import Client
from skillyard.cli.output import plain, say
from skillyard.client.disk import replacing
from skillyard.client.types.sessions import ImportedSession
from skillyard.journal.events import Event
from skillyard.models import prompt
from skillyard.portability.archive.files import opened, packed
from skillyard.portability.archive.verify import Verified, read_record, verify
from skillyard.portability.formats.plain import Format, render
from skillyard.portability.record import Record
from skillyard.portability.timeline import Block, Entry
from skillyard.sessions.events import ROOT

_COLOURS = {"user": "green", "assistant": "cyan", "call": "yellow", "failure": "red", "compaction": "magenta"}


def as_events(found: Iterable[Any]) -> list[Event]:
    return msgspec.json.decode(msgspec.json.encode(list(found)), type=list[Event])


def from_server(client: Client, session_id: str) -> Record:
    head = client.sessions.get(session_id).head
    events = as_events(event.to_dict() for event in client.sessions.events(session_id))
    return Record(session_id=session_id, head=head, events=events)


def from_disk(path: Path) -> Record:
    with opened(path, blobs=False) as contents:
        return read_record(contents)


@contextmanager
def verified(path: Path) -> Iterator[Verified]:
    with opened(path) as contents:
        yield verify(contents)


def exported(path: Path, format: Format, head: str | None, *, history: bool = True) -> Iterator[bytes]:
    if format == "archive":
        with verified(path) as archive:
            part = archive.record.up_to(head) if head else archive.record
            yield from packed(archive, part if history else part.without_history())
    else:
        record = from_disk(path)
        yield render(record.up_to(head) if head else record, format)


def save(chunks: Iterable[bytes], target: Path) -> None:
    """Write the file atomically; `-` is standard output."""
    if str(target) == "-" and sys.stdout.isatty():
        chunks = [plain(b"".join(chunks).decode(errors="surrogateescape")).encode()]
    if str(target) == "-":
        sys.stdout.buffer.writelines(chunks)
        return
    with replacing(target) as file:
        file.writelines(chunks)


def send(client: Client, archive: Verified, *, store: bool, part: Record | None = None) -> ImportedSession:
    return client.sessions.import_(lambda: packed(archive, part), store=store)


def print_timeline(entries: Iterable[Entry]) -> None:
    for entry in entries:
        step = f"  (step {entry.step})" if entry.step and entry.kind in ("assistant", "call", "compaction") else ""
        agent = "" if entry.agent == ROOT else f"{entry.agent}: "
        time = f"  {entry.time}" if entry.kind == "response" else ""
        say(" ".join(f"{agent}{entry.title}".splitlines()) + step + time, fg=_COLOURS.get(entry.kind, "blue"))
        for block in entry.blocks:
            _print_block(block)
        for artifact in entry.artifacts:
            _print_block(Block("output", f"wrote {artifact.path}  {artifact.digest}"))
        say()


def print_prompt(asked: prompt.Prompt) -> None:
    sections = [("instructions", asked.instructions)] if asked.instructions else []
    for tool in asked.tools:
        sections.append((f"tool {tool.name}", f"{tool.description}\n{msgspec.json.encode(tool.parameters).decode()}"))
    sections += [_section(message.role, part) for message in asked.messages for part in message.content]
    for title, text in sections:
        say(title, fg="blue")
        _print_block(Block("prose", text))
        say()


def _section(role: str, part: prompt.Content) -> tuple[str, str]:
    match part:
        case prompt.Text():
            return role, part.text
        case prompt.Reasoning():
            return "reasoning" + (f", sealed by {part.sealed.issuer}" if part.sealed else ""), part.text
        case prompt.ToolCall():
            return f"call {part.id} of {part.name}", part.arguments
        case prompt.ToolResult():
            return f"result of {part.call_id}", "\n".join(_section(role, inner)[1] for inner in part.content)
        case prompt.Image() | prompt.Document():
            return f"{role}, {part.__struct_config__.tag}", part.url.partition(",")[0]


def _print_block(block: Block) -> None:
    """Indented, so that no text can pass for a heading."""
    if block.label:
        say(f"  [{block.label}]" + (f" in full: {block.digest}" if block.digest else ""), dim=True)
    text = f"$ {block.text}" if block.style == "command" else block.text
    if text:
        say("\n".join(f"  {line}" for line in text.removesuffix("\n").split("\n")))

"""What an archive holds, and under which names."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from skillyard.errors import InvalidRequest
from skillyard.journal.events import Event, heads
from skillyard.portability.formats.markdown import transcript
from skillyard.portability.record import Record, referenced_by
from skillyard.storage.digests import digest_of, hex_of

FORMAT_VERSION = 1
# For an archive that omits history. A reader of version 1 would take it for a damaged one.
OMITTING_FORMAT_VERSION = 2
MANIFEST = "manifest.json"
EVENTS = "events.jsonl"
TRANSCRIPT = "transcript.md"
BLOBS = "blobs/sha256"
UPDATING = ".updating"

DOCUMENT = re.compile(
    r"manifest\.json|events\.jsonl|transcript\.md|containers/(?P<container>[\w-]{1,128})\.jsonl", re.A
)
BLOB = re.compile(r"blobs/sha256/[0-9a-f]{64}")


class ManifestEntry(Struct, frozen=True):
    digest: str
    bytes: int


class Manifest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    format_version: int
    session_id: str | None
    head: str | None
    heads: list[str]
    events: int
    files: dict[str, ManifestEntry]
    omitted: list[str] = []


class Contents(Struct, frozen=True):
    """An archive as it was found, not yet trusted. Its documents are in memory, and its blobs below `root`."""

    documents: dict[str, bytes]
    root: Path
    updating: bool = False


def invalid(what: str) -> InvalidRequest:
    return InvalidRequest(f"The archive is not valid: {what}.", code="invalid_archive")


def blob_name(digest: str) -> str:
    return f"{BLOBS}/{hex_of(digest)}"


def container_log_name(container_id: str) -> str:
    return f"containers/{container_id}.jsonl"


def lines(log: list[Event]) -> bytes:
    return msgspec.json.Encoder().encode_lines(log)


def documents(record: Record) -> dict[str, bytes]:
    """Every file but the blobs, the manifest first. They depend on the record alone: no clock, no host."""
    files = {EVENTS: lines(record.events), TRANSCRIPT: transcript(record).encode()}
    files |= {container_log_name(id): lines(log) for id, log in sorted(record.containers.items()) if log}
    omitted = record.omitted and record.omitted & set().union(*referenced_by(record.events))
    manifest = Manifest(
        format_version=OMITTING_FORMAT_VERSION if omitted else FORMAT_VERSION,
        session_id=record.session_id,
        head=record.head,
        heads=heads(record.events),
        events=len(record.events),
        files={name: ManifestEntry(digest_of(content), len(content)) for name, content in files.items()},
        omitted=sorted(omitted),
    )
    return {MANIFEST: msgspec.json.format(msgspec.json.encode(manifest)) + b"\n", **files}

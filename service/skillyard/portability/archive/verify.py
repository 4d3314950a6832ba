"""From an archive's untrusted contents to a record, or to an error that names the first problem."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from skillyard.errors import InvalidRequest, SkillyardError
from skillyard.journal.events import Event, first_fault, heads
from skillyard.portability.archive import layout
from skillyard.portability.archive.layout import BLOBS, EVENTS, MANIFEST, TRANSCRIPT, Contents, Manifest, invalid
from skillyard.portability.record import Record
from skillyard.sessions import events
from skillyard.sessions.events import Fact
from skillyard.sessions.history import History
from skillyard.sessions.items import Compaction
from skillyard.sessions.position import latest_event
from skillyard.sessions.summary import read_summary
from skillyard.sizes import format_size
from skillyard.storage import tree_format
from skillyard.storage.digests import describe, digest_of, is_digest
from skillyard.storage.trees import MAX_DEPTH, MAX_ENTRIES
from skillyard.workspaces import attributes
from skillyard.workspaces.records import trees_of

_MAX_TREE_BYTES = 256 << 20
_WITH_SNAPSHOT = (events.WorkspaceOpened, events.ShellRan, events.WorkspaceClosed)


class Verified(Struct, frozen=True):
    """`blobs` has the size of each blob that the events need. `head` is the manifest's: see `_head`."""

    record: Record
    root: Path
    blobs: dict[str, int]
    head: str | None


class _Versioned(Struct):
    format_version: int


def verify(contents: Contents) -> Verified:
    record = read_record(contents)
    sizes = {}
    for path in sorted((contents.root / BLOBS).glob("[0-9a-f]" * 64)):
        if path.is_symlink() or not path.is_file() or (blob := describe(path)).digest != f"sha256:{path.name}":
            raise invalid(f"blob sha256:{path.name} does not match its digest")
        sizes[blob.digest] = blob.size
    needed = needed_blobs(*record.references(), contents.root, sizes)
    bodies = [body for event in record.events if isinstance(body := Fact.of(event).body, _WITH_SNAPSHOT)]
    for digest in {body.snapshot for body in bodies if body.snapshot} - record.omitted:
        kinds = {name: entry.kind for name, entry in read_tree(contents.root, digest).items()}
        if kinds != {"data": "folder", "home": "folder"}:
            raise invalid(f"snapshot {digest} does not consist of the folders data and home")
    _check_attributes(contents.root, {body.attributes for body in bodies if body.attributes} - record.omitted)
    return Verified(record, contents.root, needed, _manifest(contents).head)


def read_record(contents: Contents) -> Record:
    """Checks all but the blobs."""
    manifest = _manifest(contents)
    files = {}
    for name in (EVENTS, TRANSCRIPT):
        if name not in manifest.files:
            raise invalid(f"{MANIFEST} does not list {name}")
    for name, listed in manifest.files.items():
        if name not in contents.documents:
            raise invalid(f"{name!r} is missing")
        # While a folder is being updated, its logs may be ahead of its manifest.
        files[name] = contents.documents[name][: listed.bytes if contents.updating else None]
    if unlisted := sorted(contents.documents.keys() - {MANIFEST, *files}) if not contents.updating else None:
        raise invalid(f"{MANIFEST} does not list {unlisted[0]}")

    log = _log(EVENTS, files[EVENTS], excerpt=False)
    if len(log) != manifest.events:
        raise invalid(f"{EVENTS} has {len(log)} events, and {MANIFEST} says {manifest.events}")
    has_head = any(event.id == manifest.head for event in log) if log else manifest.head is None
    if heads(log) != manifest.heads or not has_head:
        raise invalid(f"{EVENTS} does not end at the heads that {MANIFEST} names")
    names = filter(None, map(layout.DOCUMENT.fullmatch, files))
    containers = {name["container"]: _log(name[0], files[name[0]], excerpt=True) for name in names if name["container"]}
    for name, content in files.items():
        listed = manifest.files[name]
        stale = contents.updating and name == TRANSCRIPT
        if not stale and (digest_of(content), len(content)) != (listed.digest, listed.bytes):
            raise invalid(f"{name} does not match its digest in {MANIFEST}")

    record = Record(
        session_id=manifest.session_id,
        head=_head(manifest, log),
        events=log,
        containers=containers,
        omitted=frozenset(manifest.omitted),
    )
    _check_bodies(record)
    return record


def needed_blobs(blobs: set[str], trees: set[str], root: Path, sizes: dict[str, int]) -> dict[str, int]:
    """The part of `sizes` that these need. Each tree must be complete, state true sizes and be within the limits."""
    needed: dict[str, int] = {}
    extents: dict[str, tuple[int, int, int]] = {}

    def require(digest: str) -> int:
        if digest not in sizes:
            raise invalid(f"blob {digest[:71]!r} is missing")
        return needed.setdefault(digest, sizes[digest])

    def extent(digest: str, depth: int) -> tuple[int, int, int]:
        """A tree's bytes, entries and height."""
        if digest not in extents and depth <= MAX_DEPTH:
            if digest != tree_format.EMPTY and require(digest) > _MAX_TREE_BYTES:
                raise invalid(f"tree {digest} is over {format_size(_MAX_TREE_BYTES)}")
            size = count = height = 0
            for name, entry in read_tree(root, digest).items():
                below = extent(entry.digest, depth + 1) if entry.kind == "folder" else (0, 0, 0)
                if entry.size != (require(entry.digest) if entry.kind == "file" else below[0]):
                    raise invalid(f"tree {digest} gives the wrong size for {name!r}")
                size, count, height = size + entry.size, count + 1 + below[1], max(height, 1 + below[2])
            extents[digest] = size, count, height
        if digest not in extents or extents[digest][1] > MAX_ENTRIES or extents[digest][2] > MAX_DEPTH:
            raise invalid(f"tree {digest} has over {MAX_ENTRIES:,} entries, or is nested over {MAX_DEPTH} deep")
        return extents[digest]

    for digest in sorted(blobs):
        require(digest)
    for digest in sorted(trees):
        extent(digest, 0)
    return needed


def read_tree(root: Path, digest: str) -> dict[str, tree_format.Entry]:
    try:
        return {} if digest == tree_format.EMPTY else tree_format.decode((root / layout.blob_name(digest)).read_bytes())
    except ValueError as error:
        raise invalid(f"blob {digest} should be a tree, but {error}") from None


def _check_attributes(root: Path, trees: set[str]) -> None:
    @cache  # Successive captures share most of their pages.
    def key_range(page: str) -> tuple[str, str]:
        return attributes.check_page((root / layout.blob_name(page)).read_bytes())

    for digest in sorted(trees):
        try:
            attributes.check_pages(read_tree(root, digest), key_range)
        except ValueError as error:
            raise invalid(f"tree {digest} does not hold a snapshot's attributes: {error}") from None


def _manifest(contents: Contents) -> Manifest:
    if MANIFEST not in contents.documents:
        raise invalid(f"it has no {MANIFEST}")
    try:
        version = msgspec.json.decode(contents.documents[MANIFEST], type=_Versioned).format_version
        if version not in (layout.FORMAT_VERSION, layout.OMITTING_FORMAT_VERSION):
            raise InvalidRequest(
                f"The archive has format version {version}, and this release reads {layout.FORMAT_VERSION} "
                f"and {layout.OMITTING_FORMAT_VERSION}.",
                code="unsupported_archive_version",
            )
        manifest = msgspec.json.decode(contents.documents[MANIFEST], type=Manifest)
        if manifest.omitted and (version == layout.FORMAT_VERSION or not all(map(is_digest, manifest.omitted))):
            raise ValueError(f"`omitted` must hold digests, and needs format version {layout.OMITTING_FORMAT_VERSION}")
        return manifest
    except (ValueError, RecursionError) as error:
        raise invalid(f"{MANIFEST}: {error}") from None


def _head(manifest: Manifest, log: list[Event]) -> str | None:
    """After a turn that failed, was cancelled or was still running, release 0.1 named the event before that turn."""
    return manifest.head if manifest.head in manifest.heads else latest_event(log)


def _log(name: str, content: bytes, *, excerpt: bool) -> list[Event]:
    log = []
    decode = msgspec.json.Decoder(Event).decode
    for number, line in enumerate(content.splitlines(), 1):
        try:
            log.append(event := decode(line.decode()))
            datetime.fromisoformat(event.time)
            # These are stored as text, and PostgreSQL's cannot hold a NUL.
            if "\0" in f"{event.type}{event.agent}{event.time}":
                raise ValueError("its type, agent or time holds a NUL character")
        except (ValueError, RecursionError) as error:
            raise invalid(f"{name}, line {number}: {error}") from None
    if found := first_fault(log, outside=log[0].parent if excerpt and log else None):
        raise invalid(f"in {name}, {found}")
    return log


def _check_bodies(record: Record) -> None:
    """A valid hash chain can still hold invalid bodies, since anybody can make one."""
    for number, event in enumerate(record.events, 1):
        try:
            if body := Fact.of(event).body:
                _check_body(body)
        except (ValueError, RecursionError, SkillyardError) as error:
            raise invalid(f"in {EVENTS}, event {number} ({event.type}) cannot be read: {error}") from None
    try:
        History(record.facts())
    except RecursionError:
        raise invalid(f"in {EVENTS}, an event is nested too deep") from None


def _check_body(body: events.Body) -> None:
    library = body.library if isinstance(body, events.WorkspaceOpened) else None
    skills = trees_of(body.skills, library) if isinstance(body, events.WorkspaceOpened | events.WorkspaceClosed) else ()
    if not {*_workspace_trees(body), *skills} <= set(body.trees):
        raise ValueError("it names a snapshot, attributes or a skill that its `trees` lack")
    if not all(map(is_digest, body.blobs + body.trees)):
        raise ValueError("its `blobs` and `trees` must hold digests")
    if isinstance(body, events.ResponseStarted) and not 0 <= body.created_at < 2**53:
        raise ValueError("its `created_at` is not a time")
    if isinstance(item := events.item_of(body), Compaction):
        read_summary(item)


def _workspace_trees(body: events.Body) -> Iterator[str]:
    if isinstance(body, _WITH_SNAPSHOT):
        yield from filter(None, (body.snapshot, body.attributes))

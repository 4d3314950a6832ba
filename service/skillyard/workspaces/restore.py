"""Reading a snapshot from the store, and writing it into a guest."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping
from contextlib import aclosing

from msgspec.structs import replace

from skillyard.errors import Damaged, TooLarge
from skillyard.storage.checksums import LARGE_BYTES
from skillyard.storage.pieces import groups
from skillyard.storage.pins import BATCH_BLOBS, BATCH_BYTES
from skillyard.storage.storage import Storage
from skillyard.storage.trees import EMPTY, MAX_ENTRIES, Entry
from skillyard.workspaces import attributes as pages
from skillyard.workspaces.capture import DATA, HOME, tree_of
from skillyard_workers.channel import messages
from skillyard_workers.channel.guest import Guest
from skillyard_workers.channel.messages import Attributes, File, Folder, HardLink, Link

Contents = AsyncIterator[tuple[str, Entry, bytes | AsyncIterable[bytes]]]


async def restore(
    storage: Storage, project: str, snapshot: str, attributes: str | None, guest: Guest
) -> dict[str, Attributes]:
    """Returns the attributes that it chose for paths that had none stored, as in a snapshot of release 0.1."""
    stored, now = await read_attributes(storage, project, attributes), int(time.time()) * 10**9
    chosen = {}
    for area in (DATA, HOME):
        if (tree := await tree_of(storage, project, snapshot, area)) == EMPTY:
            continue
        entries = await _in_stored_order(storage, project, await storage.trees.walk(project, tree))
        wanted = {}
        for path, entry in entries.items():
            found = stored.get(f"{area.name}/{path}")
            if found is None or (entry.kind == "file" and found.executable != entry.executable):
                found = chosen[f"{area.name}/{path}"] = default_attributes(entry, now)
            wanted[path] = found
        async with aclosing(_for_guest(storage, project, entries, wanted)) as written:
            await guest.restore(area.root, written)
    return chosen


def default_attributes(entry: Entry, modified_ns: int) -> Attributes:
    return Attributes(0o644 if entry.kind == "file" and not entry.executable else 0o755, modified_ns)


async def read_attributes(storage: Storage, project: str, digest: str | None) -> dict[str, Attributes]:
    """By path in the snapshot, such as `data/a.txt`."""
    found: dict[str, Attributes] = {}
    if digest is None:
        return found
    folder = await storage.trees.read(project, digest)
    try:
        pages.check_folder(folder)
        async for _, _, content in contents(storage, project, folder):
            whole = content if isinstance(content, bytes) else b"".join([chunk async for chunk in content])
            found |= await asyncio.to_thread(pages.decode, whole)
            if len(found) > MAX_ENTRIES:
                raise TooLarge(f"The attributes list more than {MAX_ENTRIES:,} paths.", code="tree_too_large")
    except ValueError as error:
        raise Damaged(
            f"Tree {digest} does not hold a snapshot's attributes: {error}.", code="attributes_damaged", retry=False
        ) from error
    return found


async def contents(storage: Storage, project: str, entries: Mapping[str, Entry]) -> Contents:
    """Each entry with its bytes. Small files are read many at a time, since each read may be a round trip."""
    sized = ((item, item[1].size if _is_small(item[1]) else 0) for item in entries.items())
    for batch in groups(sized, BATCH_BYTES, BATCH_BLOBS):
        small = {entry.digest for _, entry in batch if _is_small(entry)}
        found = await asyncio.to_thread(storage.blobs.read_many_blocking, project, small)
        for path, entry in batch:
            if entry.kind != "file" or _is_small(entry):
                yield path, entry, found.get(entry.digest, b"")
            else:
                async with aclosing(storage.blobs.stream(project, entry.digest)) as chunks:
                    yield path, entry, chunks


async def _for_guest(
    storage: Storage, project: str, entries: Mapping[str, Entry], wanted: Mapping[str, Attributes]
) -> AsyncGenerator[messages.Entry]:
    first_names: dict[int, tuple[Entry, Attributes]] = {}
    async for path, entry, content in contents(storage, project, entries):
        attributes = wanted[path]
        if attributes.link_id and entry.kind != "folder":
            first = first_names.get(attributes.link_id)
            if first == (entry, attributes):
                yield HardLink(path, attributes)
                continue
            if first is None:
                first_names[attributes.link_id] = entry, attributes
            else:  # The file changed during its capture. A link would replace this name's content with another's.
                attributes = replace(attributes, link_id=0)
        if entry.kind == "file":
            yield File(path, content, entry.executable, attributes)
        else:
            yield Link(path, entry.target, attributes) if entry.kind == "link" else Folder(path, attributes)


async def _in_stored_order(storage: Storage, project: str, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Small files go last, in the order of their packs, so that each pack is read once. The rest keep their order."""
    small = {entry.digest for entry in entries.values() if _is_small(entry)}
    rank = {digest: n for n, digest in enumerate(await storage.blobs.in_stored_order(project, small))}
    return await asyncio.to_thread(
        lambda: dict(sorted(entries.items(), key=lambda item: rank[item[1].digest] if _is_small(item[1]) else -1))
    )


def _is_small(entry: Entry) -> bool:
    return entry.kind == "file" and entry.size < LARGE_BYTES

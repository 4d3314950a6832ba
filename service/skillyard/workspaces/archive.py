"""A tree as a tar stream."""

import asyncio
import tarfile
from collections.abc import AsyncGenerator, Mapping

from skillyard.storage.storage import Storage
from skillyard.storage.trees import Entry
from skillyard.workspaces.restore import contents, default_attributes
from skillyard_workers.channel.messages import Attributes

_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}
_CHUNK_BYTES = 256 << 10


async def tar(
    storage: Storage,
    project: str,
    entries: Mapping[str, Entry],
    modified_at: int,
    attributes: Mapping[str, Attributes] = {},
) -> AsyncGenerator[bytes]:
    """`modified_at` is the time of the paths that have no `attributes`."""
    pending = bytearray()
    async for path, entry, content in contents(storage, project, entries):
        pending += _header(path, entry, attributes.get(path) or default_attributes(entry, modified_at * 10**9))
        if isinstance(content, bytes):
            pending += content
        else:
            yield bytes(pending)
            pending.clear()
            async for chunk in content:
                yield chunk
        if entry.kind == "file":
            pending += bytes(-entry.size % tarfile.BLOCKSIZE)
        if len(pending) >= _CHUNK_BYTES:
            yield bytes(pending)
            pending.clear()
            await asyncio.sleep(0)  # Small files come in batches, and a quick client never makes the server wait.
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def _header(path: str, entry: Entry, attributes: Attributes) -> bytes:
    member = tarfile.TarInfo(path)
    member.type = _TYPES[entry.kind]
    member.size = entry.size if entry.kind == "file" else 0
    member.mode = attributes.mode
    member.linkname = entry.target
    member.mtime = attributes.modified_ns // 10**9
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")

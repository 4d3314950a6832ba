"""Looking into a blob store from outside, with none of the service's code."""

import re
import sqlite3
from contextlib import closing, suppress

import zstandard


def holds(stored, wanted):
    """Whether a stored object has these bytes. In a pack every compressed frame is searched, in the index or not."""
    if wanted in stored:
        return True
    if stored.startswith(b"skillyard-pack "):
        for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), stored):
            with suppress(zstandard.ZstdError):  # Those four bytes may also stand in an uncompressed chunk.
                if wanted in zstandard.decompress(memoryview(stored)[frame.start() :]):
                    return True
    return False


def packs_in(data_dir, project):
    return sorted(data_dir.glob(f"blobs/{project}/packs/sha256/*/*"))


def place_of(data_dir, project, digest, chunk=0):
    """The file that holds a blob, or one of its first chunks, and the offset there."""
    with closing(sqlite3.connect(data_dir / "catalog.db", timeout=60)) as db:
        query = (
            "SELECT pack, chunks.start FROM chunk_lists JOIN chunks USING (project) WHERE project = ? AND blob = ? "
            "AND chunk_lists.start = 0 AND id = lower(hex(substr(chunk_lists.chunks, ?, 20)))"
        )
        name, start = db.execute(query, [project, digest, 20 * chunk + 1]).fetchone() or (digest, 0)
    (path,) = (data_dir / "blobs" / project).rglob(name.removeprefix("sha256:"))
    return path, start


def flip_byte(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        flipped = bytes([file.read(1)[0] ^ 1])
        file.seek(offset)
        file.write(flipped)

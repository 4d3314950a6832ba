"""Finding damaged packs, chunks and index entries."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import sqlalchemy as sa
from msgspec import Struct

from skillyard.storage.digests import digest_of
from skillyard.storage.packs import index
from skillyard.storage.packs.format import Chunk, decode, split_ids
from skillyard.storage.packs.store import Packs
from skillyard.storage.schema import chunk_lists, chunks, packs

PackProblem = Literal["missing_pack", "altered_pack", "altered_chunk", "broken_chunk_index"]

_PARALLEL_READS = 4


class PackFault(Struct, frozen=True):
    problem: PackProblem
    digest: str | None
    message: str


def check_packs(stored: Packs) -> list[PackFault]:
    query = sa.select(packs.c.digest).where(packs.c.project == stored.project).order_by(packs.c.digest)
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        found = pool.map(lambda pack: list(_check_pack(stored, pack)), stored.query(lambda db: db.scalars(query).all()))
        in_packs = [fault for faults in found for fault in faults]
    return in_packs + stored.query(lambda db: _check_index(stored.project, db))


def _check_pack(stored: Packs, pack: str) -> Iterator[PackFault]:
    """A pack is durable before a chunk is placed in it, and empty before it is deleted. So damage cannot be a race."""

    def chunks_in(db: sa.Connection) -> list[Chunk]:
        return index.chunks_in(db, stored.project, pack)

    if not (placed := stored.query(chunks_in)):
        return
    if (content := stored.read(pack)) is None:
        if placed := stored.query(chunks_in):
            yield PackFault(
                "missing_pack", pack, f"This pack of {len(placed):,} chunks is missing from the blob store."
            )
        return
    whole = digest_of(content) == pack
    if not whole:
        yield PackFault("altered_pack", pack, "The stored bytes of this pack do not match its digest.")
    for chunk in placed:
        if decode(chunk, content[chunk.start : chunk.start + chunk.length]) is None:
            cause = " The pack is whole, so the index is wrong or the chunk was moved here damaged." if whole else ""
            where = f"Chunk {chunk.id}, at byte {chunk.start} of this pack"
            yield PackFault("altered_chunk", pack, f"{where}, does not match its id.{cause}")


def _check_index(project: str, db: sa.Connection) -> list[PackFault]:
    """A count that is too low would lose a chunk, and one that is too high would keep it after an erase."""
    if db.dialect.name == "postgresql":
        db.execute(sa.text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
    named, needed = Counter[str](), set[str]()
    pages = sa.select(chunk_lists.c.chunks, chunk_lists.c.expires_at).where(chunk_lists.c.project == project)
    for page, expires_at in db.execute(pages):
        named.update(ids := split_ids(page))
        if expires_at is None:
            needed.update(ids)
    known = set(db.scalars(sa.select(packs.c.digest).where(packs.c.project == project)))
    rows = sa.select(chunks.c.id, chunks.c.uses, chunks.c.pack).where(chunks.c.project == project)
    faults = []
    for id, uses, pack in db.execute(rows):
        if uses != (found := named.pop(id, 0)):
            faults.append((pack, f"Lists name chunk {id} {found} times, and the index counts {uses}."))
        if pack is None and id in needed:
            faults.append((None, f"Chunk {id} is in a blob's list, and in no pack."))
        if pack is not None and pack not in known:
            faults.append((pack, f"Chunk {id} is in this pack, which the index does not list."))
    faults += [(None, f"Chunk {id} is in a blob's list, and not in the index.") for id in named]
    return [PackFault("broken_chunk_index", pack, message) for pack, message in faults]

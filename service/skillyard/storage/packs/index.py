"""Reading and changing the index. Every change holds the project's lock, and keeps each chunk's count of uses exact.

Rows are visited in the order of their keys, so that the database loads and writes each of its pages once.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from skillyard.errors import Unavailable
from skillyard.storage.catalog import insert, serialize
from skillyard.storage.packs.format import Chunk, join_ids, split_ids
from skillyard.storage.prepared import Prepared
from skillyard.storage.schema import chunk_lists, chunks, packs

RETIRED = 0
"""The `retire_at` of a pack in which no further chunk may be placed."""

DRAFT = "draft:"

_PAGE_CHUNKS = 1000
_BATCH = 5000


class Page(Struct, frozen=True, gc=False):
    """Part of a list. `start` is the offset in the blob of its first chunk."""

    start: int
    ids: list[str]


class Move(Struct, frozen=True, gc=False):
    """A chunk's place in a new pack. With `only_from`, it counts only if the chunk is still in that pack."""

    id: str
    start: int
    length: int
    only_from: str | None = None


def lists(db: sa.Connection, project: str, blobs: Iterable[str]) -> dict[str, list[Page]]:
    """The pages of those of these blobs that have a list, in order."""
    found = defaultdict(list)
    for blob, start, ids in _select(db, _PAGES, project, blobs):
        found[blob].append(Page(start, split_ids(ids)))
    return dict(found)


def ids_in(pages: Iterable[Page]) -> list[str]:
    return [id for page in pages for id in page.ids]


def locate(db: sa.Connection, project: str, ids: Iterable[str]) -> dict[str, Chunk]:
    return {row[0]: Chunk(*row) for row in _select(db, _CHUNKS, project, ids)}


def chunks_in(db: sa.Connection, project: str, pack: str) -> list[Chunk]:
    return sorted((Chunk(*row) for row in _select(db, _CHUNKS_IN, project, [pack])), key=lambda chunk: chunk.start)


def drafted(db: sa.Connection, project: str, blobs: Iterable[str]) -> set[str]:
    """Those of these blobs of which a draft would keep some chunks, were they collected now."""
    drafts = [draft for draft, expiry in _drafts(db, project).items() if expiry >= time.time()]
    if not (kept := {id for pages in lists(db, project, drafts).values() for id in ids_in(pages)}):
        return set()
    return {blob for blob, _, ids in _select(db, _PAGES, project, blobs) if not kept.isdisjoint(split_ids(ids))}


def extend_draft(
    db: sa.Connection, project: str, draft: str, page: int, wanted: Sequence[Chunk], expires_at: float
) -> dict[str, Chunk]:
    """Keeps these chunks for a writer, and says where they are. One that is not stored yet has no pack."""
    _lock(db, project)
    ids = [chunk.id for chunk in wanted]
    _ADD_PAGE.run(
        db, {"project": project, "blob": draft, "start": page, "chunks": join_ids(ids), "expires_at": expires_at}
    )
    sizes, row = {chunk.id: chunk.size for chunk in wanted}, {"project": project, "start": 0, "length": 0}
    counts = sorted(Counter(ids).items())
    _USE.run_each(db, [row | {"id": id, "size": sizes[id], "uses": uses} for id, uses in counts])
    return locate(db, project, ids)


def publish(db: sa.Connection, project: str, draft: str, contents: Mapping[str, Sequence[Chunk]], drafted: int) -> None:
    """Turns a draft of `drafted` chunks into the lists of these blobs, in place of any that they had."""
    _lock(db, project)
    released = _delete_lists(db, project, [draft])
    if released.total() != drafted:
        raise Unavailable("The upload paused for too long, and its first bytes are gone. Try again.", code="lease_lost")
    released += _delete_lists(db, project, contents)
    rows = []
    for blob, listed in sorted(contents.items()):
        ids, starts = [chunk.id for chunk in listed], list(accumulate((chunk.size for chunk in listed), initial=0))
        released.subtract(ids)
        for first in range(0, len(ids), _PAGE_CHUNKS):
            page = join_ids(ids[first : first + _PAGE_CHUNKS])
            rows.append({"project": project, "blob": blob, "start": starts[first], "chunks": page})
    _ADD_PAGE.run_each(db, rows)
    _release(db, project, +released)


def drop_lists(db: sa.Connection, project: str, blobs: Collection[str]) -> None:
    """Forgets the chunks that no other list names, and retires their packs."""
    _lock(db, project)
    _release(db, project, _delete_lists(db, project, blobs))


def record_pack(db: sa.Connection, project: str, digest: str, size: int, retire_at: float) -> None:
    row = insert(db, packs).values(project=project, digest=digest, size=size, retire_at=retire_at)
    db.execute(row.on_conflict_do_update(index_elements=list(packs.primary_key), set_={"retire_at": retire_at}))


def place(db: sa.Connection, project: str, pack: str, moves: Sequence[Move]) -> None:
    """Points chunks at a pack that is now durable. Any pack that is left with bytes that no chunk uses is retired."""
    _lock(db, project)
    if not db.execute(_KEEP, {"of": project, "key": pack}).rowcount:
        raise Unavailable("Another process took this work over. Try again.", code="lease_lost")
    before = locate(db, project, [move.id for move in moves])
    made = [move for move in moves if move.id in before and move.only_from in (None, before[move.id].pack)]
    made.sort(key=lambda move: move.id)
    row = {"of": project, "pack": pack}
    _MOVE.run_each(db, [row | {"key": move.id, "start": move.start, "length": move.length} for move in made])
    _retire(db, project, {before[move.id].pack for move in made} | {pack if len(made) < len(moves) else None})


def retire_due(db: sa.Connection, project: str) -> list[str]:
    """Gives up on the writers that have died, and returns every pack that has to go."""
    _lock(db, project)
    now = time.time()
    drop_lists(db, project, [draft for draft, expiry in _drafts(db, project).items() if expiry < now])
    due = sa.update(packs).where(packs.c.project == project, packs.c.retire_at < now)
    return list(db.scalars(due.values(retire_at=RETIRED).returning(packs.c.digest)))


def drop_drafts_of(db: sa.Connection, process: str) -> None:
    """Gives up on a crashed process's writers. A pack that one was storing has the expiry of a page of its draft."""
    page = chunk_lists.c
    own = (page.expires_at > 0) & page.blob.startswith(f"{DRAFT}{process}:", autoescape=True)
    for project, draft in db.execute(sa.select(page.project, page.blob).where(own).distinct()).all():
        _lock(db, project)
        expiries = sa.select(page.expires_at).where(page.project == project, page.blob == draft)
        unfinished = sa.update(packs).where(packs.c.project == project, packs.c.retire_at.in_(expiries))
        db.execute(unfinished.values(retire_at=RETIRED))
        drop_lists(db, project, [draft])


def mark_lost(db: sa.Connection, project: str, lost: Sequence[Chunk]) -> None:
    """The next writer that has these chunks stores them again."""
    _lock(db, project)
    for chunk in lost:
        db.execute(
            sa.update(chunks).where(_CHUNK, chunks.c.pack == chunk.pack).values(pack=None), _key(project, chunk.id)
        )


def forget_packs(db: sa.Connection, project: str, digests: Iterable[str]) -> None:
    _FORGET_PACK.run_each(db, [_key(project, digest) for digest in digests])


def _lock(db: sa.Connection, project: str) -> None:
    serialize(db, f"chunks:{project}")


def _drafts(db: sa.Connection, project: str) -> dict[str, float]:
    """When each expires, which is when its latest page does."""
    page = chunk_lists.c
    query = sa.select(page.blob, page.expires_at).where(page.project == project, page.expires_at > 0)
    return {row.blob: row.expires_at for row in db.execute(query.order_by(page.expires_at))}


def _delete_lists(db: sa.Connection, project: str, blobs: Iterable[str]) -> Counter[str]:
    """The uses that they had, for the caller to release or to pass on."""
    found = lists(db, project, blobs)
    _DELETE_LIST.run_each(db, [_key(project, blob) for blob in found])
    return Counter(id for pages in found.values() for id in ids_in(pages))


def _release(db: sa.Connection, project: str, uses: Mapping[str, int]) -> None:
    _UNUSE.run_each(db, [_key(project, id) | {"fewer": count} for id, count in uses.items()])
    unused = [Chunk(*row) for row in _select(db, _UNUSED, project, uses)]
    _DELETE_CHUNK.run_each(db, [_key(project, chunk.id) for chunk in unused])
    _retire(db, project, {chunk.pack for chunk in unused})


def _retire(db: sa.Connection, project: str, digests: Iterable[str | None]) -> None:
    _RETIRE.run_each(db, [_key(project, digest) for digest in digests if digest])


def _key(project: str, key: str) -> dict[str, object]:
    return {"of": project, "key": key}


def _select(db: sa.Connection, query: Prepared, project: str, keys: Iterable[str]) -> Iterator[Any]:
    distinct = sorted(set(keys))
    for start in range(0, len(distinct), _BATCH):
        yield from query.all(db, {"of": project, "keys": distinct[start : start + _BATCH]})


def _use(db: sa.Connection) -> sa.Insert:
    row = insert(db, chunks)
    return row.on_conflict_do_update(
        index_elements=list(chunks.primary_key), set_={"uses": chunks.c.uses + row.excluded.uses}
    )


_OF, _KEY = sa.bindparam("of", type_=sa.Text), sa.bindparam("key", type_=sa.Text)
_KEYS = sa.bindparam("keys", type_=sa.Text, expanding=True)

_PAGES = Prepared(
    sa.select(chunk_lists.c.blob, chunk_lists.c.start, chunk_lists.c.chunks)
    .where(chunk_lists.c.project == _OF, chunk_lists.c.blob.in_(_KEYS))
    .order_by(chunk_lists.c.blob, chunk_lists.c.start)
)
_ADD_PAGE = Prepared(sa.insert(chunk_lists))
_DELETE_LIST = Prepared(sa.delete(chunk_lists).where(chunk_lists.c.project == _OF, chunk_lists.c.blob == _KEY))

_CHUNK = (chunks.c.project == _OF) & (chunks.c.id == _KEY)
_LOCATIONS = sa.select(*(chunks.c[name] for name in Chunk.__struct_fields__)).where(chunks.c.project == _OF)
_CHUNKS = Prepared(_LOCATIONS.where(chunks.c.id.in_(_KEYS)))
_CHUNKS_IN = Prepared(_LOCATIONS.where(chunks.c.pack.in_(_KEYS)))
_UNUSED = Prepared(_LOCATIONS.where(chunks.c.id.in_(_KEYS), chunks.c.uses <= 0))
_USE = Prepared(_use)
_UNUSE = Prepared(sa.update(chunks).where(_CHUNK).values(uses=chunks.c.uses - sa.bindparam("fewer")))
_MOVE = Prepared(sa.update(chunks).where(_CHUNK))
_DELETE_CHUNK = Prepared(sa.delete(chunks).where(_CHUNK))

_PACK = (packs.c.project == _OF) & (packs.c.digest == _KEY)
_KEEP = sa.update(packs).where(_PACK, packs.c.retire_at > RETIRED).values(retire_at=None)
_RETIRE = Prepared(sa.update(packs).where(_PACK).values(retire_at=RETIRED))
_FORGET_PACK = Prepared(sa.delete(packs).where(_PACK))

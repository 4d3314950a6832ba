"""Builds indexes from the terms in the catalog, and keeps the current one of each project in memory."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

import sqlalchemy as sa
from cachetools import LRUCache

from skillyard.errors import Damaged, InvalidRequest, SkillyardError
from skillyard.paging import Page, PageRequest, unknown_cursor
from skillyard.skills import defaults, queries
from skillyard.skills.records import Skill
from skillyard.skills.references import ResolvedSkill
from skillyard.skills.requirements.stored import stored_manifest
from skillyard.skills.schema import versions
from skillyard.skills.search import terms
from skillyard.skills.search.index import Index, Segment, split
from skillyard.storage.storage import Storage

MAX_QUERY = 2000
_CACHED_SKILLS = 40_000
_BATCH = 16


class Search:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._catalog = storage.catalog
        self._current: LRUCache[str, tuple[str, Index]] = LRUCache(_CACHED_SKILLS, lambda kept: _weigh(kept[1]))
        # Indexes share the segments that they have in common, and a segment goes with the last index that uses it.
        self._segments: WeakValueDictionary[tuple[object, ...], Segment] = WeakValueDictionary()
        self._building: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def page(self, project: str, query: str, request: PageRequest, name: str | None = None) -> Page[Skill]:
        """The project's skills that match, by their default versions. The best comes first."""
        _check(query)
        index = await self._index_of_project(project)

        def find(db: sa.Connection) -> Page[Skill]:
            whole = request.after is not None or name is not None
            ranked = index.search(query, None if whole else request.limit + 1)
            ids = [skill.skill_id or "" for skill in ranked if name in (None, skill.name)]
            if request.after is not None:
                if request.after not in ids:
                    raise unknown_cursor(request.after)
                ids = ids[ids.index(request.after) + 1 :]
            return Page.of(queries.find_skills(db, project, ids[: request.limit + 1]), request)

        return await self._catalog.read(find)

    async def index(self, project: str, skills: Sequence[ResolvedSkill]) -> Index:
        """An index of any skills whose trees are held, whether or not the registry has them."""
        groups = split(skills)
        return await asyncio.to_thread(Index, groups, [await self._segment(project, group) for group in groups])

    async def purge(self) -> None:
        """Brings the indexes up to date, so that none keeps a skill that any replica has deleted."""
        for project in list(self._current):
            await self._index_of_project(project)

    async def _index_of_project(self, project: str) -> Index:
        revision = await self._catalog.read(lambda db: defaults.revision(db, project))
        async with self._building[project]:
            kept = self._current.get(project)
            if kept is None or kept[0] != revision:
                await self.index_old_versions(project)
                revision, skills = await self._catalog.read(lambda db: defaults.read(db, project))
                kept = self._current[project] = revision, await self.index(project, skills)
            return kept[1]

    async def index_old_versions(self, project: str) -> None:
        """Reads the default versions that 0.1 stored. That also corrects what 0.1 made of their front matter."""
        old = await self._catalog.read(lambda db: defaults.unindexed(db, project))
        for start in range(0, len(old), _BATCH):
            batch = old[start : start + _BATCH]
            changes = await asyncio.gather(*(self._read_old(project, skill) for skill in batch))
            with suppress(SkillyardError):  # With a full disk, the files are read again when they are needed.
                await self._catalog.write(partial(_update, project, batch, changes))

    async def _read_old(self, project: str, skill: ResolvedSkill) -> dict[str, object]:
        try:
            manifest = await stored_manifest(self._storage, project, skill.digest)
        except Damaged:
            return {}
        cut = any(warning.code == "hash_in_description" for warning in manifest.warnings)
        description = str(manifest.fields["description"]).strip() if cut else skill.description
        return {
            "description": description,
            "disable_model_invocation": manifest.disable_model_invocation,
            "terms": await asyncio.to_thread(terms.encode, skill.name, description, manifest.body),
        }

    async def _segment(self, project: str, skills: Sequence[ResolvedSkill]) -> Segment:
        key = (project, *((skill.digest, skill.name) for skill in skills))
        if (segment := self._segments.get(key)) is None:
            stored = await self._catalog.read(partial(_stored_terms, project, skills))
            encoded = [stored.get((one.digest, one.name)) or await self._read_terms(project, one) for one in skills]
            segment = self._segments[key] = await asyncio.to_thread(Segment, encoded)
        return segment

    async def _read_terms(self, project: str, skill: ResolvedSkill) -> bytes:
        """A skill whose files are damaged is still found by its name and description."""
        description, body = skill.description, ""
        with suppress(Damaged):
            manifest = await stored_manifest(self._storage, project, skill.digest)
            description, body = str(manifest.fields.get("description") or description), manifest.body
        return await asyncio.to_thread(terms.encode, skill.name, description, body)


def _check(query: str) -> None:
    if not query.strip():
        raise InvalidRequest("`order=relevance` needs words in `search`.", code="invalid_search", param="search")
    if len(query) > MAX_QUERY:
        raise InvalidRequest(
            f"`search` has {len(query):,} characters, and the limit is {MAX_QUERY:,}.",
            code="invalid_search",
            param="search",
        )


def _weigh(index: Index) -> int:
    """However large an index is, the cache has room for it."""
    return min(len(index.skills) + 1, _CACHED_SKILLS)


def _stored_terms(project: str, skills: Sequence[ResolvedSkill], db: sa.Connection) -> dict[tuple[str, str], bytes]:
    query = sa.select(versions.c.digest, versions.c.name, versions.c.terms).where(
        versions.c.project == project, versions.c.digest.in_([skill.digest for skill in skills])
    )
    return {(row.digest, row.name): row.terms for row in db.execute(query) if row.terms}


def _update(
    project: str, skills: Sequence[ResolvedSkill], changes: Sequence[dict[str, object]], db: sa.Connection
) -> None:
    for skill, values in zip(skills, changes, strict=True):
        if values:
            this = (versions.c.skill_id == skill.skill_id) & (versions.c.number == int(skill.version or 0))
            db.execute(sa.update(versions).where(versions.c.project == project, this).values(values))

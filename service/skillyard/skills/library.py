"""A library: a project's default or labelled skill versions at one moment, stored as one tree (docs/formats.md).

One ref to that tree keeps every skill in it, so attaching a library costs the same whatever its size.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import msgspec
import sqlalchemy as sa
from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from skillyard.errors import InvalidRequest, NotFound, Unavailable
from skillyard.skills import defaults
from skillyard.skills.edits import LIBRARY_OWNER, lock_skills
from skillyard.skills.labels import check_label
from skillyard.skills.names import is_slug
from skillyard.skills.paths import printable
from skillyard.skills.references import ResolvedSkill
from skillyard.skills.schema import versions
from skillyard.skills.search.index import Index
from skillyard.skills.search.service import Search
from skillyard.storage import refs
from skillyard.storage.storage import Storage
from skillyard.storage.trees import EMPTY, Entry

MAX_SKILLS = 10_000

_LISTING, _FOLDER = "library.json", "skills"
_MAX_LISTING_BYTES = 128 << 20
_MAX_DESCRIPTION = 2048
_CACHED_SKILLS = 4 * MAX_SKILLS
# The project keeps its last few libraries, since a container that is still starting may be about to hold one.
_KEPT = 16


class _Listing(Struct, frozen=True):
    skills: list[ResolvedSkill]
    left_out: list[str] = []


class Library(Struct, frozen=True, kw_only=True):
    """`skills` are by slug. `left_out` has the ids of the skills whose slug belongs to an older one."""

    digest: str
    skills: Mapping[str, ResolvedSkill]
    left_out: Sequence[str]


class LibraryGone(Unavailable):
    """A skill was deleted, and the library with it, before a container could hold that library."""


class Libraries:
    def __init__(self, storage: Storage, search: Search) -> None:
        self._storage = storage
        self._catalog = storage.catalog
        self._search = search
        self._current: dict[tuple[str, str | None], tuple[str, str]] = {}
        """By project and label: a revision, and the digest of its library."""
        self._pinning: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._opened: LRUCache[tuple[str, str], Library] = LRUCache(_CACHED_SKILLS, lambda one: len(one.skills) + 1)
        self._indexes: LRUCache[tuple[str, str | None, tuple[ResolvedSkill, ...]], Index] = LRUCache(
            _CACHED_SKILLS, lambda index: len(index.skills) + 1
        )

    async def pin(self, project: str, label: str | None = None) -> Library:
        """The project's skills as they are now, or those with `label`. Call `hold_library` to keep them."""
        if label is not None:
            check_label(label)
        async with self._pinning[project]:
            while True:
                if (project, label) in self._current:
                    revision, digest = self._current[project, label]
                    if await self._catalog.read(partial(_is_current, project, revision, digest)):
                        return await self.open(project, digest)
                if library := await self._store(project, label):
                    return library

    async def find(self, project: str, digest: str) -> Library:
        """The library that a request names by its digest."""
        if not await self._catalog.read(lambda db: refs.is_held(db, project, digest)):
            raise NotFound(
                f"No container or session has the library {printable(digest)}.",
                code="library_not_found",
                param="skills",
            )
        return await self.open(project, digest)

    async def open(self, project: str, digest: str) -> Library:
        """The tree must be held or pinned."""
        if (library := self._opened.get((project, digest))) is None:
            library = self._opened[project, digest] = await asyncio.to_thread(self._read, project, digest)
        return library

    async def search(
        self, project: str, library: Library | None, others: Sequence[ResolvedSkill], query: str, limit: int
    ) -> list[ResolvedSkill]:
        """Searches a library and `others`, which take the place of its skills of the same slug."""
        key = project, library.digest if library else None, tuple(others)
        if (index := self._indexes.get(key)) is None:
            skills = {**(library.skills if library else {}), **{skill.slug: skill for skill in others}}
            index = self._indexes[key] = await self._search.index(project, list(skills.values()))
        return await asyncio.to_thread(index.search, query, limit)

    async def take(self, project: str, library: Library, slugs: Collection[str]) -> list[ResolvedSkill]:
        """These skills, where the library has them. One that the registry no longer has loses its id and version."""
        skills = [library.skills[slug] for slug in sorted(slugs) if slug in library.skills]
        if not skills:
            return []
        query = sa.select(versions.c.skill_id, versions.c.number, versions.c.digest).where(
            versions.c.project == project, versions.c.digest.in_([skill.digest for skill in skills])
        )
        registered = {(row.skill_id, str(row.number), row.digest) for row in await self._catalog.rows(query)}
        return [
            one if (one.skill_id, one.version, one.digest) in registered else replace(one, skill_id=None, version=None)
            for one in skills
        ]

    async def purge(self) -> None:
        """Forgets the libraries, and the other skills, that have been collected from the store."""
        for project, digest in list(self._opened):
            if await self._storage.blobs.missing(project, [digest]):
                self._opened.pop((project, digest), None)
        for key in list(self._indexes):
            project, library, others = key
            if await self._storage.blobs.missing(project, [*filter(None, [library]), *(one.digest for one in others)]):
                self._indexes.pop(key, None)

    async def _store(self, project: str, label: str | None) -> Library | None:
        """None if one of the skills was deleted meanwhile."""
        await self._search.index_old_versions(project)
        revision, skills = await self._catalog.read(lambda db: defaults.read(db, project, label))
        if label and not skills:
            raise NotFound(f"No skill has the label '{label}'.", code="label_not_found", param="skills")
        if len(skills) > MAX_SKILLS:
            raise InvalidRequest(
                f"The project has {len(skills):,} skills, and a library holds at most {MAX_SKILLS:,}. Delete some, or "
                "attach skills by reference.",
                code="library_too_large",
                param="skills",
            )
        listing = await asyncio.to_thread(_listing, skills)
        digests = {skill.digest for skill in listing.skills}
        sizes = await self._catalog.read(partial(_sizes, project))
        if not digests <= sizes.keys():
            return None
        async with self._storage.blobs.pinned(project) as pins:
            blob = await pins.put(msgspec.json.encode(listing))
            folders = {
                f"{_FOLDER}/{one.slug}": Entry("folder", one.digest, sizes[one.digest]) for one in listing.skills
            }
            digest = await self._storage.trees.write(pins, folders | {_LISTING: Entry("file", blob.digest, blob.size)})
            if not await self._catalog.write(partial(_keep, project, digest, digests)):
                return None
        self._current[project, label] = revision, digest
        library = self._opened[project, digest] = _library(digest, listing)
        return library

    def _read(self, project: str, digest: str) -> Library:
        """The tree may come from an archive, and a slug becomes a folder's name, so nothing in it is trusted."""
        read = partial(self._storage.trees.read_blocking, project)
        root = read(digest)
        file, folder = root.get(_LISTING), root.get(_FOLDER, Entry("folder"))
        if file is None or file.kind != "file" or file.size > _MAX_LISTING_BYTES or folder.kind != "folder":
            raise _invalid(digest, f"it needs a folder `{_FOLDER}` and a file `{_LISTING}` of at most 128 MiB")
        try:
            listing = msgspec.json.decode(self._storage.blobs.read_blocking(project, file.digest), type=_Listing)
        except (ValueError, RecursionError) as error:
            raise _invalid(digest, f"{_LISTING}: {error}") from None
        trees = {slug: entry.digest for slug, entry in read(folder.digest).items() if entry.kind == "folder"}
        if len(listing.skills) > MAX_SKILLS:
            raise _invalid(digest, f"it has more than {MAX_SKILLS:,} skills")
        for skill in listing.skills:
            if not is_slug(skill.slug) or trees.get(skill.slug) != skill.digest or skill.digest == EMPTY:
                raise _invalid(digest, f"the skill '{printable(skill.slug)}' has no folder with its digest")
        return _library(digest, listing)


def hold_library(db: sa.Connection, project: str, owner: str, digest: str, *, pinned: bool) -> None:
    """Keep a library for `owner`. Unless the caller has `pinned` all of it, somebody must still hold it."""
    if not pinned and not refs.is_held(db, project, digest, lock=True):
        raise LibraryGone("A skill of the library has just been deleted. Try again.", code="library_changed")
    refs.hold(db, project, owner, trees=[digest])


def _listing(oldest_first: Sequence[ResolvedSkill]) -> _Listing:
    by_slug: dict[str, ResolvedSkill] = {}
    left_out = []
    for skill in oldest_first:
        if skill.slug in by_slug:
            left_out.append(skill.skill_id or skill.name)
        else:
            by_slug[skill.slug] = replace(skill, description=skill.description[:_MAX_DESCRIPTION])
    return _Listing([by_slug[slug] for slug in sorted(by_slug)], left_out)


def _library(digest: str, listing: _Listing) -> Library:
    return Library(digest=digest, skills={skill.slug: skill for skill in listing.skills}, left_out=listing.left_out)


def _is_current(project: str, revision: str, digest: str, db: sa.Connection) -> bool:
    return defaults.revision(db, project) == revision and refs.is_held(db, project, digest)


def _sizes(project: str, db: sa.Connection) -> dict[str, int]:
    query = sa.select(versions.c.digest, versions.c.size).where(versions.c.project == project)
    return {row.digest: row.size for row in db.execute(query)}


def _keep(project: str, library: str, skills: set[str], db: sa.Connection) -> bool:
    lock_skills(db, project)
    if not skills <= set(db.scalars(sa.select(versions.c.digest).where(versions.c.project == project))):
        return False
    if len(refs.find(db, project, owner=LIBRARY_OWNER)) >= _KEPT:
        refs.release(db, project, LIBRARY_OWNER)
    refs.hold(db, project, LIBRARY_OWNER, trees=[library])
    return True


def _invalid(digest: str, reason: str) -> InvalidRequest:
    return InvalidRequest(f"{digest} is not a skill library: {reason}.", code="invalid_library", param="skills")

"""Making, listing and revoking feeds, and answering those who have a feed's token."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator
from typing import Any, Literal

import sqlalchemy as sa
from msgspec import Struct

from skillyard.errors import NotFound, RateLimited, TooLarge
from skillyard.fairness import work_for
from skillyard.feeds.bundles import Bundles
from skillyard.feeds.index import MAX_DESCRIPTION, DiscoveryIndex, IndexEntry
from skillyard.feeds.schema import feeds
from skillyard.ids import new_id
from skillyard.notices import Notice
from skillyard.paging import Page, PageRequest
from skillyard.projects.keys import token_digest
from skillyard.projects.quotas import Quotas
from skillyard.skills.library import Library
from skillyard.skills.paths import printable
from skillyard.skills.references import ResolvedSkill
from skillyard.skills.registry import Skills
from skillyard.storage.catalog import serialize
from skillyard.storage.storage import Storage
from skillyard.storage.trees import EMPTY

PATH = "/feeds"
MAX_FEEDS = 1000


class Feed(Struct, frozen=True, kw_only=True):
    """Serves the version of each skill that has `label`, or with no label each skill's default version."""

    id: str
    object: Literal["feed"] = "feed"
    label: str | None
    created_at: int


class CreatedFeed(Feed, frozen=True, kw_only=True):
    """`url` holds the feed's token. Only its hash is stored, so it cannot be shown again."""

    url: str
    warnings: list[Notice]


class RevokedFeed(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["feed.deleted"] = "feed.deleted"
    deleted: bool = True


class Feeds:
    def __init__(self, storage: Storage, skills: Skills, quotas: Quotas) -> None:
        self._catalog = storage.catalog
        self._skills = skills
        self._quotas = quotas
        self._bundles = Bundles(storage, skills)

    async def create(self, project: str, label: str | None, base_url: str) -> CreatedFeed:
        warnings = [] if label is None else (await self._library(project, label))[1]
        token = secrets.token_hex(24)
        url = f"{base_url}{PATH}/{token}"
        feed = CreatedFeed(id=new_id("feed"), label=label, created_at=int(time.time()), url=url, warnings=warnings)

        def write(db: sa.Connection) -> None:
            serialize(db, f"feeds:{project}")
            if db.execute(sa.select(sa.func.count()).where(feeds.c.project == project)).scalar_one() >= MAX_FEEDS:
                raise RateLimited(
                    f"A project can have {MAX_FEEDS:,} feeds. Revoke one first.", code="too_many_feeds", retry=False
                )
            values = {"id": feed.id, "label": label, "created_at": feed.created_at}
            db.execute(sa.insert(feeds).values(project=project, token_digest=token_digest(token), **values))

        await self._catalog.write(write)
        return feed

    async def get(self, project: str, id: str) -> Feed:
        if not (row := await self._catalog.row(sa.select(feeds).where(feeds.c.project == project, feeds.c.id == id))):
            raise _not_found(id)
        return _feed(row)

    async def page(self, project: str, request: PageRequest) -> Page[Feed]:
        rows = await self._catalog.rows(request.narrow(sa.select(feeds).where(feeds.c.project == project), feeds.c.id))
        return Page.of([_feed(row) for row in rows], request)

    async def revoke(self, project: str, id: str) -> RevokedFeed:
        if not await self._catalog.execute(sa.delete(feeds).where(feeds.c.project == project, feeds.c.id == id)):
            raise _not_found(id)
        return RevokedFeed(id=id)

    async def index(self, token: str) -> DiscoveryIndex:
        project, label = await self._open(token)
        library, warnings = await self._library(project, label)
        listed = await asyncio.gather(*(self._entry(project, skill) for skill in library.skills.values()))
        namesakes = [
            Notice(code="name_taken", message=f"{id} is left out, because an older skill has the same folder name.")
            for id in library.left_out
        ]
        return DiscoveryIndex(
            skills=[each for each in listed if isinstance(each, IndexEntry)],
            warnings=warnings + namesakes + [each for each in listed if isinstance(each, Notice)],
        )

    async def download(self, token: str, name: str, filename: str) -> tuple[int, AsyncGenerator[bytes]]:
        """The size and the bytes of what an entry's `url` names."""
        project, label = await self._open(token)
        library, _ = await self._library(project, label)
        if skill := library.skills.get(name):
            bundle = await self._bundles.describe(project, skill)
            if bundle.filename == filename:
                return bundle.blob.size, self._bundles.stream(project, skill)
        raise NotFound(
            f"The feed has no {printable(name)}/{printable(filename)}. Its index.json lists what it has.",
            code="skill_not_found",
        )

    async def _open(self, token: str) -> tuple[str, str | None]:
        """The feed's project and label."""
        query = sa.select(feeds).where(feeds.c.token_digest == token_digest(token))
        if not (row := await self._catalog.row(query)):
            raise NotFound("There is no feed at this URL. It may have been revoked.", code="feed_not_found")
        work_for(row.project)
        self._quotas.count_request(row.project, to_feed=True)
        return row.project, row.label

    async def _library(self, project: str, label: str | None) -> tuple[Library, list[Notice]]:
        try:
            return await self._skills.libraries.pin(project, label), []
        except NotFound as error:  # Not refused, since a feed may be made before its label is first given.
            warning = Notice(code=error.code, message=f"{error.message} The feed is empty until one does.")
            return Library(digest=EMPTY, skills={}, left_out=[]), [warning]

    async def _entry(self, project: str, skill: ResolvedSkill) -> IndexEntry | Notice:
        try:
            bundle = await self._bundles.describe(project, skill)
        except TooLarge as error:
            return Notice(code=error.code, message=f"{skill.slug} is left out. {error.message}")
        # npm's `skills` drops an entry whose description is longer, and counts in UTF-16 as JavaScript does.
        description = skill.description.encode("utf-16-le")[: 2 * MAX_DESCRIPTION].decode("utf-16-le", "ignore")
        return IndexEntry(
            name=skill.slug,
            type=bundle.kind,
            description=description,
            url=f"{skill.slug}/{bundle.filename}",
            digest=bundle.blob.digest,
        )


def _feed(row: sa.Row[*tuple[Any, ...]]) -> Feed:
    return Feed(id=row.id, label=row.label, created_at=row.created_at)


def _not_found(id: str) -> NotFound:
    return NotFound(f"There is no feed '{printable(id)}'. It may have been revoked.", code="feed_not_found")

"""Builds in the catalog, and who keeps their blobs.

A skill version holds its own builds. Any other build is held by the containers that have loaded it, and goes with the
last of them; until the first one has, a temporary owner holds it.
"""

import time
from collections.abc import Collection, Iterable

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from skillyard.errors import Conflict
from skillyard.skills.edits import hold_skills
from skillyard.skills.references import ResolvedSkill
from skillyard.storage import refs, schema
from skillyard.storage.catalog import insert, serialize
from skillyard.storage.prepared import Prepared
from skillyard.workspaces.builds.schema import builds
from skillyard.workspaces.records import AttachedBuild, Packages

_TEMPORARY_OWNER = "build_"
_UNCLAIMED_SECONDS = 3600

_roots = schema.refs.c
# Whoever holds a build holds its log too. Its files or its lock may be held for another build that has the same.
_HELD = sa.exists().where(_roots.project == builds.c.project, _roots.digest == builds.c.log_digest)
_VERSION_EXISTS = sa.exists().where(_roots.project == builds.c.project, _roots.owner == builds.c.subject)
_USABLE = sa.select(builds).where(builds.c.project == sa.bindparam("of"), builds.c.digest.is_(None) | _HELD)
_BY_SUBJECT = Prepared(_USABLE.where(builds.c.subject.in_(sa.bindparam("keys", expanding=True))))
_BY_LOCK = Prepared(_USABLE.where(builds.c.lock_digest.in_(sa.bindparam("keys", expanding=True))))


class Outcome(Struct, frozen=True, kw_only=True):
    """A row of `builds`. With neither `digest` nor `error`, there was nothing to install."""

    project: str
    subject: str
    platform: str
    corrections: Packages
    digest: str | None = None
    size: int | None = None
    lock_digest: str | None = None
    log_digest: str | None = None
    error: str | None = None
    finished_at: float

    @property
    def attached(self) -> AttachedBuild | None:
        if self.digest and self.lock_digest and self.log_digest:
            return AttachedBuild(digest=self.digest, lock_digest=self.lock_digest, log_digest=self.log_digest)
        return None


class BuildGone(Conflict):
    """A build was released between its look-up and the transaction that was to hold it."""


def find(db: sa.Connection, project: str, subjects: Collection[str], locks: Collection[str] = ()) -> list[Outcome]:
    """The builds of these subjects, and any that have one of these locks, for all platforms. The newest comes first."""
    searches = ((_BY_SUBJECT, subjects), (_BY_LOCK, locks))
    rows = [
        row._asdict() for query, keys in searches if keys for row in query.all(db, {"of": project, "keys": list(keys)})
    ]
    found = [Outcome(**row | {"corrections": msgspec.json.decode(row["corrections"], type=Packages)}) for row in rows]
    return sorted(found, key=lambda outcome: -outcome.finished_at)


def save(db: sa.Connection, outcome: Outcome, version: ResolvedSkill | None) -> None:
    """Its blobs must be pinned. Raises `NotFound` if the version was deleted during the build."""
    project, subject = outcome.project, outcome.subject
    others = [each for each in find(db, project, [subject]) if each.platform != outcome.platform]
    if version:
        hold_skills(db, project, subject, [version])
        # A failed rebuild leaves the earlier build in place. Only its log is kept, until the next attempt.
        if not outcome.digest and outcome.error and _is_built(db, outcome):
            refs.hold(db, project, subject, blobs=filter(None, [outcome.log_digest]))
            return
        refs.release(
            db, project, subject, {ref.digest for ref in refs.find(db, project, owner=subject)} - {version.digest}
        )
        _hold(db, project, subject, [outcome, *others])
    elif outcome.digest:
        _hold(db, project, f"{_TEMPORARY_OWNER}{outcome.log_digest}", [outcome])
    row = asdict(outcome) | {"corrections": msgspec.json.encode(outcome.corrections).decode()}
    db.execute(insert(db, builds).values(row).on_conflict_do_update(index_elements=builds.primary_key, set_=row))


def hold_builds(db: sa.Connection, project: str, container_id: str, attached: Iterable[AttachedBuild]) -> None:
    for build in attached:
        # Two containers that both locked the temporary owner's rows could not both release them.
        serialize(db, f"builds:{project}")
        holders = sa.select(_roots.owner).where(_roots.project == project, _roots.digest == build.log_digest)
        if db.scalar(holders.limit(1).with_for_update(read=True)) is None:
            raise BuildGone("A build was replaced or erased during this load. Try again.", code="build_gone")
        refs.hold(db, project, container_id, trees=[build.digest], blobs=[build.lock_digest, build.log_digest])
        refs.release(db, project, _TEMPORARY_OWNER + build.log_digest)


def sweep(db: sa.Connection, project: str | None) -> None:
    """Deletes the rows that nobody needs: all of a project's, as an erase requires, or else the old ones."""
    old = builds.c.finished_at < time.time() - _UNCLAIMED_SECONDS
    owners = sa.select(builds.c.project, sa.literal(_TEMPORARY_OWNER) + builds.c.log_digest).where(old)
    if project is None:
        refs.release_where(db, sa.tuple_(_roots.project, _roots.owner).in_(owners))
    scope = old if project is None else builds.c.project == project
    db.execute(sa.delete(builds).where(scope, ~_HELD, ~_VERSION_EXISTS))


def _is_built(db: sa.Connection, outcome: Outcome) -> bool:
    return any(
        each.digest and each.platform == outcome.platform for each in find(db, outcome.project, [outcome.subject])
    )


def _hold(db: sa.Connection, project: str, owner: str, outcomes: list[Outcome]) -> None:
    blobs = (digest for each in outcomes for digest in (each.lock_digest, each.log_digest) if digest)
    refs.hold(db, project, owner, trees=[each.digest for each in outcomes if each.digest], blobs=blobs)

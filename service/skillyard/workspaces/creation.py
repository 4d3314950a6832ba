"""Making a container, blank or as a fork."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from functools import partial

import sqlalchemy as sa
from msgspec import Struct

from skillyard.errors import Conflict, Damaged, InvalidRequest, NotFound, RateLimited
from skillyard.ids import new_id
from skillyard.skills.library import LibraryGone
from skillyard.skills.registry import Skills
from skillyard.storage import refs
from skillyard.storage.catalog import serialize
from skillyard.storage.prepared import Prepared
from skillyard.storage.schema import refs as roots
from skillyard.storage.trees import EMPTY
from skillyard.workspaces import listing
from skillyard.workspaces.builds.loading import Loading
from skillyard.workspaces.builds.queries import BuildGone
from skillyard.workspaces.capture import BLANK, BLANK_ENTRIES, DATA
from skillyard.workspaces.host import Host
from skillyard.workspaces.live_set import LiveSet
from skillyard.workspaces.network.policy import NetworkPolicy
from skillyard.workspaces.operations.skills import AnySkill, prepare
from skillyard.workspaces.records import AttachedPackages, MemoryLimit, Upload
from skillyard.workspaces.restore import read_attributes
from skillyard.workspaces.routing import refused
from skillyard.workspaces.schema import containers
from skillyard.workspaces.state import State
from skillyard_workers.channel.errors import Refused

# The permanent owner of each project's blank snapshot, which is thus not stored again after the last container goes.
# It holds blobs, not a tree: a damaged tree would stop garbage collection, and nobody could delete this owner.
_BLANK_OWNER = "blank"
_BLANK_REF = Prepared(
    sa.select(roots.c.digest).where(roots.c.project == sa.bindparam("of"), roots.c.owner == _BLANK_OWNER).limit(1)
)
_COUNT_UNEXPIRED = Prepared(
    sa.select(sa.func.count()).where(containers.c.project == sa.bindparam("of"), containers.c.expired_at.is_(None))
)


class NewContainer(Struct, frozen=True, kw_only=True):
    """`session_id`: the stored session that it is erased with. `transient`: made by an unstored run, so it expires."""

    name: str
    session_id: str | None = None
    transient: bool = False
    expires_after_minutes: int | None = None
    memory_limit: MemoryLimit | None = None
    image: str | None = None
    snapshot: str | None = None
    attributes: str | None = None
    """Those of `snapshot`. Default: the ones that were last stored with it, unless it is pinned."""
    snapshot_pinned: bool = False
    """The caller has verified and pinned all of both trees. Otherwise a container or session must hold them."""
    skills: Sequence[AnySkill] = ()
    budget: int | None = None
    packages: AttachedPackages | None = None
    """If they have a `build`, they are installed from its lock. The caller keeps that pinned, and those in `locks`."""
    locks: Mapping[str, str] = {}
    """The lock to build a skill from, by the skill's digest."""
    uploads: Sequence[Upload] = ()
    network_policy: NetworkPolicy | None = None


class _SnapshotGone(Conflict):
    """The last holder of the snapshot, or of its attributes, was erased while the sandbox was starting."""


class Creation:
    def __init__(self, host: Host, registry: Skills, project: str, new: NewContainer) -> None:
        self._host = host
        self._storage = host.storage
        self._registry = registry
        self._project = project
        self._new = new
        self._snapshot = new.snapshot or BLANK

    async def run(self, live_set: LiveSet, holder: str) -> State:
        while True:
            try:
                return await self._attempt(live_set, holder)
            except (_SnapshotGone, BuildGone, LibraryGone):
                continue
            except Refused as refusal:
                raise refused(refusal) from refusal

    async def _attempt(self, live_set: LiveSet, holder: str) -> State:
        project, new = self._project, self._new
        spec = self._host.spec(new.image, new.memory_limit)
        network = await self._host.network.seal(project, new.network_policy)
        # Checked here so that a refusal starts nothing and puts nothing to sleep, and again in the transaction.
        shared, blank_held = await self._storage.catalog.read(self._check_quota_and_snapshot)
        attributes = await self._attributes()
        async with self._storage.blobs.pinned(project) as pins:
            if self._snapshot == BLANK and not shared and not (blank_held and await self._blank_is_whole()):
                await self._storage.trees.write(pins, BLANK_ENTRIES)
            loading = Loading(self._host.builds, project, spec.image, new.locks)
            skills = await prepare(self._registry, pins, loading, new.skills, new.budget, new.packages)
            state = State(
                id=new_id("cntr"),
                project=project,
                name=new.name,
                created_at=int(time.time()),
                last_active_at=time.time(),
                lifetime=self._lifetime(),
                expires_after_minutes=new.expires_after_minutes,
                session_id=new.session_id,
                memory_limit=new.memory_limit,
                image=new.image,
                forked_from=new.snapshot,
                snapshot=self._snapshot,
                attributes=attributes,
                skills=skills.loaded,
                network=network,
                holder=holder,
            )
            inherited = await self._inherited(state.id)

            def record(db: sa.Connection) -> None:
                if self._host.settings.project_max_containers:
                    serialize(db, f"containers:{project}")
                    self._require_quota(db, already_inserted=1)
                trees = filter(None, (self._snapshot, attributes))
                if shared and not all(refs.is_held(db, project, tree, lock=True) for tree in trees):
                    raise _SnapshotGone("The snapshot has just been erased.", code="snapshot_not_found")
                refs.hold_snapshot(db, project, state.id, self._snapshot, attributes)
                if self._snapshot == BLANK and not shared:
                    refs.hold(db, project, _BLANK_OWNER, blobs=[BLANK, EMPTY])
                inherited.write(db)
                if new.skills or new.packages:
                    skills.record(db, project, state.id)
                pins.release(db)

            return (await live_set.create(state, spec, record)).state

    def _check_quota_and_snapshot(self, db: sa.Connection) -> tuple[bool, bool]:
        """Whether another owner holds the snapshot, and if not, whether `_BLANK_OWNER` holds the blank one."""
        self._require_quota(db, already_inserted=0)
        if self._new.snapshot_pinned:
            return False, False
        held = refs.is_held(db, self._project, self._snapshot)
        if not held and self._snapshot != BLANK:
            raise NotFound(
                f"There is no snapshot {self._snapshot!r}. If there was one, it has been pruned or erased.",
                code="snapshot_not_found",
                param="snapshot",
            )
        return held, not held and _BLANK_REF.first(db, {"of": self._project}) is not None

    async def _attributes(self) -> str | None:
        project, given, catalog = self._project, self._new.attributes, self._storage.catalog
        if given and self._new.snapshot is None:
            raise InvalidRequest(
                "Give `attributes` together with the `snapshot` that they belong to.",
                code="invalid_attributes",
                param="attributes",
            )
        if self._snapshot == BLANK:
            return None
        if self._new.snapshot_pinned:
            return given
        if given is None:
            return await catalog.read(lambda db: refs.latest_attributes(db, project, self._snapshot))
        if not await catalog.read(lambda db: refs.is_held(db, project, given)):
            raise NotFound(f"There are no attributes {given!r}.", code="attributes_not_found", param="attributes")
        try:
            await read_attributes(self._storage, project, given)
        except Damaged as error:
            if error.code != "attributes_damaged":
                raise
            raise InvalidRequest(error.message, code="invalid_attributes", param="attributes") from error
        return given

    async def _blank_is_whole(self) -> bool:
        try:
            return bool(await self._storage.blobs.read(self._project, BLANK))  # Not as a tree, which may be cached.
        except Damaged:
            return False

    def _require_quota(self, db: sa.Connection, already_inserted: int) -> None:
        limit = self._host.settings.project_max_containers
        if not limit:
            return
        count = _COUNT_UNEXPIRED.first(db, {"of": self._project})
        if count and count[0] - already_inserted >= limit:
            raise RateLimited(
                f"Project {self._project} has its limit of {limit} containers. Delete one that it no longer needs.",
                code="container_quota_exceeded",
                retry=False,
            )

    def _lifetime(self) -> float | None:
        if self._new.expires_after_minutes is not None:
            return self._new.expires_after_minutes * 60
        return self._host.settings.unstored_container_seconds if self._new.transient else None

    async def _inherited(self, container_id: str) -> listing.Revision:
        """A fork lists its snapshot's files as the user's, not as artifacts."""
        if self._snapshot == BLANK:
            return listing.Revision(container_id)
        areas = await self._storage.trees.read(self._project, self._snapshot)
        if {name: entry.kind for name, entry in areas.items()} != dict.fromkeys(BLANK_ENTRIES, "folder"):
            raise InvalidRequest(
                f"{self._snapshot} is a tree, but not a container's snapshot.", code="not_a_snapshot", param="snapshot"
            )
        read = partial(self._storage.trees.read_blocking, self._project)
        tree = areas[DATA.name].digest
        await asyncio.to_thread(self._storage.trees.preload_blocking, self._project, tree)
        return await asyncio.to_thread(listing.revise, container_id, EMPTY, tree, read, lambda _: "user")

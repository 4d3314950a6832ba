"""Deciding when to build, and making sure that each build happens once."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

import msgspec
import sqlalchemy as sa
import structlog
from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from skillyard.errors import Conflict, InvalidRequest, SkillyardError, Unavailable
from skillyard.fairness import FairSemaphore
from skillyard.ids import new_id
from skillyard.skills.records import Version
from skillyard.skills.references import ResolvedSkill, SkillReference
from skillyard.skills.registry import Skills
from skillyard.storage import leases
from skillyard.storage.digests import digest_of
from skillyard.storage.pins import Pins
from skillyard.storage.storage import Storage
from skillyard.workspaces.builds import queries
from skillyard.workspaces.builds.builder import Builder, Order, describe
from skillyard.workspaces.builds.cache import BuildCache
from skillyard.workspaces.builds.platforms import Platform, Platforms
from skillyard.workspaces.builds.queries import Outcome
from skillyard.workspaces.builds.recipe import Recipe, check
from skillyard.workspaces.builds.records import Build, BuildFailed, BuildRequest, IndexUnavailable, Lock
from skillyard.workspaces.builds.sandbox import MAX_LOCK_BYTES
from skillyard.workspaces.builds.settings import BuildSettings, Mode
from skillyard.workspaces.network.rules import EgressRules
from skillyard.workspaces.records import Packages
from skillyard_workers.runtimes.pool import Sandboxes
from skillyard_workers.runtimes.protocol import Image

log = structlog.get_logger()

OFF = "This server builds no dependencies. Its operator can set SKILLYARD_DEPENDENCIES, or add them to the image."


class Target(Struct, frozen=True, kw_only=True):
    """A build that is wanted. Targets with the same project, subject and platform want the same one."""

    project: str
    subject: str
    image: Image
    platform: Platform
    recipe: Recipe
    version: ResolvedSkill | None = None
    """The skill version that `subject` names, and that keeps the build."""
    lock_digest: str | None = None
    """A lock to build from. The caller keeps it pinned or held."""


class Builds:
    def __init__(
        self, storage: Storage, skills: Skills, sandboxes: Sandboxes, rules: EgressRules, settings: BuildSettings
    ) -> None:
        has_index = rules.allowed or settings.python_index_url or settings.npm_registry_url
        self.mode: Mode = settings.dependencies or ("auto" if has_index else "off")
        self.settings = settings
        self.storage = storage
        self.skills = skills
        self.cache = BuildCache(storage, settings)
        self.platforms = Platforms(sandboxes)
        self.index_down = False
        """Whether the last build on this replica failed because of the index."""
        self._closed = False
        self._sandboxes = sandboxes
        self._catalog = storage.catalog
        self._builder = Builder(storage, sandboxes, rules, settings)
        self._slots = FairSemaphore(settings.max_running_builds)
        self._tasks: set[asyncio.Task[Outcome]] = set()
        self._shared: dict[tuple[str, str, str], asyncio.Task[Outcome]] = {}
        self._locks: LRUCache[tuple[str, str], Lock] = LRUCache(256)

    async def status(self, project: str, version: Version) -> Build:
        """For the default image."""
        subject = version.id

        def read(db: sa.Connection) -> tuple[list[Outcome], bool]:
            return queries.find(db, project, [subject]), leases.is_held(db, _lease_name(project, subject))

        outcomes, building = await self._catalog.read(read)
        platform = await self.platforms.of(self._sandboxes.default.image) if outcomes else None
        outcome = next((each for each in outcomes if platform and each.platform == platform.name), None)
        build = await self._describe(outcome) if outcome else Build(status="none")
        return replace(build, status="building") if building else build

    async def build(self, project: str, version: Version, request: BuildRequest) -> Build:
        """Builds for the default image, unless that is done. The build goes on if the caller leaves."""
        check(Packages(python=request.python or [], npm=request.npm or []), removals=True)
        recipe = Recipe.of(await self.skills.requirements(project, version.digest), self.mode)
        if self.mode == "off":
            if recipe.packages != Packages() or request.python or request.npm:
                raise InvalidRequest(OFF, code="builds_disabled")
            return await self.status(project, version)
        image = self._sandboxes.default.image
        reference = SkillReference(skill_id=version.skill_id, version=version.version)
        async with self.storage.blobs.pinned(project) as pins:
            (resolved,) = await self.skills.resolve(project, pins, [reference])
        target = Target(
            project=project,
            subject=version.id,
            image=image,
            platform=await self.platforms.of(image),
            recipe=recipe,
            version=resolved,
        )
        task = self._spawn(self._run(target, request))
        await asyncio.wait([task])
        if task.cancelled():
            raise _stopping()
        return await self._describe(task.result())

    def start(self, target: Target) -> asyncio.Task[Outcome]:
        """The task that builds this. Loads on one replica share it, and a lease does the same between replicas."""
        key = target.project, target.subject, target.platform.name
        if key not in self._shared:
            self._shared[key] = self._spawn(self._run(target, BuildRequest()))
            self._shared[key].add_done_callback(lambda _: self._shared.pop(key))
        return self._shared[key]

    async def lock(self, project: str, digest: str) -> Lock:
        """It may have come in an archive, so it is checked."""
        if (project, digest) not in self._locks:
            size = await self.storage.blobs.size(project, digest)
            content = await self.storage.blobs.read(project, digest) if size and size <= 2 * MAX_LOCK_BYTES else b""
            try:
                lock = msgspec.json.decode(content, type=Lock)
            except (msgspec.DecodeError, RecursionError):
                raise InvalidRequest(
                    f"{digest} is not a lock that this server can read.", code="invalid_lock"
                ) from None
            check(lock.corrections, removals=True)
            self._locks[project, digest] = lock
        return self._locks[project, digest]

    async def sweep(self, project: str | None = None) -> None:
        """Forgets the builds that nobody holds, and drops their unpacked copies once they have been collected."""
        await self._catalog.write(lambda db: queries.sweep(db, project))
        await self.cache.purge(project)

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, self.platforms.close(), return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, Outcome]) -> asyncio.Task[Outcome]:
        def ended(task: asyncio.Task[Outcome]) -> None:
            self._tasks.remove(task)
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, SkillyardError):
                log.error("build crashed", exc_info=error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)
        return task

    async def _run(self, target: Target, request: BuildRequest) -> Outcome:
        """Nothing is recorded before the end, so after a crash the lease runs out and the build starts afresh."""
        if self._closed:
            raise _stopping()
        asked_at = time.time()
        async with leases.holding(self._catalog, _lease_name(target.project, target.subject)) as lease:
            earlier = await self._catalog.read(lambda db: queries.find(db, target.project, [target.subject]))
            corrections = _corrections(earlier, request)
            current = next((each for each in earlier if each.platform == target.platform.name), None)
            if current and not request.rebuild:
                if current.digest and corrections != current.corrections and request != BuildRequest():
                    raise Conflict(
                        "This version is built, and its packages are locked. To change them, add `rebuild` "
                        "(`--rebuild` on the command line).",
                        code="build_locked",
                    )
                if current.digest or (current.finished_at >= asked_at and corrections == current.corrections):
                    return current
            # A new platform starts from the versions that the others have.
            lock_digest = target.lock_digest or next((each.lock_digest for each in earlier if each.lock_digest), None)
            lock = await self.lock(target.project, lock_digest) if lock_digest and not request.rebuild else None
            async with self._slots.slot(), self.storage.blobs.pinned(target.project) as pins:
                outcome = await self._attempt(
                    target, lock.corrections if lock and target.lock_digest else corrections, lock, pins
                )

                def commit(db: sa.Connection) -> None:
                    lease.renew(db)
                    queries.save(db, outcome, target.version)
                    pins.release(db)

                await self._catalog.write(commit)
        return outcome

    async def _attempt(self, target: Target, corrections: Packages, lock: Lock | None, pins: Pins) -> Outcome:
        outcome = Outcome(
            project=target.project,
            subject=target.subject,
            platform=target.platform.name,
            corrections=corrections,
            finished_at=0,
        )
        recipe, started_at = target.recipe.corrected(corrections), time.monotonic()
        # The id makes each log a blob of its own, by which the catalog can tell who holds the build.
        output = bytearray(f"{new_id('build')} for {target.platform.name}\n".encode())
        if not (recipe.packages.python or recipe.packages.npm or target.lock_digest):
            return replace(outcome, finished_at=time.time())
        try:
            order = Order(image=target.image, platform=target.platform, recipe=recipe, lock=lock)
            built = await self._builder.build(order, pins, output)
        except BuildFailed as failure:
            self.index_down = isinstance(failure, IndexUnavailable)
            output += f"{failure}\n".encode()
            outcome = replace(outcome, error=str(failure).replace("\0", ""))
        else:
            self.index_down = False
            stored = await pins.put(msgspec.json.encode(replace(built.lock, corrections=corrections)))
            outcome = replace(outcome, digest=built.tree.digest, size=built.tree.size, lock_digest=stored.digest)
        seconds = round(time.monotonic() - started_at, 2)
        log.info(
            "build ended", project=target.project, subject=target.subject, ready=not outcome.error, seconds=seconds
        )
        return replace(outcome, log_digest=(await pins.put(bytes(output))).digest, finished_at=time.time())

    async def _describe(self, outcome: Outcome) -> Build:
        if outcome.lock_digest is None:
            return Build(
                status="failed" if outcome.error else "none", log_digest=outcome.log_digest, error=outcome.error
            )
        lock = await self.lock(outcome.project, outcome.lock_digest)
        return Build(
            status="ready",
            lock=lock,
            digest=outcome.digest,
            bytes=outcome.size,
            log_digest=outcome.log_digest,
            error=describe(lock.missing) or None,
        )


def _stopping() -> Unavailable:
    return Unavailable("This server is stopping, so the build did not finish. Try again.", code="server_stopping")


def _lease_name(project: str, subject: str) -> str:
    return "build:" + digest_of(f"{project} {subject}".encode())


def _corrections(earlier: list[Outcome], request: BuildRequest) -> Packages:
    kept = earlier[0].corrections if earlier else Packages()
    return Packages(
        python=kept.python if request.python is None else request.python,
        npm=kept.npm if request.npm is None else request.npm,
    )

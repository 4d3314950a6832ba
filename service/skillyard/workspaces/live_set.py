"""The containers that are running on this replica: starting them, and putting them to sleep."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

import sqlalchemy as sa
import structlog
from msgspec.structs import asdict, replace

from skillyard.errors import RateLimited, SkillyardError, Unavailable
from skillyard.fairness import FairSemaphore, work_for
from skillyard.journal import logs
from skillyard.storage.prepared import Prepared
from skillyard.workspaces import events, eviction
from skillyard.workspaces.capture import DATA, HOME
from skillyard.workspaces.host import Host
from skillyard.workspaces.live import LiveContainer
from skillyard.workspaces.replica import Fenced, Moved, Replica
from skillyard.workspaces.schema import containers
from skillyard.workspaces.state import State, columns, find, usable
from skillyard_workers.channel.errors import GuestLost, Refused
from skillyard_workers.runtimes.protocol import Spec

log = structlog.get_logger()

_DRAIN_SECONDS = 10
_SLEEPING_AT_ONCE = 8
_INSERT = Prepared(sa.insert(containers))


class LiveSet:
    """A container makes one transition (start, sleep, removal) at a time, in a task that callers cannot cancel."""

    def __init__(self, host: Host, replica: Replica) -> None:
        self.running: dict[str, LiveContainer] = {}
        self._host = host
        self._replica = replica
        self._catalog = host.storage.catalog
        self._transitions: dict[str, asyncio.Task[Any]] = {}
        self._starting: Counter[str] = Counter()
        self._evicted: set[str] = set()
        """Containers that are going to sleep, and whose slots have passed to others already."""
        self._unreleased: dict[str, sa.Update] = {}
        self._sleeping = FairSemaphore(_SLEEPING_AT_ONCE)
        self._closed = False

    @asynccontextmanager
    async def visit(self, project: str, container_id: str, *, wake: bool) -> AsyncIterator[LiveContainer | None]:
        """The container does not sleep during the block. Raises `Moved` if another replica holds it."""
        work_for(project)
        while True:
            if transition := self._transitions.get(container_id):
                await asyncio.wait([transition])
            elif (live := self.running.get(container_id)) is None:
                if not wake:
                    yield None
                    return
                await self._run_transition(container_id, self._wake(project, container_id))
            elif not live.guest.alive:
                await self._run_transition(container_id, self._remove(live, lost=True))
            else:
                break
        live.active_operations += 1
        try:
            if not self._replica.current:
                await live.confirm(live.begin())
            if wake:
                live.touch()
            yield live
        finally:
            live.active_operations -= 1
            if wake:
                live.touch()

    async def create(self, state: State, spec: Spec, record: Callable[[sa.Connection], None]) -> LiveContainer:
        """The row, and whatever `record` adds, is written once the sandbox is ready: a failure leaves nothing."""

        async def start() -> LiveContainer:
            async with self._slot(state.project), self._started(state, spec) as live:

                def insert(db: sa.Connection) -> None:
                    _INSERT.run(db, columns(asdict(live.state)))
                    logs.record(db, state.project, state.id, "container.created", events.Started.of(live.state))
                    record(db)

                await self._catalog.write(insert)
                return live

        live: LiveContainer = await self._run_transition(state.id, start())
        return live

    async def discard(self, container_id: str) -> None:
        """Ends the sandbox of a container that has been erased."""
        while transition := self._transitions.get(container_id):
            await asyncio.wait([transition])
        if live := self.running.get(container_id):
            await self._run_transition(container_id, self._remove(live, lost=True))

    async def renew(self) -> None:
        """The heartbeat. It also ends the sandboxes whose containers this replica no longer holds."""
        stable = self._stable()
        for live in stable:
            if live.busy:
                live.touch()
        recent = time.time() - self._replica.lease_seconds
        active_at = {each.id: each.state.last_active_at for each in stable if each.state.last_active_at > recent}
        held = await self._replica.renew(active_at)
        for live in stable:
            if live.id not in held and self._is_stable(live):
                await live.guest.aclose()

    async def maintain(self) -> None:
        """Removes lost sandboxes, and puts idle containers to sleep."""
        for container_id in list(self._unreleased):
            await self._retry_release(container_id)
        await asyncio.gather(*(self._refresh_jobs(live) for live in self._stable() if live.has_jobs))
        idle_since = time.time() - self._host.settings.idle_seconds
        for live in self._stable():
            if not live.guest.alive:
                self._start_transition(live.id, self._remove(live, lost=True))
            elif not live.busy and live.state.last_active_at <= idle_since:
                self._start_transition(live.id, self._sleep(live, "idle"))

    async def close(self) -> None:
        self._closed = True
        while self._transitions:
            await asyncio.wait(self._transitions.values())
        leaving = [self._start_transition(live.id, self._sleep(live, "shutdown")) for live in self._stable()]
        await asyncio.gather(*leaving, return_exceptions=True)
        await asyncio.gather(*(self.discard(container_id) for container_id in list(self.running)))
        with suppress(Unavailable):  # The lease expires anyway.
            await self._replica.leave()

    def _stable(self) -> list[LiveContainer]:
        return [live for live in self.running.values() if live.id not in self._transitions]

    def _is_stable(self, live: LiveContainer) -> bool:
        return self.running.get(live.id) is live and live.id not in self._transitions

    def _start_transition(self, container_id: str, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        def ended(task: asyncio.Task[Any]) -> None:
            del self._transitions[container_id]
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, SkillyardError | Moved | GuestLost | Refused):
                log.error("container transition failed", container=container_id, exc_info=error)

        task = self._transitions[container_id] = asyncio.create_task(work)
        task.add_done_callback(ended)
        return task

    async def _run_transition(self, container_id: str, work: Coroutine[Any, Any, Any]) -> Any:
        task = self._start_transition(container_id, work)
        await asyncio.wait([task])
        return task.result()

    @asynccontextmanager
    async def _slot(self, project: str) -> AsyncIterator[None]:
        victim = await self._find_room(project)
        if self._closed:
            raise Unavailable("This server is stopping. Try again.", code="server_stopping", retry_after=1)
        self._starting[project] += 1
        try:
            if victim:
                await self._evict(victim)
            yield
        finally:
            self._starting[project] -= 1

    async def _find_room(self, project: str) -> LiveContainer | None:
        """The container that has to sleep first, unless a slot is free."""
        limit, waited = self._host.settings.max_running_containers, False
        while len(self.running.keys() - self._evicted) + self._starting.total() >= limit and not self._closed:
            holders = {id: live.project for id, live in self.running.items() if id not in self._evicted}
            held = self._starting + Counter(holders.values())
            found = eviction.choose(project, map(_occupant, self._stable()), held, limit)
            leaving = [task for id, task in self._transitions.items() if id in holders]
            if found and (not leaving or (waited and found.use == "idle")):
                return self.running[found.id]
            if not leaving:
                raise RateLimited(
                    f"All {limit} running containers are busy, or are kept for other projects. "
                    "Try again, or raise SKILLYARD_MAX_RUNNING_CONTAINERS.",
                    code="containers_busy",
                    retry_after=1,
                )
            await asyncio.wait(leaving, return_when=asyncio.FIRST_COMPLETED)
            waited = True
        return None

    async def _evict(self, live: LiveContainer) -> None:
        self._evicted.add(live.id)
        try:
            await self._run_transition(live.id, self._sleep(live, "evicted"))
        finally:
            self._evicted.remove(live.id)

    @asynccontextmanager
    async def _started(self, state: State, spec: Spec) -> AsyncIterator[LiveContainer]:
        host, live = self._host, None
        try:
            async with host.unpacked(state.project, state.skills) as skills:
                sandbox = await host.start(spec, skills)
                state = replace(
                    state, limits=host.limits(sandbox), image_digest=sandbox.image_digest, last_active_at=time.time()
                )
                live = LiveContainer(state, sandbox, host)
                await live.provision(skills)
            yield live
        except BaseException as error:
            if live:
                await live.stop()
            if isinstance(error, GuestLost):
                raise Unavailable(f"The sandbox failed as it started. {error}", code="sandbox_unavailable") from error
            raise
        self.running[state.id] = live

    async def _wake(self, project: str, container_id: str) -> None:
        def claim(db: sa.Connection) -> State:
            state = usable(find(db, project, container_id, lock=True))
            if state.holder not in (None, self._replica.id):
                raise Moved
            lease: dict[str, Any] = {
                "holder": self._replica.id,
                "epoch": state.epoch + 1,
                "last_active_at": time.time(),
            }
            db.execute(sa.update(containers).where(containers.c.id == container_id).values(lease))
            return replace(state, **lease)

        async with self._slot(project):
            await self._retry_release(container_id)
            state = await self._catalog.write(claim)
            try:
                async with self._started(state, self._host.spec(state.image, state.memory_limit)) as live:
                    commit = live.begin()
                    commit.state = {"limits": live.state.limits, "image_digest": live.state.image_digest}
                    commit.log("container.restored" if state.lost else "container.woke", events.Started.of(live.state))
                    await live.confirm(commit)
            except Exception:
                await self._release(container_id, _release_statement(state, lost=False))
                raise

    async def _sleep(self, live: LiveContainer, reason: events.SleepReason) -> None:
        """If the capture cannot be stored, the container stays awake and nothing is lost."""
        work_for(live.project)
        try:
            async with self._sleeping.slot(), live.saving(DATA, HOME) as (commit, _):
                left = await live.guest.activity()
                commit.state["lost_processes"] = live.state.lost_processes or left.processes > 0
                commit.state["lost_temporary_files"] = live.state.lost_temporary_files or left.temporary_files
                commit.log("container.slept", events.Slept(reason=reason, snapshot=commit.snapshot))
        except (GuestLost, Fenced):
            await self._remove(live, lost=True)
        except (SkillyardError, Refused) as error:
            log.warning("container could not sleep", container=live.id, reason=str(error))
            live.touch()
            raise
        else:
            await self._remove(live, lost=False)

    async def _remove(self, live: LiveContainer, *, lost: bool) -> None:
        try:
            await live.stop()
            # Calls that were cut off commit their results under the lease.
            deadline = time.monotonic() + _DRAIN_SECONDS
            while live.active_operations and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
        finally:
            del self.running[live.id]
            await self._release(live.id, _release_statement(live.state, lost=lost))

    async def _release(self, container_id: str, release: sa.Update) -> None:
        try:
            await self._catalog.execute(release)
        except Unavailable:
            self._unreleased[container_id] = release

    async def _retry_release(self, container_id: str) -> None:
        if (release := self._unreleased.pop(container_id, None)) is not None:
            await self._release(container_id, release)

    @staticmethod
    async def _refresh_jobs(live: LiveContainer) -> None:
        with suppress(GuestLost, Refused, TimeoutError):
            async with asyncio.timeout(1):
                if not (await live.guest.activity()).jobs and not live.active_operations:
                    live.has_jobs = False


def _occupant(live: LiveContainer) -> eviction.Occupant:
    use: eviction.Use = "operations" if live.active_operations else "jobs" if live.has_jobs else "idle"
    return eviction.Occupant(live.id, live.project, use, live.state.last_active_at)


def _release_statement(state: State, *, lost: bool) -> sa.Update:
    held = (containers.c.id == state.id) & (containers.c.holder == state.holder) & (containers.c.epoch == state.epoch)
    return sa.update(containers).where(held).values(holder=None, lost=lost or state.lost)

"""Importing archives. Nothing is stored until the whole archive has been verified."""

import asyncio
import io
import secrets
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, structs

from skillyard.errors import InvalidRequest
from skillyard.ids import new_id
from skillyard.journal.events import seal
from skillyard.notices import Notice
from skillyard.portability.archive import layout, tar
from skillyard.portability.archive.verify import Verified, needed_blobs, verify
from skillyard.portability.record import Record, network_of
from skillyard.portability.settings import ArchiveSettings
from skillyard.projects.callers import Caller
from skillyard.sessions.events import ROOT, ContainerLogKept, Network
from skillyard.sessions.history import History
from skillyard.sessions.items import PlainItem
from skillyard.sessions.restore import recorded_library, restore_workspace
from skillyard.sessions.sessions import Sessions, StoredImport
from skillyard.sessions.workspaces import WorkspaceState
from skillyard.storage.folder import disk_errors
from skillyard.storage.pins import Pins
from skillyard.storage.storage import Storage
from skillyard.workspaces.operations.skills import stored_copy
from skillyard.workspaces.service import NewContainer, Workspaces
from skillyard_workers.cancellation import uninterrupted

_IMPORTS_PER_PROJECT = 4
_BATCH = 2000
_IDLE_SECONDS = 120
_HISTORY_OMITTED = Notice(
    code="history_omitted",
    message="The archive was exported without history. The session has its whole log and its latest files, and lacks "
    "earlier snapshots, earlier versions of files, and the full text of output that was cut.",
)


class Imported(Struct, frozen=True, kw_only=True):
    """`original_network` is what the session's containers once had. The new container has none of it."""

    id: str | None = None
    object: Literal["session.imported"] = "session.imported"
    last_response_id: str | None = None
    container_id: str | None
    input: list[PlainItem] | UnsetType = UNSET
    original_network: Network
    warnings: list[Notice]


class Imports:
    def __init__(self, storage: Storage, sessions: Sessions, workspaces: Workspaces, settings: ArchiveSettings) -> None:
        self.max_bytes = settings.archive_max_bytes
        self._storage = storage
        self._sessions = sessions
        self._workspaces = workspaces
        self._limits = tar.Limits(settings.archive_max_bytes, settings.archive_max_log_bytes)
        self._slots: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_IMPORTS_PER_PROJECT))

    async def restore(self, caller: Caller, body: AsyncIterator[bytes], *, store: bool) -> Imported:
        """Without `store`, only the workspace and the skills reach the disk."""
        async with self._slots[caller.project]:
            return await uninterrupted(self._restore(caller, body, store))

    async def _restore(self, caller: Caller, body: AsyncIterator[bytes], store: bool) -> Imported:
        async with self._receive(body) as archive, self._storage.blobs.pinned(caller.project) as pins:
            facts = await asyncio.to_thread(archive.record.facts)
            state, network = await asyncio.to_thread(archive.record.restorable_workspace), network_of(facts)
            if store and archive.record.head is None:
                raise InvalidRequest(
                    "The archive has no events, so there is no session to store.", code="empty_archive"
                )
            wanted = archive.blobs if store else await asyncio.to_thread(_blobs_of, state, archive)
            await self._store_blobs(pins, archive, wanted)
            container_id, warnings = await self._container(caller.project, state) if state else (None, [])
            if network.allowed_domains or network.secrets:
                warnings.append(_network_notice(network))
            if store and archive.record.omitted:
                warnings.append(_HISTORY_OMITTED)
            imported = Imported(container_id=container_id, original_network=network, warnings=warnings)
            try:
                if not store:
                    return structs.replace(imported, input=(await asyncio.to_thread(History, facts)).continuation())
                session = await self._store_log(caller, pins, archive.record, container_id)
            except Exception:
                if container_id:
                    await self._workspaces.delete(caller.project, container_id, purge=False)
                raise
            return structs.replace(imported, id=session.id, last_response_id=session.last_response_id)

    @asynccontextmanager
    async def _receive(self, body: AsyncIterator[bytes]) -> AsyncIterator[Verified]:
        root, loop = self._storage.scratch / secrets.token_hex(16), asyncio.get_running_loop()

        def unpack() -> Verified:
            with disk_errors():
                source: io.BufferedReader = io.BufferedReader(_BlockingReader(body, loop))
                contents = tar.unpack(source, root, self._limits)
                # A client may not read the reply before it has sent the padding too.
                while source.read(1 << 20):
                    pass
                return verify(contents)

        # A dedicated thread: it blocks on the client, so it must not occupy the shared pool.
        thread = ThreadPoolExecutor(1, "import")
        try:
            yield await loop.run_in_executor(thread, unpack)
        finally:
            thread.shutdown(wait=False)
            await asyncio.to_thread(shutil.rmtree, root, ignore_errors=True)

    async def _store_blobs(self, pins: Pins, archive: Verified, digests: Collection[str]) -> None:
        paths = [archive.root / layout.blob_name(digest) for digest in digests]
        for start in range(0, len(paths), _BATCH):
            await pins.put_many(paths[start : start + _BATCH])

    async def _container(self, project: str, state: WorkspaceState) -> tuple[str, list[Notice]]:
        """Transient at first, so that it expires if the server dies before the session is stored."""
        skills = [await stored_copy(self._storage, project, skill) for skill in state.skills if not skill.from_library]
        new = NewContainer(
            name="imported", transient=True, snapshot_pinned=True, skills=[*skills, *recorded_library(state)]
        )
        workspace, warnings = await restore_workspace(self._workspaces, project, state, new)
        missing = [each for each in (await workspace.loaded()).warnings if each.code == "dependency_missing"]
        return workspace.id, warnings + missing

    async def _store_log(self, caller: Caller, pins: Pins, record: Record, container_id: str | None) -> StoredImport:
        log, head = list(record.events), record.head or ""
        for original, container_log in sorted(record.containers.items()):
            digest = (await pins.put(layout.lines(container_log))).digest
            kept = ContainerLogKept(container_id=original, digest=digest, blobs=[digest])
            log.append(seal(head, kept.kind, kept, agent=ROOT))
            head = log[-1].id
        session = await self._sessions.store_import(
            caller.project,
            caller.key_id,
            log,
            head=head,
            container_id=container_id,
            id=new_id("sess"),
            omitted=record.omitted,
        )
        try:
            if container_id:
                await self._workspaces.adopt(caller.project, container_id, session.id)
        except Exception:
            await self._sessions.remove(caller.project, session.id)
            raise
        return session


def _blobs_of(state: WorkspaceState | None, archive: Verified) -> Collection[str]:
    return needed_blobs(state.blobs, state.trees, archive.root, archive.blobs) if state else ()


def _network_notice(network: Network) -> Notice:
    message = (
        f"The session had network access (domains: {', '.join(network.allowed_domains) or 'none'}; "
        f"secrets: {', '.join(network.secrets) or 'none'}). An import grants none: give a `network_policy` again."
    )
    return Notice(code="network_not_restored", message=message)


class _BlockingReader(io.RawIOBase):
    """A request's body, for a reader in another thread."""

    def __init__(self, chunks: AsyncIterator[bytes], loop: asyncio.AbstractEventLoop) -> None:
        self._chunks = chunks
        self._loop = loop
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._pending:
            self._pending = memoryview(asyncio.run_coroutine_threadsafe(self._next(), self._loop).result())
        taken, self._pending = self._pending[: len(buffer)], self._pending[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)

    async def _next(self) -> bytes:
        try:
            return await asyncio.wait_for(anext(self._chunks, b""), _IDLE_SECONDS)
        except TimeoutError:
            raise InvalidRequest(
                f"The upload sent nothing for {_IDLE_SECONDS} seconds.", code="incomplete_upload"
            ) from None

"""A run's container: finding or making it, provisioning it, and recording its state at the start and the end."""

import time
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa
from msgspec import Struct

from skillyard.errors import InvalidRequest, NotFound, SkillyardError
from skillyard.notices import Notice
from skillyard.runs.dependencies import Dependencies
from skillyard.runs.loop.run import Run
from skillyard.runs.tools.placement import Attached, FilePlacer
from skillyard.runs.tools.replacement import Replacement, replace_container
from skillyard.runs.wire.artifacts import answer_text, artifacts_of, mention
from skillyard.runs.wire.response import Retention
from skillyard.runs.wire.tool_options import AutoContainer
from skillyard.sessions import events
from skillyard.sessions.events import ROOT
from skillyard.sessions.items import InContainer, ShellCall
from skillyard.sessions.plain import PYTHON
from skillyard.sessions.skill_usage import uses_of_response
from skillyard.sessions.workspaces import WorkspaceState
from skillyard.skills import usage
from skillyard.storage.pins import Pins
from skillyard.workspaces.erasing import forget_calls
from skillyard.workspaces.records import (
    Artifact,
    AttachedPackages,
    AttachedSkill,
    Container,
    locks_of,
    trees_of,
)
from skillyard.workspaces.service import NewContainer
from skillyard.workspaces.workspace import Workspace


class Provisioned(Struct, frozen=True, kw_only=True):
    """The event that records the container, and what the model is to be told of it."""

    opened: events.WorkspaceOpened
    catalogue: str
    map: str
    changes: str


def retention_of(container: Container) -> Retention:
    return Retention(kind="container", id=container.id, expires_at=container.expires_at)


class RunContainer:
    """A run has at most one container, which all of its tools share. `workspace` is set before the tools open."""

    workspace: Workspace

    def __init__(self, run: Run, deps: Dependencies) -> None:
        self.wanted: AutoContainer | InContainer | None = None
        self._run = run
        self._deps = deps
        self._workspaces = deps.workspaces
        self._tables = deps.tables
        self._made = False
        self._open = False
        self._unimported: list[Notice] = []
        if run.stored:
            run.recorder.at_end(self._forget_results)
        # Last, since a shell call too locks its container's rows before those of usage.
        run.recorder.at_end(lambda db: usage.add(db, run.project, uses_of_response(run.recorder.bodies)))

    def require(self, wanted: AutoContainer | InContainer) -> None:
        """Ask for the container. A tool that asks for `AutoContainer()` takes whichever another tool describes."""
        if self.wanted in (None, AutoContainer()):
            self.wanted = wanted
        elif wanted not in (self.wanted, AutoContainer()):
            raise InvalidRequest(
                "The tools of a response share one container, and two of these describe different ones. Describe it "
                "in one tool, and give the other only the type `auto` or `container_auto`.",
                code="conflicting_fields",
                param="tools",
            )

    async def provision(
        self, earlier: WorkspaceState | None, attached: Sequence[Attached], pins: Pins
    ) -> Provisioned | None:
        """Find or make the container, if a tool asked for one, and place the request's files in it.

        `earlier` is the workspace that the history names.
        """
        if (wanted := self.wanted) is None:
            return None
        placer = FilePlacer(self._deps.files, self._run.project, pins)
        listed = await placer.look_up((wanted.file_ids if isinstance(wanted, AutoContainer) else None) or [])
        gone = await self._acquire(wanted, earlier, pins)
        workspace = self.workspace
        if self._run.recorder.session_id and not self._made and workspace.container.session_id is None:
            await self._workspaces.adopt(workspace.project, workspace.id, self._run.recorder.session_id)

        restored = gone is not None and gone.restored_from is not None
        continued = earlier if earlier and (restored or workspace.id == earlier.container_id) else None
        placement = await placer.place(workspace, listed, attached, continued)
        self._unimported = await self._tables.import_placed(workspace, placement.placed)
        loaded, network = await workspace.loaded(), await workspace.network()
        on_record = self._run.stored or "events" in self._run.request.include
        snapshot = await workspace.snapshot(self._run.id) if on_record else None
        files, changes = placement.files, placement.changes
        warnings = [*loaded.warnings, *placement.renamed, *self._unimported]
        if gone:
            warnings[:0] = gone.warnings
            changes.insert(0, gone.note)
        opened = events.WorkspaceOpened(
            container_id=workspace.id,
            restored_from=gone.restored_from if gone else None,
            snapshot=snapshot.digest if snapshot else None,
            attributes=snapshot.attributes if snapshot else None,
            image=workspace.container.image,
            image_digest=workspace.container.image_digest,
            memory_limit=workspace.container.memory_limit,
            skills=loaded.skills,
            library=loaded.library,
            packages=loaded.packages,
            files=files,
            network=events.Network(
                allowed_domains=list(network.allowed_domains), secrets=[name for _, name in network.secret_names]
            )
            if network.enabled
            else None,
            warnings=warnings,
            blobs=sorted({file.digest for file in files} | locks_of(loaded.skills, loaded.packages)),
            trees=sorted(trees_of(loaded.skills, loaded.library) | (snapshot.trees if snapshot else set())),
        )
        return Provisioned(opened=opened, catalogue=loaded.context, map=await self.map(), changes="\n".join(changes))

    async def resume(self) -> None:
        """In place of `provision`, for a run that another process started."""
        if self.wanted and self._run.history.container_id:
            await self._reopen(self._run.history.container_id)

    async def open(self) -> None:
        """Keep the container awake until this process is done with the run."""
        if self.wanted:
            await self._run.stack.enter_async_context(self.workspace.awake())
            self._open = True

    async def discard(self) -> None:
        """Undo a request that was refused after its container was made."""
        if self._made:
            with suppress(SkillyardError):
                await self._workspaces.delete(self._run.project, self.workspace.id, purge=False)

    async def map(self) -> str:
        return await self._tables.map(self.workspace, self._unimported)

    async def close(self) -> None:
        """Record the last snapshot, and the files that no finished call has listed."""
        if not self._open:
            return
        workspace, bodies = self.workspace, self._run.recorder.bodies
        snapshot = await workspace.snapshot(self._run.id)
        listed = {artifact.path: artifact for artifact in artifacts_of(bodies)}
        ran = [body for body in bodies if isinstance(body, events.ShellRan)]
        started = bodies[0].created_at if isinstance(bodies[0], events.ResponseStarted) else time.time()
        unfinished = any(body.status != "completed" for body in ran) or self._has_interrupted_call()
        # A call lists only so many files, and the answer may cite one of the others.
        truncated = any(notice.code == "artifacts_truncated" for body in ran for notice in body.warnings)
        present, answer = await workspace.files() if unfinished or truncated else [], answer_text(bodies)
        late = [
            Artifact(path=file.path, digest=file.digest, bytes=file.bytes, container_id=workspace.id, file_id=file.id)
            for file in present
            if file.source == "assistant" and file.created_at >= started and (unfinished or mention(file.path, answer))
            if file.path not in listed or listed[file.path].digest != file.digest
        ]
        jobs = await workspace.jobs() if any(body.status == "yielded" for body in ran) else []
        skills = await self._skills_if_more()
        closed = events.WorkspaceClosed(
            container_id=workspace.id,
            snapshot=snapshot.digest,
            attributes=snapshot.attributes,
            artifacts=late,
            skills=skills,
            warnings=[Notice(code="job_running", message=f"The job {job} is still running.") for job in jobs],
            blobs=sorted({artifact.digest for artifact in late} | locks_of(skills, None)),
            trees=sorted(snapshot.trees | trees_of(skills, None)),
        )
        self._run.record(ROOT, closed)
        self._run.retain(retention_of(await self._workspaces.get(workspace.project, workspace.id)))

    async def _skills_if_more(self) -> list[AttachedSkill]:
        """The container's skills, if the run has used more of its library."""
        opened = next((body for body in self._run.recorder.bodies if isinstance(body, events.WorkspaceOpened)), None)
        if opened is None or opened.library is None:
            return []
        now = await self.workspace.loaded()
        return now.skills if now.library == opened.library and now.skills != opened.skills else []

    def _has_interrupted_call(self) -> bool:
        returned = (body for body in self._run.recorder.bodies if isinstance(body, events.ToolReturned))
        return any(body.item and body.result.status == "incomplete" for body in returned)

    def _forget_results(self, db: sa.Connection) -> None:
        """The log has the calls' results now. Left with the container, they would outlive the response's erasure."""
        calls: dict[str, list[str]] = {}
        for body in self._run.recorder.bodies:
            item = body.item if isinstance(body, events.ToolCalled) else None
            if isinstance(item, ShellCall) and isinstance(item.environment, InContainer):
                calls.setdefault(item.environment.container_id, []).append(item.id)
            elif isinstance(body, events.ToolCalled) and body.call.name == PYTHON and self._run.history.container_id:
                calls.setdefault(self._run.history.container_id, []).append(body.call.id)
        for container_id, call_ids in calls.items():
            with suppress(NotFound):
                forget_calls(self._run.project, container_id, call_ids, db)

    async def _reopen(self, container_id: str) -> None:
        self.workspace = await self._workspaces.open(self._run.project, container_id)
        self._run.retain(retention_of(self.workspace.container))

    async def _acquire(
        self, wanted: AutoContainer | InContainer, earlier: WorkspaceState | None, pins: Pins
    ) -> Replacement | None:
        """Says what happened if the history's container was to be reused, and is gone."""
        if wanted.container_id is not None:
            await self._reopen(wanted.container_id)
        else:
            assert isinstance(wanted, AutoContainer)
            if earlier is None:
                self._use_new(await self._workspaces.create(self._run.project, self._new_container(wanted)))
            elif not await self._reopen_if_there(earlier):
                workspace, replacement = await replace_container(
                    self._deps, pins, earlier, self._new_container(wanted), keep_skills=wanted.skills is None
                )
                self._use_new(workspace)
                return replacement
        if isinstance(wanted, AutoContainer) and not self._made:
            await self._update(wanted)
        return None

    async def _reopen_if_there(self, earlier: WorkspaceState) -> bool:
        if not earlier.foreign:
            with suppress(NotFound, InvalidRequest):
                await self._reopen(earlier.container_id)
                return True
        return False

    def _new_container(self, wanted: AutoContainer) -> NewContainer:
        return NewContainer(
            name=self._run.id,
            session_id=self._run.recorder.session_id,
            transient=not self._run.stored,
            memory_limit=wanted.memory_limit,
            image=wanted.image,
            skills=wanted.skills or (),
            packages=AttachedPackages(requested=wanted.packages) if wanted.packages else None,
            network_policy=wanted.network_policy,
        )

    def _use_new(self, workspace: Workspace) -> None:
        self.workspace, self._made = workspace, True
        self._run.retain(retention_of(workspace.container))

    async def _update(self, wanted: AutoContainer) -> None:
        container = self.workspace.container
        for field in ("memory_limit", "image"):
            if getattr(wanted, field) not in (None, getattr(container, field)):
                raise InvalidRequest(
                    f"The run goes on in {container.id}, whose `{field}` cannot change. Leave the field out, or fork "
                    "the container and name the fork in a container_reference.",
                    code="container_mismatch",
                    param=f"tools.environment.{field}",
                )
        if wanted.network_policy is not None or (await self.workspace.network()).enabled:
            await self.workspace.set_network(wanted.network_policy)
        if wanted.skills is not None or wanted.packages is not None:
            await self.workspace.load(wanted.skills, packages=wanted.packages)

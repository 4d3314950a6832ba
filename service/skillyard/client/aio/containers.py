from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Literal, Self

from skillyard.client.aio.container_files import AsyncContainerFiles
from skillyard.client.aio.tables import AsyncTables
from skillyard.client.aio.transport import AsyncResource, AsyncTransport, notify
from skillyard.client.disk import Paths
from skillyard.client.errors import CommandFailed, ConnectionFailed
from skillyard.client.requests import SkillList, network_policy, skill_references
from skillyard.client.types.base import Deleted, Event, Json, Notice
from skillyard.client.types.containers import ContainerInfo, ExecResult, Loaded, Pruned, Snapshot
from skillyard.client.wire import given, listed, milliseconds, route
from skillyard.errors import InvalidRequest, NotFound, SkillyardError

OnText = Callable[[str], object]


class AsyncContainer(AsyncResource):
    """One container. As a context manager, it is erased when the block ends. `info` is as it was when fetched."""

    def __init__(self, http: AsyncTransport, info: ContainerInfo) -> None:
        super().__init__(http)
        self.id, self.name, self.info = info.id, info.name, info
        self._path = route("containers", info.id)
        self.files = AsyncContainerFiles(http, self._path)
        self.tables = AsyncTables(http, self._path)

    async def exec(
        self,
        commands: str | Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        timeout: float | None = None,
        yield_after: float | None = None,
        max_output_length: int | None = None,
        parallel: bool = False,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        check: bool = True,
    ) -> ExecResult:
        """Run a shell script, or several, each in a new `bash`. The callbacks get output as it is written.

        Each has `timeout` seconds, 120 by default; one still running after `yield_after` seconds goes on as a job.
        With `check`, a command that fails or times out raises `CommandFailed`.
        """
        request = given(
            commands=listed(commands),
            cwd=cwd,
            env=dict(env) if env else None,
            stdin=stdin,
            timeout_ms=milliseconds(timeout),
            yield_ms=milliseconds(yield_after),
            max_output_length=max_output_length,
            parallel=parallel or None,
        )
        result = await self.exec_request(request, on_stdout=on_stdout, on_stderr=on_stderr)
        if check and (failure := result.failure):
            raise CommandFailed(result, failure)
        return result

    async def exec_request(
        self, request: Json, *, on_stdout: OnText | None = None, on_stderr: OnText | None = None
    ) -> ExecResult:
        """Send a request of the exec route as it is."""
        if on_stdout or on_stderr:
            return await self._follow(request, {"stdout": on_stdout, "stderr": on_stderr})
        return await self._http.post(ExecResult, f"{self._path}/exec", request)

    async def load_skills(self, skills: SkillList, *, context_budget: int | None = None) -> Loaded:
        """Replace the attached skills, and get the catalogue to show to a model."""
        request = given(skills=skill_references(skills), context_budget=context_budget)
        return await self._http.post(Loaded, f"{self._path}/skills", request)

    async def loaded_skills(self) -> Loaded:
        return await self._http.get(Loaded, f"{self._path}/skills")

    async def snapshot(self, *, prunable: bool = False) -> Snapshot:
        """Capture /mnt/data and $HOME. A container can start from the digest. Pruning keeps it unless `prunable`."""
        return await self._http.post(Snapshot, f"{self._path}/snapshots", {"prunable": prunable})

    def snapshots(self) -> AsyncIterator[Snapshot]:
        return self._http.pages(Snapshot, f"{self._path}/snapshots")

    async def prune(self, *, keep: int = 1) -> Pruned:
        """Forget all captures but the newest `keep`. Explicit snapshots, and what stored sessions hold, stay."""
        return await self._http.post(Pruned, f"{self._path}/prune", {"keep": keep})

    async def fork(self, name: str | None = None) -> "AsyncContainer":
        """Start a copy with the same files, skills, packages, image and memory limit, and no network access."""
        loaded = await self.loaded_skills()
        skills: list[str | Json] = []
        for skill in loaded.skills:
            if skill.skill_id and not skill.from_library:
                skills.append(f"{skill.skill_id}@{skill.version}")
            elif not skill.from_library:
                message = f"The skill {skill.name} is not in the registry, so the fork does not have it."
                self._http.warn(Notice(code="skill_not_forked", message=message))
        if loaded.library:
            skills.append({"type": "skill_library", "digest": loaded.library.digest})
        snapshot = await self.snapshot(prunable=True)
        request = given(
            name=name or f"{self.info.name}-fork",
            snapshot=snapshot.digest,
            attributes=snapshot.attributes,
            skills=skill_references(skills),
            packages=self.info.packages,
            image=self.info.image,
            memory_limit=self.info.memory_limit,
        )
        return AsyncContainer(self._http, await self._http.post(ContainerInfo, "/containers", request))

    def events(self, *, after: str | None = None) -> AsyncIterator[Event]:
        """Its log, oldest first, or the part that follows the event of this id."""
        return self._http.pages(Event, f"{self._path}/events", order="asc", after=after)

    async def delete(self) -> Deleted:
        """End its processes, and erase its files, artifacts, snapshots and log."""
        return await self._http.delete(Deleted, self._path)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(NotFound):
            await self.delete()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.info.name!r}>"

    async def _follow(self, request: Json, callbacks: Mapping[str, OnText | None]) -> ExecResult:
        result = None
        async with aclosing(self._http.events("POST", f"{self._path}/exec", request | {"stream": True})) as events:
            async for event in events:
                if event["type"] == "exec.output":
                    await notify(callbacks[event["stream"]], event["text"])
                elif event["type"] == "exec.completed":
                    result = self._http.parse(ExecResult, event)
                elif event["type"] == "error":
                    raise SkillyardError(event["error"]["message"], code=event["error"]["code"])
        if result is None:
            raise ConnectionFailed("The connection closed before the command had ended.")
        return result


class AsyncContainers(AsyncResource):
    async def create(
        self,
        name: str = "container",
        *,
        skills: SkillList = (),
        files: Paths = (),
        python: Sequence[str] = (),
        npm: Sequence[str] = (),
        image: str | None = None,
        memory_limit: Literal["1g", "4g", "16g", "64g"] | None = None,
        allow_domains: Sequence[str] = (),
        secrets: Sequence[Json] = (),
        snapshot: str | None = None,
        expires_after_minutes: int | None = None,
    ) -> AsyncContainer:
        """Start a container. `files` are local files and folders to copy in; `python` and `npm` are packages.

        Each of `secrets` has a `name`, a `domain`, and a `value` unless the project has a secret of that name.
        """
        minutes = expires_after_minutes
        request = given(
            name=name,
            skills=skill_references(skills),
            packages={"python": listed(python), "npm": listed(npm)} if python or npm else None,
            image=image,
            memory_limit=memory_limit,
            network_policy=network_policy(allow_domains, secrets),
            snapshot=snapshot,
            expires_after=None if minutes is None else {"anchor": "last_active_at", "minutes": minutes},
        )
        container = AsyncContainer(self._http, await self._http.post(ContainerInfo, "/containers", request))
        try:
            if files:
                await container.files.upload(files)
        except BaseException:
            await container.delete()
            raise
        return container

    async def get(self, container: str) -> AsyncContainer:
        """The container of this id, or the only one of this name. It is not woken."""
        if not container.startswith("cntr_"):
            found = [each async for each in self.list(name=container) if each.info.status != "expired"]
            if len(found) > 1:
                ids = ", ".join(each.id for each in found[:5])
                message = f"{len(found)} containers are named {container!r}. Give an id: {ids}."
                raise InvalidRequest(message, code="ambiguous_name")
            if found:
                return found[0]
        return AsyncContainer(self._http, await self._http.get(ContainerInfo, route("containers", container)))

    async def list(self, *, name: str | None = None) -> AsyncIterator[AsyncContainer]:
        """Newest first."""
        async for info in self._http.pages(ContainerInfo, "/containers", name=name):
            yield AsyncContainer(self._http, info)

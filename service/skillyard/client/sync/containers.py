# Generated from ../aio/containers.py by `./run client`. Do not edit.
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Literal, Self

from skillyard.client.disk import Paths
from skillyard.client.errors import CommandFailed, ConnectionFailed
from skillyard.client.requests import SkillList, network_policy, skill_references
from skillyard.client.sync.container_files import ContainerFiles
from skillyard.client.sync.tables import Tables
from skillyard.client.sync.transport import Resource, Transport, notify
from skillyard.client.types.base import Deleted, Event, Json, Notice
from skillyard.client.types.containers import ContainerInfo, ExecResult, Loaded, Pruned, Snapshot
from skillyard.client.wire import given, listed, milliseconds, route
from skillyard.errors import InvalidRequest, NotFound, SkillyardError

OnText = Callable[[str], object]


class Container(Resource):
    """One container. As a context manager, it is erased when the block ends. `info` is as it was when fetched."""

    def __init__(self, http: Transport, info: ContainerInfo) -> None:
        super().__init__(http)
        self.id, self.name, self.info = info.id, info.name, info
        self._path = route("containers", info.id)
        self.files = ContainerFiles(http, self._path)
        self.tables = Tables(http, self._path)

    def exec(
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
        result = self.exec_request(request, on_stdout=on_stdout, on_stderr=on_stderr)
        if check and (failure := result.failure):
            raise CommandFailed(result, failure)
        return result

    def exec_request(
        self, request: Json, *, on_stdout: OnText | None = None, on_stderr: OnText | None = None
    ) -> ExecResult:
        """Send a request of the exec route as it is."""
        if on_stdout or on_stderr:
            return self._follow(request, {"stdout": on_stdout, "stderr": on_stderr})
        return self._http.post(ExecResult, f"{self._path}/exec", request)

    def load_skills(self, skills: SkillList, *, context_budget: int | None = None) -> Loaded:
        """Replace the attached skills, and get the catalogue to show to a model."""
        request = given(skills=skill_references(skills), context_budget=context_budget)
        return self._http.post(Loaded, f"{self._path}/skills", request)

    def loaded_skills(self) -> Loaded:
        return self._http.get(Loaded, f"{self._path}/skills")

    def snapshot(self, *, prunable: bool = False) -> Snapshot:
        """Capture /mnt/data and $HOME. A container can start from the digest. Pruning keeps it unless `prunable`."""
        return self._http.post(Snapshot, f"{self._path}/snapshots", {"prunable": prunable})

    def snapshots(self) -> Iterator[Snapshot]:
        return self._http.pages(Snapshot, f"{self._path}/snapshots")

    def prune(self, *, keep: int = 1) -> Pruned:
        """Forget all captures but the newest `keep`. Explicit snapshots, and what stored sessions hold, stay."""
        return self._http.post(Pruned, f"{self._path}/prune", {"keep": keep})

    def fork(self, name: str | None = None) -> "Container":
        """Start a copy with the same files, skills, packages, image and memory limit, and no network access."""
        loaded = self.loaded_skills()
        skills: list[str | Json] = []
        for skill in loaded.skills:
            if skill.skill_id and not skill.from_library:
                skills.append(f"{skill.skill_id}@{skill.version}")
            elif not skill.from_library:
                message = f"The skill {skill.name} is not in the registry, so the fork does not have it."
                self._http.warn(Notice(code="skill_not_forked", message=message))
        if loaded.library:
            skills.append({"type": "skill_library", "digest": loaded.library.digest})
        snapshot = self.snapshot(prunable=True)
        request = given(
            name=name or f"{self.info.name}-fork",
            snapshot=snapshot.digest,
            attributes=snapshot.attributes,
            skills=skill_references(skills),
            packages=self.info.packages,
            image=self.info.image,
            memory_limit=self.info.memory_limit,
        )
        return Container(self._http, self._http.post(ContainerInfo, "/containers", request))

    def events(self, *, after: str | None = None) -> Iterator[Event]:
        """Its log, oldest first, or the part that follows the event of this id."""
        return self._http.pages(Event, f"{self._path}/events", order="asc", after=after)

    def delete(self) -> Deleted:
        """End its processes, and erase its files, artifacts, snapshots and log."""
        return self._http.delete(Deleted, self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(NotFound):
            self.delete()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.info.name!r}>"

    def _follow(self, request: Json, callbacks: Mapping[str, OnText | None]) -> ExecResult:
        result = None
        with closing(self._http.events("POST", f"{self._path}/exec", request | {"stream": True})) as events:
            for event in events:
                if event["type"] == "exec.output":
                    notify(callbacks[event["stream"]], event["text"])
                elif event["type"] == "exec.completed":
                    result = self._http.parse(ExecResult, event)
                elif event["type"] == "error":
                    raise SkillyardError(event["error"]["message"], code=event["error"]["code"])
        if result is None:
            raise ConnectionFailed("The connection closed before the command had ended.")
        return result


class Containers(Resource):
    def create(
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
    ) -> Container:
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
        container = Container(self._http, self._http.post(ContainerInfo, "/containers", request))
        try:
            if files:
                container.files.upload(files)
        except BaseException:
            container.delete()
            raise
        return container

    def get(self, container: str) -> Container:
        """The container of this id, or the only one of this name. It is not woken."""
        if not container.startswith("cntr_"):
            found = [each for each in self.list(name=container) if each.info.status != "expired"]
            if len(found) > 1:
                ids = ", ".join(each.id for each in found[:5])
                message = f"{len(found)} containers are named {container!r}. Give an id: {ids}."
                raise InvalidRequest(message, code="ambiguous_name")
            if found:
                return found[0]
        return Container(self._http, self._http.get(ContainerInfo, route("containers", container)))

    def list(self, *, name: str | None = None) -> Iterator[Container]:
        """Newest first."""
        for info in self._http.pages(ContainerInfo, "/containers", name=name):
            yield Container(self._http, info)

from typing import Annotated, Literal, Self

from litestar import Router, delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody
from msgspec import Meta, Struct
from msgspec.structs import replace

from skillyard.api.handlers import Caller, Paging, Permission, Wired
from skillyard.journal.events import Event
from skillyard.notices import Notice
from skillyard.paging import Page
from skillyard.skills.references import SkillRequests
from skillyard.workspaces import records
from skillyard.workspaces.catalogue import DEFAULT_BUDGET
from skillyard.workspaces.history import Pruned
from skillyard.workspaces.naming import Names
from skillyard.workspaces.network.policy import NetworkPolicy, PolicyView
from skillyard.workspaces.operations.files import target_of, upload_of
from skillyard.workspaces.records import (
    AttachedPackages,
    ContainerLimits,
    Loaded,
    MemoryLimit,
    Packages,
    Snapshot,
    Status,
)
from skillyard.workspaces.service import NewContainer

Text = Annotated[str, Meta(max_length=512, pattern=r"^[^\x00]*$")]


class ContainerExpiry(Struct, kw_only=True):
    anchor: Literal["last_active_at"] = "last_active_at"
    minutes: Annotated[int, Meta(ge=1, le=10 * 365 * 24 * 60)]


class CreateContainer(Struct, kw_only=True):
    name: Text
    expires_after: ContainerExpiry | None = None
    file_ids: Annotated[list[Text], Meta(max_length=500)] | None = None
    memory_limit: MemoryLimit | None = None
    network_policy: NetworkPolicy | None = None
    skills: SkillRequests | None = None
    packages: Annotated[Packages | None, Meta(description="Built as a skill's are, for the whole container.")] = None
    image: Annotated[Text | None, Meta(description="One of the server's named images.")] = None
    snapshot: Annotated[Text | None, Meta(description="Start with the files of the snapshot of this digest.")] = None
    attributes: Annotated[
        Text | None,
        Meta(description="The snapshot's modes, time stamps and hard links. Default: the last ones stored with it."),
    ] = None


class Container(Struct, kw_only=True):
    id: str
    object: Literal["container"] = "container"
    name: str
    status: Status
    created_at: int
    last_active_at: int
    expires_after: ContainerExpiry | None
    expires_at: int | None
    memory_limit: MemoryLimit | None
    network_policy: PolicyView
    packages: Packages | None
    image: str | None
    image_digest: str | None
    snapshot: Annotated[str | None, Meta(description="The snapshot that it was forked from.")]
    limits: ContainerLimits
    session_id: Annotated[str | None, Meta(description="The stored session that it is erased with.")]
    warnings: Annotated[list[Notice], Meta(description="About the request that created it, in that reply only.")] = []

    @classmethod
    def of(cls, container: records.Container) -> Self:
        minutes = container.expires_after_minutes
        return cls(
            id=container.id,
            name=container.name,
            status=container.status,
            created_at=container.created_at,
            last_active_at=container.last_active_at,
            expires_after=None if minutes is None else ContainerExpiry(minutes=minutes),
            expires_at=container.expires_at,
            memory_limit=container.memory_limit,
            network_policy=container.network_policy,
            packages=container.packages,
            image=container.image,
            image_digest=container.image_digest,
            snapshot=container.forked_from,
            limits=container.limits,
            session_id=container.session_id,
        )


class ContainerDeleted(Struct, kw_only=True):
    id: str
    object: Literal["container.deleted"] = "container.deleted"
    deleted: bool = True


class LoadRequest(Struct, kw_only=True):
    skills: SkillRequests
    context_budget: Annotated[
        int, Meta(ge=0, le=1_000_000, description="Characters. Descriptions are shortened until the catalogue fits.")
    ] = DEFAULT_BUDGET


class SnapshotRequest(Struct, kw_only=True):
    prunable: Annotated[
        bool, Meta(description="Whether pruning forgets it with its capture. Set it for one that only starts a fork.")
    ] = False


class PruneRequest(Struct, kw_only=True):
    keep: Annotated[
        int, Meta(ge=1, le=1_000_000, description="How many of the newest captures stay, the current one included.")
    ] = 1


@post("/", operation_id="createContainer", status_code=200, needs=Permission.RUN)
async def create_container(data: JSONBody[CreateContainer], services: Wired, caller: Caller) -> Container:
    """Start a container, blank or as a fork of a snapshot."""
    uploads = [upload_of(await services.files.get(caller.project, file_id)) for file_id in data.file_ids or ()]
    names = Names()
    new = NewContainer(
        name=data.name,
        expires_after_minutes=data.expires_after.minutes if data.expires_after else None,
        memory_limit=data.memory_limit,
        image=data.image,
        snapshot=data.snapshot,
        attributes=data.attributes,
        skills=data.skills or (),
        packages=AttachedPackages(requested=data.packages) if data.packages else None,
        uploads=[replace(upload, name=names.assign(target_of(upload.name), upload.digest)) for upload in uploads],
        network_policy=data.network_policy,
    )
    workspace = await services.workspaces.create(caller.project, new)
    load_warnings = (await workspace.loaded()).warnings if data.skills or data.packages else []
    return replace(Container.of(workspace.container), warnings=[*load_warnings, *names.warnings])


@get("/", operation_id="listContainers", needs=Permission.READ)
async def list_containers(
    services: Wired, caller: Caller, paging: Paging, name: FromQuery[str | None] = None
) -> Page[Container]:
    """List containers."""
    found = await services.workspaces.select(caller.project, paging, name)
    return Page.of([Container.of(container) for container in found], paging)


@get("/{container_id:str}", operation_id="getContainer", needs=Permission.READ)
async def get_container(container_id: FromPath[str], services: Wired, caller: Caller) -> Container:
    """Describe a container. This neither wakes it nor counts as use."""
    return Container.of(await services.workspaces.get(caller.project, container_id))


@delete("/{container_id:str}", operation_id="deleteContainer", status_code=200, needs=Permission.RUN)
async def delete_container(container_id: FromPath[str], services: Wired, caller: Caller) -> ContainerDeleted:
    """End a container's processes, and erase its files, output, snapshots and log at once."""
    await services.workspaces.delete(caller.project, container_id)
    return ContainerDeleted(id=container_id)


@post("/{container_id:str}/skills", operation_id="loadSkills", status_code=200, needs=Permission.RUN)
async def load_skills(
    container_id: FromPath[str], data: JSONBody[LoadRequest], services: Wired, caller: Caller
) -> Loaded:
    """The load step: replace the attached skills, and get the catalogue to show to a model."""
    workspace = await services.workspaces.open(caller.project, container_id)
    return await workspace.load(data.skills, budget=data.context_budget)


@get("/{container_id:str}/skills", operation_id="getLoadedSkills", needs=Permission.READ)
async def get_loaded_skills(container_id: FromPath[str], services: Wired, caller: Caller) -> Loaded:
    """The attached skills and their catalogue."""
    workspace = await services.workspaces.open(caller.project, container_id)
    return await workspace.loaded()


@post("/{container_id:str}/snapshots", operation_id="createSnapshot", status_code=200, needs=Permission.RUN)
async def create_snapshot(
    container_id: FromPath[str], services: Wired, caller: Caller, data: JSONBody[SnapshotRequest | None] = None
) -> Snapshot:
    """Capture /mnt/data and $HOME. Give the digest as a new container's `snapshot` to fork."""
    workspace = await services.workspaces.open(caller.project, container_id)
    return await workspace.snapshot(prunable=(data or SnapshotRequest()).prunable)


@get("/{container_id:str}/snapshots", operation_id="listSnapshots", needs=Permission.READ)
async def list_snapshots(
    container_id: FromPath[str], services: Wired, caller: Caller, paging: Paging
) -> Page[Snapshot]:
    """List a container's snapshots."""
    workspace = await services.workspaces.open(caller.project, container_id)
    return Page.cut_from(await workspace.snapshots(), paging)


@post("/{container_id:str}/prune", operation_id="pruneContainer", status_code=200, needs=Permission.RUN)
async def prune_container(
    container_id: FromPath[str], services: Wired, caller: Caller, data: JSONBody[PruneRequest | None] = None
) -> Pruned:
    """Forget earlier captures, and delete the file versions that only they held. This works over the quota too.

    Explicit snapshots, and what stored sessions hold, stay.
    """
    return await services.pruner.prune(caller.project, container_id, (data or PruneRequest()).keep)


@get("/{container_id:str}/events", operation_id="listContainerEvents", needs=Permission.READ)
async def list_container_events(
    container_id: FromPath[str],
    services: Wired,
    caller: Caller,
    paging: Paging,
    type: FromQuery[list[str] | None] = None,
) -> Page[Event]:
    """The container's log: all that was done to it outside a run, and its network traffic."""
    workspace = await services.workspaces.open(caller.project, container_id)
    return await workspace.events(paging, type)


router = Router(
    "/containers",
    tags=["Containers"],
    route_handlers=[
        create_container,
        list_containers,
        get_container,
        delete_container,
        load_skills,
        get_loaded_skills,
        create_snapshot,
        list_snapshots,
        prune_container,
        list_container_events,
    ],
)

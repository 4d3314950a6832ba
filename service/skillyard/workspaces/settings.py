from typing import Annotated

from msgspec import Meta, Struct


class WorkspaceSettings(Struct, frozen=True, kw_only=True):
    """Containers"""

    idle_seconds: Annotated[float, Meta(gt=0, description="How long a container may be idle before it sleeps.")] = 1200
    unstored_container_seconds: Annotated[
        float, Meta(gt=0, description="How long a container made by an unstored run may be idle before it is erased.")
    ] = 86_400
    container_history_seconds: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="Prune a container's capture this long after a newer one replaced it. Default: never."),
    ] = None
    max_running_containers: Annotated[
        int,
        Meta(ge=1, description="On each replica. At the limit, one sleeps to make room. Projects share them."),
    ] = 256
    project_max_containers: Annotated[
        int, Meta(ge=0, description="Containers, running or sleeping, that one project may have. 0 is no limit.")
    ] = 0
    max_command_seconds: Annotated[int, Meta(ge=1, description="The longest timeout that a command can have.")] = 3600
    max_output_bytes: Annotated[
        int, Meta(ge=1, description="A command that writes more to its standard output and error is ended.")
    ] = 64 << 20
    replica_url: Annotated[
        str | None,
        Meta(description="Where other replicas reach this one. Default: the address and port that it listens on."),
    ] = None
    replica_lease_seconds: Annotated[
        float, Meta(ge=1, description="How long a replica may be silent before the others take its containers over.")
    ] = 15

    def __post_init__(self) -> None:
        if self.replica_url and not self.replica_url.startswith(("http://", "https://")):
            raise ValueError("replica_url must start with http:// or https://")

from typing import Annotated, Literal

from msgspec import Meta, Struct

from skillyard_workers.runtimes.protocol import Limits

_DEFAULT = Limits()


class RuntimeSettings(Struct, frozen=True, kw_only=True):
    """Isolation and limits"""

    runtime: Annotated[
        Literal["bubblewrap", "docker", "kubernetes"] | None,
        Meta(description="What isolates containers. Default: `bubblewrap` on Linux, `docker` elsewhere."),
    ] = None
    warm_containers: Annotated[
        int, Meta(ge=0, le=1000, description="How many unused sandboxes of the default kind each server keeps ready.")
    ] = 2
    container_memory_bytes: Annotated[
        int, Meta(ge=64 << 20, description="The memory of a container whose request has no `memory_limit`.")
    ] = _DEFAULT.memory_bytes
    container_processes: Annotated[
        int, Meta(ge=16, le=1 << 16, description="How many processes and threads a container may have.")
    ] = _DEFAULT.processes
    container_cpus: Annotated[
        float, Meta(ge=0.01, le=4096, description="How many cores' worth of time a container may use.")
    ] = _DEFAULT.cpus
    container_disk_bytes: Annotated[
        int, Meta(ge=1 << 20, description="What a container may keep in /mnt/data, $HOME and /tmp together.")
    ] = _DEFAULT.disk_bytes
    cgroups: Annotated[
        bool, Meta(description="Whether bubblewrap makes cgroups where it may. Without them, rlimits hold the limits.")
    ] = True

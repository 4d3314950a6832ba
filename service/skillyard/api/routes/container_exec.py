from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, cast

from litestar import Router, post
from litestar.params import FromPath, JSONBody
from msgspec import Meta, Struct
from msgspec.structs import asdict

from skillyard.api.handlers import Caller, Permission, Wired
from skillyard.api.spec import EVENT_STREAM
from skillyard.api.sse import event_stream
from skillyard.projects.usage import Account
from skillyard.workspaces.calls import OutputDelta, ShellCall, ShellResult
from skillyard.workspaces.tasks import relay
from skillyard.workspaces.workspace import Workspace

MAX_COMMANDS = 100
# Linux takes at most 128 KiB in one variable.
MAX_ENV_BYTES = 128_000
MAX_STDIN_LENGTH = 1_000_000

Count = Annotated[int, Meta(ge=0, le=2**53)]
WithoutNul = Annotated[str, Meta(pattern=r"^[^\x00]*$")]


class ExecRequest(Struct, kw_only=True):
    commands: Annotated[
        list[Annotated[str, Meta(max_length=500_000, pattern=r"^[^\x00]*$")]],
        Meta(min_length=1, max_length=MAX_COMMANDS, description="Each is a fresh `bash -c` in `cwd`."),
    ]
    cwd: Annotated[
        Annotated[WithoutNul, Meta(max_length=4096)] | None,
        Meta(description="The folder that each command starts in: absolute, or relative to /mnt/data, the default."),
    ] = None
    env: Annotated[
        dict[str, WithoutNul] | None,
        Meta(description="Variables for each command, 128,000 bytes in all. The container's log records them."),
    ] = None
    stdin: Annotated[
        Annotated[str, Meta(max_length=MAX_STDIN_LENGTH)] | None,
        Meta(description="Text that each command gets, from its start, as standard input."),
    ] = None
    timeout_ms: Annotated[
        Annotated[int, Meta(ge=1, le=2**53)] | None, Meta(description="For each command. Default: 120,000.")
    ] = None
    max_output_length: Annotated[
        Count | None, Meta(description="Characters of each command's stdout and stderr together. Default: 16,000.")
    ] = None
    yield_ms: Annotated[Count | None, Meta(description="A command still running by then goes on as a job.")] = None
    parallel: Annotated[bool, Meta(description="Run the commands at the same time.")] = False
    stream: Annotated[bool, Meta(description="Send `exec.output` events, and then `exec.completed`.")] = False

    def __post_init__(self) -> None:
        env = self.env or {}
        for name in env:
            if not name or "=" in name or "\0" in name:
                raise ValueError(f"{name[:100]!r} in `env` cannot name a variable: it is empty, or has `=` or NUL")
        if sum(len(f"{name}={value}".encode()) for name, value in env.items()) > MAX_ENV_BYTES:
            raise ValueError(f"`env` is over {MAX_ENV_BYTES:,} bytes. Pass long text as `stdin` or in a file")


@post(
    "/exec",
    operation_id="execCommands",
    status_code=200,
    needs=Permission.RUN,
    runs_commands=True,
    flushes_intent=True,
    replies=EVENT_STREAM,
)
async def exec_commands(
    container_id: FromPath[str], data: JSONBody[ExecRequest], services: Wired, caller: Caller
) -> ShellResult:
    """Run commands, and capture what they change."""
    workspace = await services.workspaces.open(caller.project, container_id)
    call = ShellCall(
        commands=data.commands,
        cwd=data.cwd,
        env=data.env or {},
        stdin=data.stdin,
        timeout_ms=data.timeout_ms,
        max_output_length=data.max_output_length,
        yield_ms=data.yield_ms,
        parallel=data.parallel,
    )
    by = Account(caller.key_id)
    if not data.stream:
        return await workspace.shell(call, by=by)
    await workspace.wake()  # Before the stream starts, so that an error still gets an HTTP status.
    return cast("ShellResult", event_stream(_events(workspace, call, by)))


async def _events(workspace: Workspace, call: ShellCall, by: Account) -> AsyncGenerator[tuple[str, object]]:
    async with aclosing(relay(lambda emit: workspace.shell(call, emit, by=by))) as items:
        async for item in items:
            if item is not None:
                name = "exec.output" if isinstance(item, OutputDelta) else "exec.completed"
                yield name, {"type": name, **asdict(item)}


router = Router("/containers/{container_id:str}", tags=["Containers"], route_handlers=[exec_commands])

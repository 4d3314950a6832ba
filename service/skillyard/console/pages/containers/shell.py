"""Running a command by hand. Its output is streamed, and it ends if the page hangs up."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from litestar import get, post
from litestar.params import FromPath
from litestar.response import Stream

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.services import Services
from skillyard.api.sse import event_stream
from skillyard.console.forms import read_fields, required
from skillyard.console.pages.containers.frame import CONTAINER, show
from skillyard.console.rendering import Page, page
from skillyard.projects.usage import Account
from skillyard.workspaces.calls import OutputDelta, ShellCall
from skillyard.workspaces.tasks import relay
from skillyard.workspaces.workspace import Workspace


@get(f"{CONTAINER}/shell", needs=Permission.RUN)
async def shell_page(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    return await show(request, services, await services.workspaces.open(request.auth.project, container_id), "shell")


@post(f"{CONTAINER}/shell", status_code=200, needs=Permission.RUN)
async def run_command(container_id: FromPath[str], request: Request, services: Wired) -> Stream:
    command = required(await read_fields(request), "command")
    workspace = await services.workspaces.open(request.auth.project, container_id)
    await workspace.wake()  # Before the stream starts, so that an error still gets an HTTP status.
    return event_stream(_events(request, services, workspace, command))


async def _events(
    request: Request, services: Services, workspace: Workspace, command: str
) -> AsyncGenerator[tuple[str, object]]:
    """The data of each event is HTML."""
    limits = (await services.workspaces.get(workspace.project, workspace.id)).limits
    call, by = ShellCall(commands=[command], timeout_ms=limits.command_seconds * 1000), Account(request.auth.key_id)
    yield "started", _html(await show(request, services, workspace, "running", command=command))
    async with aclosing(relay(lambda emit: workspace.shell(call, emit, by=by))) as items:
        async for item in items:
            if isinstance(item, OutputDelta):
                yield "output", _html(await page(request, "containers/output.html", delta=item))
            elif item:
                yield "ended", _html(await show(request, services, workspace, "ran", command=command, result=item))


def _html(rendered: Page) -> str:
    return rendered.content.decode()


routes = [shell_page, run_command]

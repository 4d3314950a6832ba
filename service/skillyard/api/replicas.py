"""The route on which other replicas hand over operations for the containers that this one holds."""

import msgspec
from litestar import post
from litestar.background_tasks import BackgroundTask
from litestar.response import Stream

from skillyard.api.downloads import BINARY
from skillyard.api.handlers import Request, Wired
from skillyard.tables import operations as tables
from skillyard.workspaces.forwarding import PATH, Envelope, OperationTypes
from skillyard.workspaces.operations import control, files, inspect, shell, skills
from skillyard.workspaces.routing import Discard

# Replicas of different releases send each other these class names, so they must not change.
OPERATIONS: OperationTypes = {
    kind.__name__: kind
    for kind in (
        control.Adopted,
        control.ListJobs,
        control.Refresh,
        control.SetNetwork,
        control.Stay,
        control.TakeSnapshot,
        files.Place,
        files.Remove,
        files.RemovePath,
        inspect.FindSoftware,
        inspect.ReadFile,
        shell.Shell,
        shell.ShellResultOf,
        skills.Load,
        skills.PlaceFromLibrary,
        tables.DropTable,
        tables.ImportTables,
        tables.ListTables,
        tables.PreviewImport,
        tables.RunQuery,
        Discard,
    )
}


@post(PATH, status_code=200, include_in_schema=False)
async def operations_route(request: Request, services: Wired) -> Stream:
    await services.workspaces.router.admit(request.headers.get("authorization", "").removeprefix("Bearer "))
    frames = services.workspaces.router.serve(msgspec.json.decode(await request.body(), type=Envelope), OPERATIONS)

    async def close() -> None:
        await frames.aclose()

    return Stream(frames, media_type=BINARY, background=BackgroundTask(close))

"""Placing a request's files in its container."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from skillyard.files.files import Files
from skillyard.notices import Notice
from skillyard.sessions import events
from skillyard.sessions.workspaces import WorkspaceState
from skillyard.storage.pins import Pins
from skillyard.workspaces.naming import Names
from skillyard.workspaces.operations.files import target_of, upload_of
from skillyard.workspaces.records import Placed, Upload
from skillyard.workspaces.workspace import Workspace


class Attached(Struct, frozen=True):
    """A file for the container: its id, or its bytes. An `old` one came before the model's last turn in a replay."""

    name: str
    digest: str
    source: str | bytes
    old: bool
    warning: Notice | None
    """Why `name` is not the one that the caller gave."""


class Placement(Struct, frozen=True):
    placed: list[Placed]
    renamed: list[Notice]

    @property
    def files(self) -> list[events.PlacedFile]:
        return [
            events.PlacedFile(path=one.file.path, digest=one.file.digest, bytes=one.file.bytes, file_id=one.file_id)
            for one in self.placed
            if one.outcome != "skipped"
        ]

    @property
    def changes(self) -> list[str]:
        """What the model is told."""
        replaced = [
            f"{one.file.path} was replaced by a new upload." for one in self.placed if one.outcome == "replaced"
        ]
        return replaced + [notice.message for notice in self.renamed]


class FilePlacer:
    def __init__(self, files: Files, project: str, pins: Pins) -> None:
        self._files = files
        self._project = project
        self._pins = pins

    async def look_up(self, file_ids: Sequence[str]) -> list[Upload]:
        return [await self._stored_upload(file_id) for file_id in dict.fromkeys(file_ids)]

    async def place(
        self, workspace: Workspace, listed: list[Upload], attached: Sequence[Attached], continued: WorkspaceState | None
    ) -> Placement:
        """`listed` are the tool's `file_ids`. `continued` is the history's workspace, if this one continues it."""
        # The workspace has a replayed history's inline files and the file ids of earlier turns already, and the model
        # may have changed them since.
        due = [one for one in attached if not (one.old and continued and isinstance(one.source, bytes))]
        listed, renamed = await _name_apart(workspace, listed, attached)
        uploads = [*listed, *[await self._upload(one) for one in due]]
        present = set(continued.placed if continued else ()) - {one.source for one in due if one.warning}
        return Placement(await workspace.place([one for one in uploads if one.file_id not in present]), renamed)

    async def _upload(self, attached: Attached) -> Upload:
        if isinstance(attached.source, str):
            return replace(await self._stored_upload(attached.source), name=attached.name)
        blob = await self._pins.put(attached.source)
        return Upload(name=attached.name, digest=blob.digest, size=blob.size)

    async def _stored_upload(self, file_id: str) -> Upload:
        return upload_of(await self._files.get(self._project, file_id))


async def _name_apart(
    workspace: Workspace, listed: list[Upload], attached: Sequence[Attached]
) -> tuple[list[Upload], list[Notice]]:
    """Gives each listed file a path of its own. Attached files, and those placed earlier, keep theirs."""
    paths = await workspace.paths_of([upload.file_id for upload in listed if upload.file_id])
    taken = {paths[upload.file_id]: upload.digest for upload in listed if upload.file_id in paths}
    names = Names(taken | {one.name: one.digest for one in attached})
    named = [
        replace(upload, name=paths.get(upload.file_id) or names.assign(target_of(upload.name), upload.digest))
        for upload in listed
    ]
    return named, [*(one.warning for one in attached if one.warning), *names.warnings]

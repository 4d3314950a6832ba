"""Putting a user's files into /mnt/data, and taking files out."""

from collections.abc import Sequence
from contextlib import aclosing
from pathlib import PurePosixPath

import sqlalchemy as sa

from skillyard.errors import InvalidRequest, NotFound, SkillyardError
from skillyard.files.files import File
from skillyard.storage.catalog import Catalog
from skillyard.storage.tree_format import MAX_NAME_BYTES, Entry
from skillyard.workspaces import listing
from skillyard.workspaces.calls import Emit
from skillyard.workspaces.capture import DATA, HOME, Area, SnapshotBuilder
from skillyard.workspaces.events import PathDeleted
from skillyard.workspaces.live import Commit, LiveContainer
from skillyard.workspaces.operations.base import Repeatable
from skillyard.workspaces.operations.folders import place_folder
from skillyard.workspaces.records import ContainerFile, Placed, Upload
from skillyard.workspaces.schema import files
from skillyard_workers.cancellation import uninterrupted

MAX_PATH_BYTES = 1024
MAX_FOLDERS = 64


def upload_of(file: File) -> Upload:
    return Upload(name=file.filename, digest=file.digest, size=file.bytes, file_id=file.id, executable=file.executable)


def target_of(name: str) -> str:
    """Where an upload goes below /mnt/data. A name that ends in a slash is a folder, and the upload its tar file."""
    return f"{path_for(name[:-1])}/" if name.endswith("/") else path_for(name)


def path_for(given: str) -> str:
    """A file's name as a path below /mnt/data. An absolute path outside it is cut to its last part."""
    name = given.replace("\\", "/").removeprefix(f"{DATA.root}/")
    if name.startswith("/") or name[1:3] == ":/":
        name = name.rpartition("/")[2]
    names = [part for part in name.split("/") if part not in ("", ".")]
    path = "/".join(names)
    if not names or name.endswith("/") or ".." in names or "\0" in path:
        raise InvalidRequest(
            f"{given!r} cannot name a file in {DATA.root}. Give a relative path with no `..` and no NUL.",
            code="invalid_filename",
            param="file",
        )
    sizes = [len(part.encode()) for part in names]
    if max(sizes) > MAX_NAME_BYTES or len(path.encode()) > MAX_PATH_BYTES or len(names) > MAX_FOLDERS + 1:
        raise InvalidRequest(
            f"A file's path may have {MAX_PATH_BYTES} bytes and {MAX_FOLDERS} folders, and each name in it "
            f"{MAX_NAME_BYTES} bytes.",
            code="invalid_filename",
            param="file",
        )
    return path


class Place(Repeatable[list[Placed]], frozen=True):
    uploads: Sequence[Upload]
    again: bool
    """Whether to place a file id that has been placed at the same path before."""

    async def apply(self, live: LiveContainer, emit: Emit) -> list[Placed]:
        ids = [] if self.again else [upload.file_id for upload in self.uploads if upload.file_id]
        earlier = await placed_before(live.storage.catalog, live.id, ids)
        placed: list[Placed] = []
        for upload in self.uploads:
            if file := earlier.get((upload.file_id, upload.name)):
                placed.append(Placed(file=file, file_id=upload.file_id, outcome="skipped"))
                continue
            if all(each.outcome == "skipped" for each in placed):
                await live.capture(DATA)  # What commands left at these paths stays downloadable.
            place = place_folder if upload.name.endswith("/") else _place
            placed.append(await uninterrupted(place(live, upload)))
            if upload.file_id:
                earlier[upload.file_id, upload.name] = placed[-1].file
        return placed


async def placed_before(
    catalog: Catalog, container_id: str, file_ids: Sequence[str]
) -> dict[tuple[str | None, str], ContainerFile]:
    """By file id and path."""
    rows = await catalog.rows(listing.versions(container_id).where(files.c.file_id.in_(file_ids))) if file_ids else []
    return {(row.file_id, listing.path_of(row)): listing.file_of(row) for row in rows}


async def _place(live: LiveContainer, upload: Upload) -> Placed:
    storage, project = live.storage, live.project
    written = False
    try:
        async with live.saving() as (commit, pins):
            before = await _existing_entry(live, upload.name)
            async with aclosing(storage.blobs.stream(project, upload.digest)) as content:
                attributes = await live.guest.write(
                    f"{DATA.root}/{upload.name}", content, executable=upload.executable, known=True
                )
            written = True
            entry = Entry("file", upload.digest, upload.size, upload.executable)
            builder = SnapshotBuilder(storage, pins, commit.snapshot, commit.attributes)
            builder.put(f"{DATA.name}/{upload.name}", entry, attributes)
            file = listing.version(live.id, upload.name, entry, "user")
            commit.revision = listing.Revision(
                live.id, [upload.name], {upload.name: file}, {upload.name: upload.file_id}
            )
            commit.advance(*await builder.finish())
            commit.log("file.added", file)
    except SkillyardError:
        if written:  # No capture will report the file, so the sandbox must not go on with it.
            await live.guest.aclose()
        raise
    return Placed(file=file, file_id=upload.file_id, outcome="replaced" if before else "added")


async def _existing_entry(live: LiveContainer, path: str) -> Entry | None:
    """What is at `path` now. Refuses a path that would replace a folder, or lead through a file or link."""
    entry: Entry | None = Entry("folder", live.state.snapshot)
    for name in (DATA.name, *path.split("/")):
        if entry is None:
            return None
        if entry.kind != "folder":
            break
        entry = (await live.storage.trees.read(live.project, entry.digest)).get(name)
    else:
        if entry is None or entry.kind != "folder":
            return entry
    raise InvalidRequest(
        f"{DATA.root}/{path} is a folder, or lies below something that is not a folder.",
        code="path_in_use",
        param="file",
    )


class Remove(Repeatable[None], frozen=True):
    file_id: str

    async def apply(self, live: LiveContainer, emit: Emit) -> None:
        await live.capture(DATA)
        row = await live.storage.catalog.row(listing.versions(live.id).where(files.c.id == self.file_id))
        if row is None:
            raise no_such_file(self.file_id)
        path = listing.path_of(row)
        async with live.edit(path) as commit:
            if row.place is not None:
                await live.guest.delete(f"{DATA.root}/{path}")
            self._forget(commit, listing.file_of(row))

    def _forget(self, commit: Commit, file: ContainerFile) -> None:
        statement = sa.delete(files).where(files.c.container_id == file.container_id, files.c.id == file.id)
        commit.also(lambda db: db.execute(statement))
        commit.log("file.deleted", file)


def locate(given: str) -> tuple[Area, str]:
    """The area of a path, and the path below it. A relative path is in /mnt/data, and `~/` stands for $HOME."""
    path = PurePosixPath(f"{HOME.root}{given[1:]}") if given.startswith("~/") else PurePosixPath(DATA.root, given)
    for area in (DATA, HOME):
        if PurePosixPath(area.root) in path.parents and ".." not in path.parts:
            return area, str(path.relative_to(area.root))
    raise InvalidRequest(
        f"{given!r} is not below {DATA.root} or {HOME.root}. Name a file or folder inside one, with no `..`.",
        code="invalid_filename",
        param="path",
    )


class RemovePath(Repeatable[str], frozen=True):
    """Removes a file, a link or a whole folder, listed or not, and answers with its full path."""

    area: Area
    path: str

    async def apply(self, live: LiveContainer, emit: Emit) -> str:
        await live.capture(self.area)
        full_path = f"{self.area.root}/{self.path}"
        if not await live.storage.trees.find(live.project, live.state.snapshot, f"{self.area.name}/{self.path}"):
            raise NotFound(f"The container stores nothing at {full_path}.", code="container_file_not_found")
        await live.guest.delete(full_path)
        commit = live.begin()
        commit.log("path.deleted", PathDeleted(path=full_path))
        await live.capture(self.area, commit=commit)
        return full_path


def no_such_file(file_id: str) -> NotFound:
    return NotFound(f"The container has no file {file_id!r}.", code="container_file_not_found")

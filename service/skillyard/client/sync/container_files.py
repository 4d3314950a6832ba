# Generated from ../aio/container_files.py by `./run client`. Do not edit.
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from skillyard.client import disk
from skillyard.client.disk import DATA, Paths, StrPath
from skillyard.client.sync.artifacts import Artifacts
from skillyard.client.sync.transport import Resource, Transport
from skillyard.client.types.base import Deleted
from skillyard.client.types.files import ContainerFile
from skillyard.client.wire import FilePart, form, route
from skillyard.errors import NotFound


class ContainerFiles(Resource):
    """The files of one container. Its paths are in /mnt/data, and may be written relative to that."""

    def __init__(self, http: Transport, container_path: str) -> None:
        super().__init__(http)
        self._path = f"{container_path}/files"
        self._artifacts = Artifacts(http)

    def upload(self, sources: Paths, target: str = "") -> Sequence[ContainerFile]:
        """Copy files and folders in. `target` is a single source's new name, or a folder if it ends in a slash."""
        uploaded = []
        for source, top, paths in operator.call(disk.plan_upload, disk.paths_of(sources), target):
            name, content = operator.call(disk.open_upload, source, top, self._http.warn)
            with content:
                file = self._put((name, content), **disk.mode_fields(source))
            uploaded += [each for each in self.list() if each.path in paths] if name.endswith("/") else [file]
        return uploaded

    def download(self, source: str, target: StrPath) -> dict[Path, ContainerFile]:
        """Copy a file or a folder out, verified, and say where each file went.

        `target` is its new name, or a folder to put it in if that exists or ends in a slash.
        """
        top, files = DATA / disk.below_data(source), [file for file in self.list(source)]
        if not files:
            raise NotFound(f"The container has no files at {top}.", code="container_file_not_found")
        local = disk.path_of(target) / (top.name if disk.is_folder(target) and str(top) != DATA else "")
        saved = {}
        for file in files:
            path = operator.call(disk.local_path, file.path, top, local)
            saved[self._http.save(self._artifacts.stream(file), path)] = file
        return saved

    def write(self, path: str, content: str | bytes) -> ContainerFile:
        """Create or replace a file. Text is written as UTF-8."""
        return self._put((str(disk.below_data(path)), content.encode() if isinstance(content, str) else content))

    def read(self, path: str) -> bytes:
        return self._artifacts.read(self.get(path))

    def get(self, path: str) -> ContainerFile:
        wanted = str(DATA / disk.below_data(path))
        for file in self.list(path):
            if file.path == wanted:
                return file
        raise NotFound(f"The container has no file {wanted}.", code="container_file_not_found")

    def list(self, folder: str = "") -> Iterator[ContainerFile]:
        """The files at any depth, less caches and links."""
        top = DATA / disk.below_data(folder)
        for file in self._http.pages(ContainerFile, self._path, order="asc"):
            if PurePosixPath(file.path).is_relative_to(top):
                yield file

    def delete(self, path: str) -> Deleted:
        return self._http.delete(Deleted, self._path + route((self.get(path)).id))

    def delete_tree(self, path: str) -> Deleted:
        """Delete a file or a whole folder, listed or not. A path that starts with `~/` is in $HOME."""
        return self._http.delete(Deleted, self._path, path=path)

    def _put(self, part: FilePart, **fields: bool) -> ContainerFile:
        return self._http.post(ContainerFile, self._path, form("file", [part], fields))

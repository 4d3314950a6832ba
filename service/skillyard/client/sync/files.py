# Generated from ../aio/files.py by `./run client`. Do not edit.
import operator
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from skillyard.client import disk
from skillyard.client.disk import Paths, StrPath
from skillyard.client.sync.transport import Resource
from skillyard.client.types.base import Deleted
from skillyard.client.types.files import File
from skillyard.client.wire import form, route
from skillyard.errors import InvalidRequest, SkillyardError

MAX_FILES_OF_A_RUN = 50
_SHORTEST_EXPIRY_SECONDS = 3600


class Files(Resource):
    def upload(self, source: StrPath, *, expires_in: int | None = None) -> File:
        """Store a file or a folder, to give to containers and runs by its id. `expires_in` is in seconds."""
        path = Path(os.path.abspath(disk.path_of(source)))
        expiry = {"expires_after[anchor]": "created_at", "expires_after[seconds]": expires_in} if expires_in else {}
        name, content = operator.call(disk.open_upload, path, path.name, self._http.warn)
        with content:
            fields = {"purpose": "user_data", **expiry, **disk.mode_fields(path)}
            return self._http.post(File, "/files", form("file", [(name, content)], fields))

    @contextmanager
    def for_run(self, sources: Paths, *, keep: bool = False) -> Iterator[Sequence[str]]:
        """The ids of uploads that last as long as the block, or an hour if this process is killed, unless `keep`."""
        paths = dict.fromkeys(os.path.abspath(source) for source in disk.paths_of(sources))
        if len(paths) > MAX_FILES_OF_A_RUN:
            message = f"A run takes {MAX_FILES_OF_A_RUN} files, not {len(paths)}. Give the folder that holds them."
            raise InvalidRequest(message, code="too_many_files")
        with ExitStack() as stack:
            ids = []
            for path in paths:
                file = self.upload(path, expires_in=None if keep else _SHORTEST_EXPIRY_SECONDS)
                ids.append(file.id)
                if not keep:
                    stack.callback(self._discard, file.id)
            yield ids

    def list(self) -> Iterator[File]:
        return self._http.pages(File, "/files")

    def get(self, file_id: str) -> File:
        return self._http.get(File, route("files", file_id))

    def delete(self, file_id: str) -> Deleted:
        return self._http.delete(Deleted, route("files", file_id))

    def _discard(self, file_id: str) -> None:
        with suppress(SkillyardError):  # It expires by itself.
            self.delete(file_id)

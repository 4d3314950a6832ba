import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from skillyard.client import disk
from skillyard.client.aio.transport import AsyncResource
from skillyard.client.disk import Paths, StrPath
from skillyard.client.types.base import Deleted
from skillyard.client.types.files import File
from skillyard.client.wire import form, route
from skillyard.errors import InvalidRequest, SkillyardError

MAX_FILES_OF_A_RUN = 50
_SHORTEST_EXPIRY_SECONDS = 3600


class AsyncFiles(AsyncResource):
    async def upload(self, source: StrPath, *, expires_in: int | None = None) -> File:
        """Store a file or a folder, to give to containers and runs by its id. `expires_in` is in seconds."""
        path = Path(os.path.abspath(disk.path_of(source)))
        expiry = {"expires_after[anchor]": "created_at", "expires_after[seconds]": expires_in} if expires_in else {}
        name, content = await asyncio.to_thread(disk.open_upload, path, path.name, self._http.warn)
        with content:
            fields = {"purpose": "user_data", **expiry, **disk.mode_fields(path)}
            return await self._http.post(File, "/files", form("file", [(name, content)], fields))

    @asynccontextmanager
    async def for_run(self, sources: Paths, *, keep: bool = False) -> AsyncIterator[Sequence[str]]:
        """The ids of uploads that last as long as the block, or an hour if this process is killed, unless `keep`."""
        paths = dict.fromkeys(os.path.abspath(source) for source in disk.paths_of(sources))
        if len(paths) > MAX_FILES_OF_A_RUN:
            message = f"A run takes {MAX_FILES_OF_A_RUN} files, not {len(paths)}. Give the folder that holds them."
            raise InvalidRequest(message, code="too_many_files")
        async with AsyncExitStack() as stack:
            ids = []
            for path in paths:
                file = await self.upload(path, expires_in=None if keep else _SHORTEST_EXPIRY_SECONDS)
                ids.append(file.id)
                if not keep:
                    stack.push_async_callback(self._discard, file.id)
            yield ids

    def list(self) -> AsyncIterator[File]:
        return self._http.pages(File, "/files")

    async def get(self, file_id: str) -> File:
        return await self._http.get(File, route("files", file_id))

    async def delete(self, file_id: str) -> Deleted:
        return await self._http.delete(Deleted, route("files", file_id))

    async def _discard(self, file_id: str) -> None:
        with suppress(SkillyardError):  # It expires by itself.
            await self.delete(file_id)

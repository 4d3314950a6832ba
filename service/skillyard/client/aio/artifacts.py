import asyncio
from collections.abc import AsyncGenerator, Iterable
from pathlib import Path, PurePosixPath

from skillyard.client import disk
from skillyard.client.aio.transport import AsyncResource
from skillyard.client.disk import StrPath
from skillyard.client.requests import as_digest
from skillyard.client.types.files import Artifact, Link
from skillyard.client.wire import given, route


class AsyncArtifacts(AsyncResource):
    """Each method takes an artifact or a digest. A download raises `Damaged` if the bytes do not have that hash."""

    async def read(self, artifact: Artifact | str) -> bytes:
        return b"".join([chunk async for chunk in self.stream(artifact)])

    def stream(self, artifact: Artifact | str) -> AsyncGenerator[bytes]:
        """The bytes as they come. They are verified only after the last chunk."""
        digest = as_digest(artifact if isinstance(artifact, str) else artifact.digest)
        return self._http.chunks(route("artifacts", digest), digest)

    async def download(self, artifact: Artifact | str, target: StrPath = ".") -> Path:
        """Save it as `target`. In a folder, it gets its own name, or else the digest's digits."""
        path = disk.path_of(target)
        if disk.is_folder(target):
            name = as_digest(artifact).removeprefix("sha256:") if isinstance(artifact, str) else artifact.path
            path = disk.local_path(name, PurePosixPath(name).parent, path)
        return await self._http.save(self.stream(artifact), path)

    async def download_all(self, artifacts: Iterable[Artifact], folder: StrPath) -> list[Path]:
        """Save each in `folder`, at the path that it has below /mnt/data."""
        saved = []
        for artifact in artifacts:
            path = await asyncio.to_thread(disk.local_path, artifact.path, disk.DATA, disk.path_of(folder))
            saved.append(await self._http.save(self.stream(artifact), path))
        return saved

    async def link(
        self, artifact: Artifact | str, *, filename: str | None = None, expires_in: int | None = None
    ) -> Link:
        """A URL that needs no key, for `expires_in` seconds or else an hour. An artifact gives it its own name."""
        digest, path = (artifact, None) if isinstance(artifact, str) else (artifact.digest, artifact.path)
        request = given(filename=filename or path, expires_in=expires_in)
        return await self._http.post(Link, route("artifacts", as_digest(digest), "links"), request)

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from skillyard.client.aio.transport import AsyncResource
from skillyard.client.synced_folder import SyncedFolder
from skillyard.client.types.skills import Skill, Version
from skillyard.client.types.syncing import Synced, SyncStatus, Wanted
from skillyard.client.wire import route
from skillyard.errors import NotFound
from skillyard.skills.names import slug


class AsyncSyncer(AsyncResource):
    async def sync(self, path: Path, label: str | None) -> list[Synced]:
        folder = await asyncio.to_thread(SyncedFolder, path)
        if label is None:
            label = folder.lock.label
        elif label == "default":
            label = None
        # All of the list comes first, so that a failure half way is never taken for skills that have left.
        listed = [each async for each in self._wanted(label)]
        if not listed and label not in (None, folder.lock.label):  # A misspelled label would empty the folder.
            raise NotFound(f"No skill has the label '{label}'.", code="label_not_found")
        folder.lock.label = label
        results, seen = [], set()
        try:
            for name, wanted in listed:
                status = "skipped" if name in seen else await self._update(folder, name, wanted)
                seen.add(name)
                results.append(Synced(folder=name, status=status, skill_id=wanted.skill_id, version=wanted.version))
            for name, left in list(folder.lock.skills.items()):
                if name not in seen:
                    status = await asyncio.to_thread(folder.remove, name)
                    results.append(Synced(folder=name, status=status, skill_id=left.skill_id, version=left.version))
        finally:
            await asyncio.to_thread(folder.write_lock)
        return results

    async def _wanted(self, label: str | None) -> AsyncIterator[tuple[str, Wanted]]:
        """Each folder's name and version, with the oldest skill first."""
        async for skill in self._http.pages(Skill, "/skills", order="asc"):
            if label is None:
                yield slug(skill.name), Wanted(skill_id=skill.id, version=skill.default_version, digest=skill.digest)
            elif label in skill.labels:
                found = await self._http.get(Version, route("skills", skill.id, "versions", skill.labels[label]))
                yield slug(found.name), Wanted(skill_id=skill.id, version=found.version, digest=found.digest)

    async def _update(self, folder: SyncedFolder, name: str, wanted: Wanted) -> SyncStatus:
        if status := await asyncio.to_thread(folder.check, name, wanted):
            return status
        path = route("skills", wanted.skill_id, "versions", wanted.version, "content")
        reply = await self._http.send("GET", path, None, {})
        return await asyncio.to_thread(folder.install, name, wanted, reply.content)

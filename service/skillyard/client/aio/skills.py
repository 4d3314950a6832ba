import asyncio
from collections.abc import AsyncIterator, Callable, Sequence

from skillyard.client.aio.publishing import AsyncPublisher
from skillyard.client.aio.transport import AsyncResource, notify
from skillyard.client.disk import StrPath, path_of
from skillyard.client.errors import PublishFailed
from skillyard.client.types.base import Deleted
from skillyard.client.types.skills import (
    Build,
    DeletedLabel,
    DeletedVersion,
    Diff,
    HistoryEntry,
    Outcome,
    Skill,
    SkillFile,
    Version,
    VersionUsage,
)
from skillyard.client.types.syncing import Synced
from skillyard.client.wire import given, listed, route
from skillyard.errors import NotFound


class AsyncSkills(AsyncResource):
    """`skill` is a name or an id. `version` is a number, a label, a `sha256:` digest, `latest` or `default`."""

    async def publish(
        self,
        path: StrPath,
        *,
        promote: bool = False,
        build: bool = False,
        strict: bool = False,
        dry_run: bool = False,
        source: str | None = None,
        revision: str | None = None,
        note: str | None = None,
        force: bool = False,
        on_progress: Callable[[Sequence[Outcome]], object] | None = None,
    ) -> Sequence[Outcome]:
        """Create or version every skill under a folder, by its name. Unchanged skills are left alone.

        A bad skill does not stop the others: `PublishFailed` is raised at the end. `on_progress` gets all of the
        outcomes once they have been checked, and again after each skill.

        `source`, `revision` and `note` come from git unless they are given; an empty one sends none. A skill that has
        another source fails, unless `force` takes it over.
        """
        from skillyard.client.packages import check_skills

        outcomes = await asyncio.to_thread(check_skills, path_of(path), strict=strict)
        publisher = AsyncPublisher(
            self._http,
            path_of(path),
            promote=promote,
            build=build,
            strict=strict,
            dry_run=dry_run,
            source=source,
            revision=revision,
            note=note,
            force=force,
        )
        await notify(on_progress, outcomes)
        for outcome in outcomes:
            if outcome.status == "valid":
                await publisher.publish(outcome)
                await notify(on_progress, outcomes)
        if any(outcome.failed for outcome in outcomes):
            raise PublishFailed(outcomes)
        return outcomes

    def list(self, *, search: str | None = None, ranked: bool = False) -> AsyncIterator[Skill]:
        """The skills with every word of `search`, oldest first. If `ranked`, those with any word, the best first."""
        return self._http.pages(Skill, "/skills", search=search or None, order="relevance" if ranked else "asc")

    async def get(self, skill: str) -> Skill:
        return await self._http.get(Skill, await self._path(skill))

    async def versions(self, skill: str) -> AsyncIterator[Version]:
        """Newest first."""
        async for version in self._http.pages(Version, await self._path(skill, "versions")):
            yield version

    async def version(self, skill: str, version: str | int = "default") -> Version:
        return await self._http.get(Version, await self._path(skill, "versions", version))

    async def files(self, skill: str, version: str | int = "default") -> AsyncIterator[SkillFile]:
        path = await self._path(skill, "versions", version, "files")
        async for file in self._http.pages(SkillFile, path, limit=10_000):
            yield file

    async def pull(self, skill: str, target: StrPath, *, version: str | int = "default") -> Version:
        """Download a version to a new or empty folder, or a new .zip file, and verify its digest."""
        from skillyard.client.packages import save

        found = await self.version(skill, version)
        reply = await self._http.send(
            "GET", route("skills", found.skill_id, "versions", found.version, "content"), None, {}
        )
        await asyncio.to_thread(save, reply.content, found.digest, path_of(target))
        return found

    async def sync(self, folder: StrPath, *, label: str | None = None) -> Sequence[Synced]:
        """Keep `folder` up to date with the project's skills, and never overwrite or remove a local edit.

        Its lock file remembers `label` for later calls. `default` goes back to the default versions.
        """
        from skillyard.client.aio.syncing import AsyncSyncer

        return await AsyncSyncer(self._http).sync(path_of(folder), label)

    async def diff(self, skill: str, from_: str | int | None = None, to: str | int | None = None) -> Diff:
        """`to` defaults to the latest version, and `from_` to the one before `to`."""
        return await self._http.get(Diff, await self._path(skill, "diff"), **{"from": from_, "to": to})

    async def promote(self, skill: str, version: str | int = "latest") -> Skill:
        """Make a version the default: a release, or a rollback."""
        return await self._http.post(Skill, await self._path(skill), {"default_version": version})

    async def label(self, skill: str, label: str, version: str | int = "latest") -> Skill:
        """Put a label, such as `prod`, on a version, or move it there."""
        return await self._http.request(Skill, "PUT", await self._path(skill, "labels", label), {"version": version})

    async def delete_label(self, skill: str, label: str) -> DeletedLabel:
        return await self._http.delete(DeletedLabel, await self._path(skill, "labels", label))

    async def history(self, skill: str) -> AsyncIterator[HistoryEntry]:
        """Who uploaded, promoted, labelled or deleted what, newest first. A deleted skill is found by its id."""
        async for entry in self._http.pages(HistoryEntry, await self._path(skill, "history")):
            yield entry

    async def usage(self, skill: str) -> AsyncIterator[VersionUsage]:
        """The counts of each version, newest first."""
        async for counts in self._http.pages(VersionUsage, await self._path(skill, "usage")):
            yield counts

    async def build(
        self,
        skill: str,
        version: str | int = "default",
        *,
        python: Sequence[str] | None = None,
        npm: Sequence[str] | None = None,
        rebuild: bool = False,
    ) -> Build:
        """Build a version's dependencies, and wait. `python` and `npm` replace its earlier corrections."""
        request = given(python=python and listed(python), npm=npm and listed(npm), rebuild=rebuild)
        return await self._http.post(Build, await self._path(skill, "versions", version, "build"), request)

    async def delete(self, skill: str) -> Deleted:
        """Delete it with all of its versions. Containers and sessions that use it keep their copy."""
        return await self._http.delete(Deleted, await self._path(skill))

    async def delete_version(self, skill: str, version: str | int) -> DeletedVersion:
        return await self._http.delete(DeletedVersion, await self._path(skill, "versions", version))

    async def _path(self, skill: str, *below: str | int) -> str:
        """A name that holds a slash, or is all dots, cannot stand in a URL's path, so its id is looked up."""
        if "/" in skill or not skill.strip("."):
            found = await anext(self._http.pages(Skill, "/skills", name=skill, order="asc", limit=1), None)
            if found is None:
                raise NotFound(f"There is no skill with the id or name '{skill}'.", code="skill_not_found")
            skill = found.id
        return route("skills", skill, *below)

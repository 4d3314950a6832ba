# Generated from ../aio/skills.py by `./run client`. Do not edit.
import operator
from collections.abc import Callable, Iterator, Sequence

from skillyard.client.disk import StrPath, path_of
from skillyard.client.errors import PublishFailed
from skillyard.client.sync.publishing import Publisher
from skillyard.client.sync.transport import Resource, notify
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


class Skills(Resource):
    """`skill` is a name or an id. `version` is a number, a label, a `sha256:` digest, `latest` or `default`."""

    def publish(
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

        outcomes = operator.call(check_skills, path_of(path), strict=strict)
        publisher = Publisher(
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
        notify(on_progress, outcomes)
        for outcome in outcomes:
            if outcome.status == "valid":
                publisher.publish(outcome)
                notify(on_progress, outcomes)
        if any(outcome.failed for outcome in outcomes):
            raise PublishFailed(outcomes)
        return outcomes

    def list(self, *, search: str | None = None, ranked: bool = False) -> Iterator[Skill]:
        """The skills with every word of `search`, oldest first. If `ranked`, those with any word, the best first."""
        return self._http.pages(Skill, "/skills", search=search or None, order="relevance" if ranked else "asc")

    def get(self, skill: str) -> Skill:
        return self._http.get(Skill, self._path(skill))

    def versions(self, skill: str) -> Iterator[Version]:
        """Newest first."""
        for version in self._http.pages(Version, self._path(skill, "versions")):
            yield version

    def version(self, skill: str, version: str | int = "default") -> Version:
        return self._http.get(Version, self._path(skill, "versions", version))

    def files(self, skill: str, version: str | int = "default") -> Iterator[SkillFile]:
        path = self._path(skill, "versions", version, "files")
        for file in self._http.pages(SkillFile, path, limit=10_000):
            yield file

    def pull(self, skill: str, target: StrPath, *, version: str | int = "default") -> Version:
        """Download a version to a new or empty folder, or a new .zip file, and verify its digest."""
        from skillyard.client.packages import save

        found = self.version(skill, version)
        reply = self._http.send("GET", route("skills", found.skill_id, "versions", found.version, "content"), None, {})
        operator.call(save, reply.content, found.digest, path_of(target))
        return found

    def sync(self, folder: StrPath, *, label: str | None = None) -> Sequence[Synced]:
        """Keep `folder` up to date with the project's skills, and never overwrite or remove a local edit.

        Its lock file remembers `label` for later calls. `default` goes back to the default versions.
        """
        from skillyard.client.sync.syncing import Syncer

        return Syncer(self._http).sync(path_of(folder), label)

    def diff(self, skill: str, from_: str | int | None = None, to: str | int | None = None) -> Diff:
        """`to` defaults to the latest version, and `from_` to the one before `to`."""
        return self._http.get(Diff, self._path(skill, "diff"), **{"from": from_, "to": to})

    def promote(self, skill: str, version: str | int = "latest") -> Skill:
        """Make a version the default: a release, or a rollback."""
        return self._http.post(Skill, self._path(skill), {"default_version": version})

    def label(self, skill: str, label: str, version: str | int = "latest") -> Skill:
        """Put a label, such as `prod`, on a version, or move it there."""
        return self._http.request(Skill, "PUT", self._path(skill, "labels", label), {"version": version})

    def delete_label(self, skill: str, label: str) -> DeletedLabel:
        return self._http.delete(DeletedLabel, self._path(skill, "labels", label))

    def history(self, skill: str) -> Iterator[HistoryEntry]:
        """Who uploaded, promoted, labelled or deleted what, newest first. A deleted skill is found by its id."""
        for entry in self._http.pages(HistoryEntry, self._path(skill, "history")):
            yield entry

    def usage(self, skill: str) -> Iterator[VersionUsage]:
        """The counts of each version, newest first."""
        for counts in self._http.pages(VersionUsage, self._path(skill, "usage")):
            yield counts

    def build(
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
        return self._http.post(Build, self._path(skill, "versions", version, "build"), request)

    def delete(self, skill: str) -> Deleted:
        """Delete it with all of its versions. Containers and sessions that use it keep their copy."""
        return self._http.delete(Deleted, self._path(skill))

    def delete_version(self, skill: str, version: str | int) -> DeletedVersion:
        return self._http.delete(DeletedVersion, self._path(skill, "versions", version))

    def _path(self, skill: str, *below: str | int) -> str:
        """A name that holds a slash, or is all dots, cannot stand in a URL's path, so its id is looked up."""
        if "/" in skill or not skill.strip("."):
            found = next(self._http.pages(Skill, "/skills", name=skill, order="asc", limit=1), None)
            if found is None:
                raise NotFound(f"There is no skill with the id or name '{skill}'.", code="skill_not_found")
            skill = found.id
        return route("skills", skill, *below)

# Generated from ../aio/publishing.py by `./run client`. Do not edit.
import operator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from msgspec.structs import replace

from skillyard.client import git
from skillyard.client.sync.transport import Transport
from skillyard.client.types.skills import Build, Outcome, Skill, UploadedSkill, Version
from skillyard.client.wire import form, given, route
from skillyard.errors import Conflict, InvalidRequest, TooLarge
from skillyard.skills.provenance import same_source, without_credentials


@dataclass(frozen=True)
class Publisher:
    """Sends the checked skills of the folder `top`."""

    http: Transport
    top: Path
    _: KW_ONLY
    promote: bool
    build: bool
    strict: bool
    dry_run: bool
    source: str | None
    revision: str | None
    note: str | None
    force: bool

    def publish(self, outcome: Outcome) -> None:
        """Fills in the outcome. It raises only for what would stop every skill, such as a refused key."""
        try:
            skill = self._store(outcome)
            if self.build and not self.dry_run:
                outcome.build = self._build(skill)
        except (Conflict, InvalidRequest, TooLarge) as error:
            outcome.status, outcome.message = "failed", error.message

    def _store(self, outcome: Outcome) -> Skill:
        known = next(self.http.pages(Skill, "/skills", name=outcome.name, order="asc", limit=1), None)
        path = Path(outcome.path)
        source = operator.call(git.source_of, path) if self.source is None else without_credentials(self.source)
        # Only an upload lets the server adopt a source, or refuse it.
        if (
            known
            and (not source or same_source(source, known.source or ""))
            and self._latest_digest(known) == outcome.digest
        ):
            skill = self._promoted(known) if self.promote else known
            outcome.status = "unchanged"
        else:
            skill = uploaded = self._upload(path, source)
            outcome.status = "unchanged" if uploaded.unchanged else "updated" if known else "created"
            outcome.warnings = uploaded.warnings
        outcome.skill_id = None if self.dry_run and not known else skill.id
        outcome.version, outcome.default_version = skill.latest_version, skill.default_version
        outcome.promoted = known is not None and known.default_version != skill.default_version
        return skill

    def _latest_digest(self, skill: Skill) -> str:
        if skill.default_version == skill.latest_version:
            return skill.digest
        return (self.http.get(Version, route("skills", skill.id, "versions", skill.latest_version))).digest

    def _promoted(self, skill: Skill) -> Skill:
        if self.dry_run or skill.default_version == skill.latest_version:
            return replace(skill, default_version=skill.latest_version)
        return self.http.post(Skill, route("skills", skill.id), {"default_version": skill.latest_version})

    def _upload(self, path: Path, source: str | None) -> UploadedSkill:
        from skillyard.client.packages import pack

        archive = operator.call(pack, path, self.top)
        revision, note = operator.call(git.revision_of, path)
        fields = {
            "default": self.promote,
            "force": self.force or None,
            "source": source,
            "revision": revision,
            "note": note,
        }
        upload = form("files", [("skill.zip", archive)], fields | given(revision=self.revision, note=self.note))
        return self.http.post(UploadedSkill, "/skills", upload, upsert=True, strict=self.strict, dry_run=self.dry_run)

    def _build(self, skill: Skill) -> Build:
        try:
            return self.http.post(Build, route("skills", skill.id, "versions", skill.latest_version, "build"), {})
        except InvalidRequest as error:
            return Build(status="failed", error=error.message)  # The skill has been published all the same.

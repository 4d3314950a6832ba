# Generated from ../aio/publishing.py by `./run client`. Do not edit.
import operator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from msgspec.structs import replace

from skillyard.client.sync.transport import Transport
from skillyard.client.types.skills import Build, Outcome, Skill, UploadedSkill, Version
from skillyard.client.wire import form, route
from skillyard.errors import InvalidRequest, TooLarge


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

    def publish(self, outcome: Outcome) -> None:
        """Fills in the outcome. It raises only for what would stop every skill, such as a refused key."""
        try:
            skill = self._store(outcome)
            if self.build and not self.dry_run:
                outcome.build = self._build(skill)
        except (InvalidRequest, TooLarge) as error:
            outcome.status, outcome.message = "failed", error.message

    def _store(self, outcome: Outcome) -> Skill:
        known = next(self.http.pages(Skill, "/skills", name=outcome.name, order="asc", limit=1), None)
        if known and self._latest_digest(known) == outcome.digest:
            skill = self._promoted(known) if self.promote else known
            outcome.status = "unchanged"
        else:
            skill = uploaded = self._upload(Path(outcome.path))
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

    def _upload(self, path: Path) -> UploadedSkill:
        from skillyard.client.packages import pack

        archive = operator.call(pack, path, self.top)
        upload = form("files", [("skill.zip", archive)], {"default": self.promote})
        return self.http.post(UploadedSkill, "/skills", upload, upsert=True, strict=self.strict, dry_run=self.dry_run)

    def _build(self, skill: Skill) -> Build:
        try:
            return self.http.post(Build, route("skills", skill.id, "versions", skill.latest_version, "build"), {})
        except InvalidRequest as error:
            return Build(status="failed", error=error.message)  # The skill has been published all the same.

"""Skills and versions as the API shows them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from skillyard.notices import Notice
from skillyard.skills.requirements.records import Dependencies

Selector = str | int | None
"""A version: its number, its id, its digest, a label, "latest", or "default", which None also means."""

Action = Literal["uploaded", "promoted", "labelled", "unlabelled", "source_set", "version_deleted", "deleted"]
_KeyId = Annotated[str | None, Meta(description="The id of the key that was used.")]
_Promoted = Annotated[bool, Meta(description="The upload has replaced another version as the default.")]


class Skill(Struct, frozen=True, kw_only=True):
    """All but the id, the time, the version numbers, the labels and the source describe the default version."""

    id: str
    object: Literal["skill"] = "skill"
    created_at: int
    name: str
    description: str
    default_version: str
    latest_version: str
    labels: Annotated[dict[str, str], Meta(description="The version of each label.")]
    source: Annotated[str | None, Meta(description="An upload from another source needs `force`.")]
    digest: str
    dependencies: Dependencies
    disable_model_invocation: bool
    warnings: list[Notice]

    def labels_of(self, version: str) -> list[str]:
        return [label for label, labelled in self.labels.items() if labelled == version]


class Version(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["skill.version"] = "skill.version"
    created_at: int
    skill_id: str
    version: str
    name: str
    description: str
    digest: str
    manifest: str
    bytes: int
    file_count: int
    created_by: _KeyId
    source: str | None
    revision: str | None
    note: str | None
    dependencies: Dependencies
    disable_model_invocation: bool
    warnings: list[Notice]


class UploadedSkill(Skill, frozen=True, kw_only=True):
    """The upload is `latest_version`, and the warnings and dependencies are its own."""

    unchanged: bool
    promoted: _Promoted
    dry_run: bool


class UploadedVersion(Version, frozen=True, kw_only=True):
    unchanged: bool
    promoted: _Promoted
    dry_run: bool


class DeletedSkill(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["skill.deleted"] = "skill.deleted"
    deleted: bool = True


class DeletedVersion(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["skill.version.deleted"] = "skill.version.deleted"
    deleted: bool = True
    version: str


class DeletedLabel(Struct, frozen=True, kw_only=True):
    """The id is the label, and `version` the one that had it."""

    id: str
    object: Literal["skill.label.deleted"] = "skill.label.deleted"
    deleted: bool = True
    version: str


class HistoryEntry(Struct, frozen=True, kw_only=True):
    """One change to a skill. The fields that do not apply to its action are null."""

    id: str
    object: Literal["skill.history_entry"] = "skill.history_entry"
    created_at: int
    created_by: _KeyId
    key_name: str | None
    action: Action
    version: str | None
    previous_version: Annotated[str | None, Meta(description="The one that was the default, or had the label.")]
    label: str | None
    source: str | None
    revision: str | None
    note: str | None

    @property
    def summary(self) -> str:
        replaced = f", in place of version {self.previous_version}" if self.previous_version else ""
        return {
            "uploaded": f"Uploaded version {self.version}",
            "promoted": f"Made version {self.version} the default{replaced}",
            "labelled": f"Labelled version {self.version} as {self.label}{replaced}",
            "unlabelled": f"Removed the label {self.label} from version {self.version}",
            "source_set": "Set the source",
            "version_deleted": f"Deleted version {self.version}",
            "deleted": "Deleted the skill",
        }[self.action]


class VersionUsage(Struct, frozen=True, kw_only=True):
    """The id is the version's."""

    id: str
    object: Literal["skill.usage"] = "skill.usage"
    version: str
    attached: Annotated[int, Meta(description="Runs whose container had this version.")]
    opened: Annotated[int, Meta(description="Those of them in which the model read its SKILL.md.")]
    commands: Annotated[int, Meta(description="Commands that used its folder, in a run or through `exec`.")]
    failed_commands: Annotated[int, Meta(description="Those of them that timed out, or exited with an error.")]


class SkillFile(Struct, frozen=True, kw_only=True):
    """A file, or a link: that has a `target` and no digest. The id is the path."""

    id: str
    object: Literal["skill.file"] = "skill.file"
    path: str
    bytes: int
    digest: str | None
    executable: bool
    target: str | None


class Change(Struct, frozen=True, kw_only=True):
    """`patch` is a unified diff; it is null for what is not text, or is too large."""

    path: str
    status: Literal["added", "removed", "modified"]
    before: SkillFile | None
    after: SkillFile | None
    patch: str | None


class Diff(Struct, frozen=True, kw_only=True):
    object: Literal["skill.diff"] = "skill.diff"
    skill_id: str
    from_: str | None = field(name="from")
    to: str
    files: list[Change]

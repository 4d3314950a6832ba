"""From the way that a request names a skill to the exact version, or to an inline skill's archive."""

import base64

import sqlalchemy as sa

from skillyard.errors import InvalidRequest
from skillyard.skills import queries
from skillyard.skills.names import slug
from skillyard.skills.paths import printable
from skillyard.skills.records import Version
from skillyard.skills.references import InlineSkill, ResolvedSkill, SkillReference, listed_description


def find_referenced(db: sa.Connection, project: str, references: list[SkillReference]) -> list[Version]:
    # Most references are a bare id, and one query answers all of those.
    defaults = queries.find_defaults(db, project, [reference.skill_id for reference in references])

    def find(reference: SkillReference) -> Version:
        default = defaults.get(reference.skill_id)
        if default and reference.version in (None, default.version):
            return default
        return queries.find_version(db, project, queries.find_skill(db, project, reference.skill_id), reference.version)

    return [_checked(find(reference), reference.digest) for reference in references]


def _checked(version: Version, digest: str | None) -> Version:
    if digest is not None and digest != version.digest:
        raise InvalidRequest(
            f"Version {version.version} of the skill '{version.name}' has the digest {version.digest}, and the "
            f"reference asks for {printable(digest)}. To select a version by its digest, give that as `version`.",
            code="skill_digest_mismatch",
            param="skills",
        )
    return version


def as_resolved(version: Version) -> ResolvedSkill:
    return ResolvedSkill(
        skill_id=version.skill_id,
        version=version.version,
        name=version.name,
        description=listed_description(version.description, on_request_only=version.disable_model_invocation),
        slug=slug(version.name),
        digest=version.digest,
        manifest=version.manifest,
        warnings=tuple(version.warnings),
    )


def decode_inline(request: InlineSkill) -> bytes:
    try:
        return base64.b64decode("".join(request.source.data.split()), validate=True)
    except ValueError as error:
        raise InvalidRequest(
            f"Inline skill '{printable(request.name)}': source.data is not base64 ({error}).",
            code="invalid_base64",
            param="skills",
        ) from None

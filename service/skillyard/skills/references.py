"""How a request names a skill, and the exact version that it resolves to."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from skillyard.notices import Notice

_ON_REQUEST_ONLY = "Use only when the user asks for it by name. "


class SkillReference(Struct, frozen=True, kw_only=True, tag_field="type", tag="skill_reference"):
    skill_id: Annotated[str, Meta(min_length=1, max_length=256, description="A skill's id or name.")]
    version: Annotated[
        str | int | None,
        Meta(description='A version number, a label, a `sha256:` digest or "latest". Left out, the default version.'),
    ] = None
    digest: Annotated[str | None, Meta(description="The request is refused unless the version has this digest.")] = None


class InlineSource(Struct, frozen=True, kw_only=True):
    type: Literal["base64"] = "base64"
    media_type: str = "application/zip"
    data: str


class InlineSkill(Struct, frozen=True, kw_only=True, tag_field="type", tag="inline"):
    """A package sent with the request. It never enters the registry."""

    name: Annotated[str, Meta(min_length=1, max_length=256)]
    description: str
    source: InlineSource


class SkillLibrary(Struct, frozen=True, kw_only=True, tag_field="type", tag="skill_library"):
    """The default versions of all of the project's skills. Each is placed in the container when it is first used."""

    label: Annotated[
        str | None, Meta(description="Only the skills that have this label, each at its labelled version.")
    ] = None
    digest: Annotated[
        str | None, Meta(description="The library that another container has, in place of the current one.")
    ] = None


class PinnedLibrary(Struct, frozen=True, kw_only=True):
    """A session's library, all of which the caller keeps pinned or held. `used` are the slugs to place at once."""

    digest: str
    used: frozenset[str]


SkillRequest = SkillReference | InlineSkill
SkillRequests = Annotated[list[SkillRequest | SkillLibrary], Meta(max_length=200)]


class ResolvedSkill(Struct, frozen=True, kw_only=True):
    """One exact version. An inline skill has neither an id nor a version number."""

    skill_id: str | None
    version: str | None
    name: str
    description: str
    slug: str
    digest: str
    manifest: str = "SKILL.md"
    warnings: tuple[Notice, ...] = ()


def listed_description(description: str, *, on_request_only: bool) -> str:
    """As part of the description, the condition travels with exported sessions. It is first, to survive shortening."""
    return _ON_REQUEST_ONLY + description.removeprefix(_ON_REQUEST_ONLY) if on_request_only else description

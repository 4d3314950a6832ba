"""A SKILL.md as the Skills extension needs it.

The registry accepts front matter that is not quite to the specification, such as a name with spaces or an unquoted
colon. A client of the extension refuses such a skill, so its SKILL.md is served with the front matter written anew.
"""

from contextlib import suppress
from typing import Any

from mcp.extensions.skills.catalog import SkillCatalog, SkillDefinition
from msgspec import Struct

from skillyard.skills.frontmatter import Manifest, read_manifest
from skillyard.skills.plain_files import MANIFEST
from skillyard.skills.references import ResolvedSkill

_MAX_DESCRIPTION = 1024
_MAX_COMPATIBILITY = 500


class ServedManifest(Struct, frozen=True):
    content: bytes
    frontmatter: dict[str, Any]


def conforming(skill: ResolvedSkill, stored: bytes) -> ServedManifest:
    """The stored bytes if a client would accept them. Raises ValueError if not even new front matter helps."""
    with suppress(ValueError):
        return _only_manifest(SkillCatalog({f"{skill.slug}/{MANIFEST}": stored}))
    manifest = read_manifest(stored, skill.manifest)
    definition = SkillDefinition(
        name=skill.slug,
        description=skill.description[:_MAX_DESCRIPTION],
        instructions=manifest.body,
        frontmatter=_optional_fields(manifest),
    )
    return _only_manifest(SkillCatalog(definition))


def _only_manifest(catalog: SkillCatalog) -> ServedManifest:
    (entry,), (content,) = catalog.skills.values(), catalog.files.values()
    return ServedManifest(content.encode() if isinstance(content, str) else content, entry.frontmatter)


def _optional_fields(manifest: Manifest) -> dict[str, Any]:
    """Those of the specification that have its types, and the one that keeps a model from using a skill unasked."""
    given = manifest.fields
    fields: dict[str, Any] = {name: given[name] for name in ("license", "allowed-tools") if _is_text(given.get(name))}
    if _is_text(given.get("compatibility")):
        fields["compatibility"] = str(given["compatibility"])[:_MAX_COMPATIBILITY]
    if isinstance(metadata := given.get("metadata"), dict):
        fields["metadata"] = {name: value for name, value in metadata.items() if _is_text(value)}
    if manifest.disable_model_invocation:
        fields["disable-model-invocation"] = True
    return fields


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != ""

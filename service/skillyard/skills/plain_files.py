"""A skill's files for clients that know only plain files: copies in place of links, and the manifest as SKILL.md."""

import asyncio
from collections.abc import Iterator, Mapping

from skillyard.errors import TooLarge
from skillyard.skills import paths
from skillyard.skills.records import SkillFile
from skillyard.skills.references import ResolvedSkill
from skillyard.skills.registry import Skills
from skillyard.skills.settings import SkillSettings

MANIFEST = "SKILL.md"


async def plain_files(skills: Skills, project: str, skill: ResolvedSkill) -> dict[str, SkillFile]:
    """Raises TooLarge if the copies would take the skill over the limits of a package."""
    stored = await skills.contents.files(project, skill.digest)
    return await asyncio.to_thread(_plain_files, stored, skill.manifest, skills.limits)


def _plain_files(stored: Mapping[str, SkillFile], manifest: str, limits: SkillSettings) -> dict[str, SkillFile]:
    files, size = {}, 0
    for path, file in _with_links_followed(stored):
        files[MANIFEST if path == manifest else path] = file
        size += file.bytes
        if len(files) > limits.skill_max_files or size > limits.skill_max_unpacked_bytes:
            raise TooLarge(
                "With copies in place of its links, it is over SKILLYARD_SKILL_MAX_FILES or "
                "SKILLYARD_SKILL_MAX_UNPACKED_BYTES.",
                code="too_large_without_links",
            )
    return files


def _with_links_followed(stored: Mapping[str, SkillFile]) -> Iterator[tuple[str, SkillFile]]:
    """A link to a folder gives its files, but not its links."""
    links = {path: file.target for path, file in stored.items() if file.target}
    files = {path: file for path, file in stored.items() if not file.target}
    yield from files.items()
    for link in links:
        target = paths.follow(link, links)
        if target in files:
            yield link, files[target]
        else:
            folder = f"{target}/" if target else ""
            yield from ((f"{link}/{p.removeprefix(folder)}", file) for p, file in files.items() if p.startswith(folder))

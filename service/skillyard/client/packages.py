"""Skills on the caller's disk, read by the code that the server reads them with. All of this blocks."""

import base64
import io
from collections import defaultdict
from pathlib import Path

from msgspec import convert

from skillyard.client.types.base import Json, Notice
from skillyard.client.types.skills import Dependencies, Outcome
from skillyard.errors import Damaged, InvalidRequest, SkillyardError
from skillyard.skills.archives import write_zip
from skillyard.skills.folders import find_skills, read_skill, write_skill
from skillyard.skills.package import Package, Part, check_size, read_package
from skillyard.skills.requirements import reader
from skillyard.skills.requirements.packages import package_sources
from skillyard.skills.settings import MIB, SkillSettings

# The server enforces the real limits. These only keep a wrong folder from filling the client's memory.
CLIENT_LIMITS = SkillSettings(
    skill_max_package_bytes=1024 * MIB,
    skill_max_file_bytes=1024 * MIB,
    skill_max_unpacked_bytes=1024 * MIB,
    skill_max_files=100_000,
)


def check_skills(top: Path, *, strict: bool, limits: SkillSettings = CLIENT_LIMITS) -> list[Outcome]:
    """Every skill under `top`, read offline. Those that can be published are `valid`."""
    outcomes = []
    for found in find_skills(top):
        outcome = Outcome(path=str(found.path), status="valid")
        outcomes.append(outcome)
        if found.link_to:
            outcome.status, outcome.message = "skipped", f"A link to {found.link_to}."
            continue
        try:
            package = read_skill(found.path, top, limits, strict=strict)
            if package.size > limits.skill_max_package_bytes:
                check_size(len(_zip(package, found.path)), limits)
        except (SkillyardError, OSError) as error:
            outcome.status, outcome.message = "failed", str(error)
        else:
            needs = reader.read(package_sources(package)).dependencies
            outcome.name, outcome.digest = package.name, package.digest
            outcome.warnings = convert(package.warnings, list[Notice], from_attributes=True)
            outcome.dependencies = convert(needs, Dependencies, from_attributes=True)
    if not outcomes:
        raise InvalidRequest(f"There is no SKILL.md in {top} or below it.", code="missing_manifest")
    _mark_name_collisions(outcomes)
    return outcomes


def _mark_name_collisions(outcomes: list[Outcome]) -> None:
    """Two skills of one name would take turns as its latest version, so neither is published."""
    by_name = defaultdict(list)
    for outcome in outcomes:
        if outcome.name:
            by_name[outcome.name].append(outcome)
    for name, same_name in by_name.items():
        if len({each.digest for each in same_name}) == 1:
            for copy in same_name[1:]:
                copy.status, copy.message = "skipped", f"The same as {same_name[0].path}."
            continue
        for each in same_name:
            others = ", ".join(other.path for other in same_name if other is not each)
            each.status, each.message = "collision", f"The name '{name}' is also used by {others}. Rename one."


def pack(path: Path, top: Path) -> bytes:
    """The archive to upload for the skill at `path`, which was found under `top`."""
    return _zip(read_skill(path, top, CLIENT_LIMITS), path)


def inline_source(path: Path) -> tuple[str, Json]:
    """The name of the one skill at `path`, and that skill as the `source` of a request."""
    found = [location.path for location in find_skills(path)]
    if len(found) != 1:
        code = "several_manifests" if found else "missing_manifest"
        raise InvalidRequest(f"{path} holds {len(found)} skills. Name the folder of one.", code=code)
    package = read_skill(found[0], path, CLIENT_LIMITS)
    return package.name, {"data": base64.b64encode(_zip(package, found[0])).decode()}


def _zip(package: Package, path: Path) -> bytes:
    if path.is_file():
        return path.read_bytes()
    archive = io.BytesIO()
    write_zip(archive, path.resolve().name, package.members.items())
    return archive.getvalue()


def save(archive: bytes, digest: str, target: Path) -> None:
    """Write a downloaded version to a new or empty folder, or to a new .zip file, if it has this digest."""
    package = read_package([Part("skill.zip", archive)], CLIENT_LIMITS)
    if package.digest != digest:
        message = f"The download's digest is {package.digest}, not {digest}. Nothing was saved."
        raise Damaged(message, code="digest_mismatch")
    if target.suffix == ".zip":
        with target.open("xb") as file:
            file.write(archive)
    else:
        write_skill(package, target)

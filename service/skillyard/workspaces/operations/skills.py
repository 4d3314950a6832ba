"""The load step: resolve the references, get the builds, place the trees, render the catalogue."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import sqlalchemy as sa
from msgspec.structs import replace

from skillyard.errors import InvalidRequest, NotFound
from skillyard.journal import logs
from skillyard.notices import Notice
from skillyard.skills.edits import hold_skills
from skillyard.skills.library import Library, hold_library
from skillyard.skills.names import slug
from skillyard.skills.paths import is_manifest
from skillyard.skills.references import PinnedLibrary, ResolvedSkill, SkillLibrary, SkillReference, SkillRequest
from skillyard.skills.registry import Skills
from skillyard.storage.pins import Pins
from skillyard.storage.storage import Storage
from skillyard.workspaces import events
from skillyard.workspaces.builds import layout
from skillyard.workspaces.builds.loading import Loading
from skillyard.workspaces.builds.queries import hold_builds
from skillyard.workspaces.calls import Emit
from skillyard.workspaces.catalogue import DEFAULT_BUDGET, attached, compose, compose_with_library
from skillyard.workspaces.live import LiveContainer
from skillyard.workspaces.operations.base import Repeatable
from skillyard.workspaces.records import AttachedPackages, AttachedSkill, Loaded
from skillyard_workers.cancellation import uninterrupted

AnySkill = SkillRequest | ResolvedSkill | SkillLibrary | PinnedLibrary
"""A resolved skill's tree must be pinned or held by the caller."""


class Load(Repeatable[None], frozen=True):
    resolved: list[ResolvedSkill]
    loaded: Loaded
    library_pinned: bool = False

    async def apply(self, live: LiveContainer, emit: Emit) -> None:
        if self.loaded != live.state.skills:
            await uninterrupted(self._replace(live))

    def record(self, db: sa.Connection, project: str, container_id: str) -> None:
        hold_skills(db, project, container_id, self.resolved)
        hold_builds(db, project, container_id, layout.folders(self.loaded).values())
        if library := self.loaded.library:
            hold_library(db, project, container_id, library.digest, pinned=self.library_pinned)
        body = events.SkillsLoaded(
            skills=self.loaded.skills, digest=self.loaded.digest, packages=self.loaded.packages, library=library
        )
        logs.record(db, project, container_id, "skills.loaded", body)

    async def _replace(self, live: LiveContainer) -> None:
        async with live.lock:
            await _place(live, self)


class PlaceFromLibrary(Repeatable[None], frozen=True):
    """Adds to what is there, since calls that run at the same time may each need other skills."""

    library: str
    skills: list[AttachedSkill]
    warnings: list[Notice]

    async def apply(self, live: LiveContainer, emit: Emit) -> None:
        await uninterrupted(self._add(live))

    async def _add(self, live: LiveContainer) -> None:
        async with live.lock:
            current = live.state.skills
            present = {skill.path for skill in current.skills}
            new = [skill for skill in self.skills if skill.path not in present]
            if new and current.library and current.library.digest == self.library:
                await _place(live, Load([], _with(current, new)))
                live.warnings += self.warnings


async def _place(live: LiveContainer, load: Load) -> None:
    commit = live.begin()
    commit.state["skills"] = load.loaded
    commit.also(lambda db: load.record(db, live.project, live.id))
    try:
        await live.attach(load.loaded)
        await live.commit(commit)
    except Exception:
        if live.guest.alive:
            await _restore_skills(live)
        raise


async def _restore_skills(live: LiveContainer) -> None:
    """Commands must see exactly the skills in the catalog, so if those cannot be restored, the sandbox is ended."""
    try:
        await live.attach(live.state.skills)
    except Exception:
        await live.guest.aclose()
        raise


async def prepare(
    registry: Skills,
    pins: Pins,
    loading: Loading,
    skills: Sequence[AnySkill],
    budget: int | None,
    packages: AttachedPackages | None,
    used: Collection[str] = (),
) -> Load:
    """`used` are the slugs of the library's skills that the container has now. They stay, at the library's version."""
    resolved, library, loaded = await resolve(registry, pins, skills, budget)
    loaded = await loading.complete(loaded, resolved, packages)
    pinned = [skill for skill in skills if isinstance(skill, PinnedLibrary)]
    slugs = set(used).union(*(one.used for one in pinned)) - {skill.slug for skill in resolved}
    if library and slugs:
        placing = await prepare_from_library(registry, pins.project, loading, library, slugs)
        loaded = replace(_with(loaded, placing.skills), warnings=[*placing.warnings, *loaded.warnings])
    return Load(resolved, loaded, library_pinned=bool(pinned))


async def resolve(
    registry: Skills, pins: Pins, skills: Sequence[AnySkill], budget: int | None = None
) -> tuple[list[ResolvedSkill], Library | None, Loaded]:
    """The exact versions, the library if there is one, and the catalogue of both. Nothing is built."""
    library = await _library(registry, pins.project, skills)
    resolved = [skill for skill in skills if isinstance(skill, ResolvedSkill)]
    if requests := [skill for skill in skills if isinstance(skill, SkillRequest)]:
        resolved += await registry.resolve(pins.project, pins, requests)
    budget = DEFAULT_BUDGET if budget is None else budget
    return resolved, library, compose_with_library(resolved, library, budget) if library else compose(resolved, budget)


async def prepare_from_library(
    registry: Skills, project: str, loading: Loading, library: Library, slugs: Collection[str]
) -> PlaceFromLibrary:
    resolved = await registry.libraries.take(project, library, slugs)
    bare = replace(compose([]), skills=[attached(skill, from_library=True) for skill in resolved])
    built = await loading.complete(bare, resolved, None)
    return PlaceFromLibrary(library.digest, built.skills, built.warnings)


async def same_skills(
    registry: Skills, storage: Storage, pins: Pins, skills: Iterable[AttachedSkill]
) -> list[ResolvedSkill]:
    """These skills, to attach to another container. Those that came from a library are left to it."""
    return [await _same_skill(registry, storage, pins, skill) for skill in skills if not skill.from_library]


async def _same_skill(registry: Skills, storage: Storage, pins: Pins, skill: AttachedSkill) -> ResolvedSkill:
    """The registry's version while it is there, so that responses go on naming it. Otherwise the stored copy."""
    if skill.skill_id:
        reference = SkillReference(skill_id=skill.skill_id, version=skill.version)
        with suppress(NotFound):
            (registered,) = await registry.resolve(pins.project, pins, [reference])
            if registered.digest == skill.digest:
                return registered
    return await stored_copy(storage, pins.project, skill)


async def stored_copy(storage: Storage, project: str, skill: AttachedSkill) -> ResolvedSkill:
    """The skill as a container or a session holds it, whatever has become of it in the registry."""
    names = await storage.trees.read(project, skill.digest)
    return ResolvedSkill(
        skill_id=None,
        version=None,
        name=skill.name,
        description=skill.description,
        slug=slug(skill.name),
        digest=skill.digest,
        manifest=min(filter(is_manifest, names), default="SKILL.md"),
    )


async def _library(registry: Skills, project: str, skills: Sequence[AnySkill]) -> Library | None:
    match [skill for skill in skills if isinstance(skill, SkillLibrary | PinnedLibrary)]:
        case []:
            return None
        case [PinnedLibrary(digest=digest)]:
            return await registry.libraries.open(project, digest)
        case [SkillLibrary(label=str(), digest=str())]:
            raise InvalidRequest(
                "A `skill_library` takes a `label` or a `digest`, not both.", code="conflicting_fields", param="skills"
            )
        case [SkillLibrary(digest=str(digest))]:
            return await registry.libraries.find(project, digest)
        case [SkillLibrary(label=label)]:
            return await registry.libraries.pin(project, label)
    raise InvalidRequest("`skills` may have only one `skill_library`.", code="invalid_value", param="skills")


def _with(loaded: Loaded, skills: Sequence[AttachedSkill]) -> Loaded:
    return replace(loaded, skills=sorted([*loaded.skills, *skills], key=lambda skill: skill.path))

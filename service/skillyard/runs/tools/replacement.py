"""A new container in place of one that is gone, and what the caller and the model are told of it."""

from msgspec import Struct
from msgspec.structs import replace

from skillyard.notices import Notice
from skillyard.runs.dependencies import Dependencies
from skillyard.sessions.restore import recorded_library, restore_workspace
from skillyard.sessions.workspaces import WorkspaceState
from skillyard.storage.pins import Pins
from skillyard.workspaces.operations.skills import same_skills
from skillyard.workspaces.service import NewContainer
from skillyard.workspaces.workspace import Workspace
from skillyard_workers.guest.layout import DATA


class Replacement(Struct, frozen=True, kw_only=True):
    """`restored_from` is None if the new container is empty. `note` is for the model."""

    restored_from: str | None
    warnings: list[Notice]
    note: str


async def replace_container(
    deps: Dependencies, pins: Pins, gone: WorkspaceState, new: NewContainer, *, keep_skills: bool
) -> tuple[Workspace, Replacement]:
    """Make `new`, with whatever the session holds of `gone`. Without `keep_skills` it has the request's skills."""
    warnings: list[Notice] = []
    if gone.snapshot is None:
        workspace = await deps.workspaces.create(pins.project, new)
        outcome = "Its files, skills and processes were not restored, since no stored session holds them."
    else:
        kept = await same_skills(deps.skills, deps.storage, pins, gone.skills) if keep_skills else []
        library = recorded_library(gone) if keep_skills else []
        new = replace(new, skills=[*new.skills, *kept, *library])
        workspace, warnings = await restore_workspace(deps.workspaces, pins.project, gone, new)
        skills = f", and the skills {', '.join(skill.name for skill in kept)}" if kept else ""
        skills += ", and the skill library" if library else ""
        outcome = (
            f"Restored: the files and tables in {DATA} and $HOME as the session last recorded them{skills}. "
            "Not restored: running processes, files in other folders, and any change made after that record."
        )
    message = f"{gone.container_id} is gone, so the run has a new container. {outcome}"
    return workspace, Replacement(
        restored_from=gone.container_id if gone.snapshot else None,
        warnings=[Notice(code="container_gone", message=message), *warnings],
        note=f"The container of the earlier turns is gone, and this is a new one. {outcome}",
    )

"""What every page of one container shares: its address, its heading and its side panel."""

from typing import Any

from skillyard.api.handlers import Request
from skillyard.api.services import Services
from skillyard.console.deleted import deleted_skills
from skillyard.console.rendering import Page, page
from skillyard.workspaces.records import Loaded
from skillyard.workspaces.workspace import Workspace

CONTAINER = "/containers/{container_id:str}"


async def show(request: Request, services: Services, workspace: Workspace, template: str, **context: Any) -> Page:
    """A tab, or a form's reply. The container is read again, since the request may have woken it."""
    loaded = await workspace.loaded()
    return await page(
        request,
        f"containers/{template}.html",
        container=await services.workspaces.get(workspace.project, workspace.id),
        loaded=loaded,
        unregistered=await unregistered(services, workspace.project, loaded),
        **context,
    )


async def unregistered(services: Services, project: str, loaded: Loaded) -> set[str]:
    """The paths of the attached skills that only the container has: inline ones, and deleted versions."""
    deleted = await deleted_skills(services, project, loaded.skills)
    return {skill.path for skill in loaded.skills if not skill.skill_id or skill in deleted}

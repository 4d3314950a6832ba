"""The interface of a shell function. None of it needs a run: give `action` to `Workspace.shell`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct

from skillyard.models import prompt, tokens
from skillyard.models.model import ImageLimits, Model
from skillyard.sessions.items import FunctionCall, ShellAction
from skillyard.skills.references import ResolvedSkill
from skillyard.workspaces.catalogue import attached
from skillyard.workspaces.records import AttachedSkill
from skillyard.workspaces.workspace import Workspace

_ASSUMED_WINDOW = 200_000
_SMALLEST_WINDOW_FOR_IMAGES = 4096


class ModelLimits(Struct, frozen=True, kw_only=True):
    """What the model that will read a result can take in. `window` is in tokens."""

    window: int = _ASSUMED_WINDOW
    sees: bool = True
    image_limits: ImageLimits = ImageLimits()

    @classmethod
    def of(cls, model: Model) -> Self:
        """Ask at each call, since a model's window and vision may be learned during a run."""
        window = model.context_window or _ASSUMED_WINDOW
        sees = model.vision is not False and window >= _SMALLEST_WINDOW_FOR_IMAGES
        return cls(window=window, sees=sees, image_limits=model.image_limits)

    @property
    def max_bytes(self) -> int:
        """The longest text for one result: a third of the window, which a compaction can keep whole."""
        return self.window // 3 * tokens.BYTES_PER_TOKEN


class Contents(Struct, frozen=True, kw_only=True):
    """The skills and the files of a container."""

    skills: list[AttachedSkill] = []
    library: Mapping[str, ResolvedSkill] = {}
    over_budget: bool = False
    """The catalogue leaves out or shortens skills."""
    paths: list[str] = []

    @classmethod
    async def of(cls, workspace: Workspace) -> Self:
        loaded = await workspace.loaded()
        library = await workspace.library(loaded)
        return cls(
            skills=loaded.skills,
            library=library.skills if library else {},
            over_budget=loaded.over_budget,
            paths=[file.path for file in await workspace.files()],
        )

    def available_skills(self) -> list[AttachedSkill]:
        """Those in the container and the rest of its library, by path."""
        by_path = {skill.path: skill for skill in [*map(attached, self.library.values()), *self.skills]}
        return [by_path[path] for path in sorted(by_path)]


class ShellFunction(ABC):
    name: str

    @abstractmethod
    def definition(self, contents: Contents, limits: ModelLimits) -> prompt.Tool | None:
        """None where the function has no use. Small models read this too, so keep it short and plain."""

    @abstractmethod
    def action(self, call: FunctionCall, contents: Contents, limits: ModelLimits) -> ShellAction:
        """The command that the call stands for. Raises BadCall, with what to do instead."""

    def _define(self, description: str, **properties: dict[str, Any]) -> prompt.Tool:
        """The first property is the required one."""
        schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
        return prompt.Tool(self.name, description, schema)

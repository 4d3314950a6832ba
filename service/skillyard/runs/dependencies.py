"""The services and settings that runs and their tools use."""

from typing import Protocol, TypeVar

from msgspec import Struct

from skillyard.files.files import Files
from skillyard.models.routing import Models
from skillyard.projects.budget import Budgets
from skillyard.projects.cipher import Cipher
from skillyard.runs.settings import RunSettings
from skillyard.sessions.sessions import Sessions
from skillyard.skills.registry import Skills
from skillyard.storage.storage import Storage
from skillyard.tables.tables import Tables
from skillyard.workspaces.network.rules import EgressRules
from skillyard.workspaces.service import Workspaces

S = TypeVar("S", bound=Struct)


class Sections(Protocol):
    """The server's settings, by section. A tool reads its own section from here."""

    def __getitem__(self, section: type[S], /) -> S: ...


class Dependencies(Struct, frozen=True, kw_only=True):
    sections: Sections
    storage: Storage
    files: Files
    skills: Skills
    workspaces: Workspaces
    tables: Tables
    egress: EgressRules
    cipher: Cipher
    models: Models
    sessions: Sessions
    budgets: Budgets

    @property
    def settings(self) -> RunSettings:
        return self.sections[RunSettings]

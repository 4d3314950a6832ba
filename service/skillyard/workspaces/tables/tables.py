"""Import, list and query the tables of any workspace."""

from collections.abc import Sequence

from skillyard.notices import Notice
from skillyard.workspaces.records import Placed
from skillyard.workspaces.workspace import Workspace


class Tables:
    async def import_placed(self, workspace: Workspace, placed: Sequence[Placed]) -> list[Notice]:
        """Imports the tabular ones among a run's files. One that cannot be imported gives a notice, not an error."""
        return []

    async def map(self, workspace: Workspace, notices: Sequence[Notice] = (), *, budget: int | None = None) -> str:
        """The files and tables, for a model, in at most `budget` characters. Empty for an empty workspace."""
        return ""

"""`find_skills`: a search among the attached skills, for when the catalogue cannot describe them all."""

from msgspec import Struct

from skillyard.models import prompt
from skillyard.runs.loop.tool import BadCall, arguments_of
from skillyard.runs.tools.shell_arguments import quote
from skillyard.runs.tools.shell_functions.base import Contents, ModelLimits, ShellFunction
from skillyard.sessions.items import FunctionCall, ShellAction
from skillyard.workspaces.library import FIND_SKILLS


class _Arguments(Struct, frozen=True):
    query: str = ""


class FindSkills(ShellFunction):
    name = "find_skills"

    def definition(self, contents: Contents, limits: ModelLimits) -> prompt.Tool | None:
        if not contents.over_budget:
            return None
        description = "Search the skills for a task. Give a few words for the task, its tools or its file types."
        return self._define(description, query={"type": "string"})

    def action(self, call: FunctionCall, contents: Contents, limits: ModelLimits) -> ShellAction:
        if not (query := " ".join(arguments_of(call, _Arguments).query.split())):
            raise BadCall('The call has no `query`. Call it again, like this: {"query": "fill in a PDF form"}')
        return ShellAction(commands=[f"{FIND_SKILLS} {quote(query)}"])

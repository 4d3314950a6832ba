"""What runs are made with."""

from msgspec import Struct

from skillyard.files.files import Files
from skillyard.models.routing import Models
from skillyard.runs.computer import Computer
from skillyard.runs.feed import Feed
from skillyard.runs.output import Output
from skillyard.runs.recorder import Recorder
from skillyard.runs.request import ResponseRequest
from skillyard.runs.run import Run, ToolFactory
from skillyard.runs.settings import RunSettings
from skillyard.runs.toolbox import equip
from skillyard.sessions.sessions import Sessions
from skillyard.skills.registry import Skills
from skillyard.storage.storage import Storage
from skillyard.workspaces.tables.tables import Tables
from skillyard.workspaces.workspaces import Workspaces


class Services(Struct, frozen=True, kw_only=True):
    settings: RunSettings
    storage: Storage
    files: Files
    skills: Skills
    workspaces: Workspaces
    tables: Tables
    models: Models
    sessions: Sessions
    factories: list[ToolFactory]

    def run(self, request: ResponseRequest, recorder: Recorder, feed: Feed | None, next_index: int = 0) -> Run:
        names_agents = bool(request.multi_agent and request.multi_agent.enabled)
        output = Output(feed, names_agents=names_agents, next_index=next_index)
        if feed and request.background:
            recorder.store_frames(feed)
        return Run(request, recorder, output, self.models, self.settings)

    def equip(self, run: Run) -> Computer:
        computer = Computer(run, self.workspaces, self.tables, self.files)
        equip(run, computer, self.factories)
        return computer

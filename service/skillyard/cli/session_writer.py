"""`skillyard run --session DIR`: records a session in a folder, and continues it without server-side storage."""

import base64
import io
import stat
import zipfile
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from skillyard import Client
from skillyard.cli.output import say, warn_of
from skillyard.cli.records import as_events, send, verified
from skillyard.errors import InvalidRequest, NotFound
from skillyard.journal.events import Event
from skillyard.portability.archive.folder import SessionFolder
from skillyard.portability.archive.layout import blob_name
from skillyard.portability.archive.verify import read_tree
from skillyard.sessions import events
from skillyard.sessions.history import History
from skillyard.sessions.items import FunctionOutput
from skillyard.sessions.workspaces import WorkspaceState
from skillyard.storage.trees import expand
from skillyard.workspaces.records import AttachedSkill

_INTERRUPTED = "The run was interrupted before this call's result was recorded. Its changes may be missing."
# The events after which a run waits, on a model or on commands.
_PAUSES = (events.ModelCalled.kind, events.ToolCalled.kind, events.ResponseFinished.kind)


class SessionWriter:
    def __init__(self, client: Client, folder: SessionFolder) -> None:
        self._client = client
        self._folder = folder
        self._pending: list[Event] = []
        self._container_id: str | None = None

    def continue_in(self, request: dict[str, Any]) -> None:
        """Turn a request for a new session into one that continues the folder's session."""
        request["include"] = ["events"]
        if self._folder.record.head is None:
            return
        self._save_unrecorded_changes()
        record = self._folder.record
        history = History(record.facts())
        earlier = history.continuation()
        unanswered = [
            FunctionOutput(call_id=call.call_id, output=_INTERRUPTED, status="incomplete")
            for call in history.agents[events.ROOT].unanswered()
        ]
        request["input"] = msgspec.to_builtins([*earlier, *unanswered]) + request["input"]
        request["parent_event"] = {"hash": record.head, "items": len(earlier)}
        request["instructions"] = request["instructions"] or history.instructions
        if state := record.workspace():
            environment = request["tools"][0]["environment"]
            environment["container_id"] = self._container_id = self._container(state)
            environment["skills"] = self._skills(state, environment.get("skills", []))

    def add_event(self, event: Any) -> None:
        self._pending += as_events([event])
        if event["type"] in _PAUSES:
            self._save()

    def finish(self) -> None:
        self._save()
        self._save_unrecorded_changes()
        if state := self._folder.record.workspace():
            known = self._folder.record.containers.get(state.container_id)
            try:
                found = self._client.containers.get(state.container_id).events(after=known[-1].id if known else None)
                log = as_events(event.to_dict() for event in found)
            except (InvalidRequest, NotFound):  # The run failed before it reached a container of this server.
                return
            self._folder.extend_container_log(state.container_id, log)

    def _save(self) -> None:
        self._folder.append(self._pending, self._client.artifacts.stream)
        self._pending = []

    def _save_unrecorded_changes(self) -> None:
        """A run that was cut off sent no `workspace.closed`, so only its container has what it wrote last."""
        record = self._folder.record
        state = record.workspace()
        # In a folder that was unpacked from an export, the container may be in use by the stored session.
        if state is None or state.closed or (record.session_id and state.container_id != self._container_id):
            return
        if (found := self._snapshot(state.container_id)) and found != (state.snapshot, state.attributes):
            now = replace(state, snapshot=found[0], attributes=found[1]).as_event()
            self._folder.append(record.followed_by(now).events[-1:], self._client.artifacts.stream)

    def _snapshot(self, container_id: str) -> tuple[str, str | None] | None:
        """The digests of its content and its attributes. None if this server does not have the container."""
        try:
            taken = self._client.containers.get(container_id).snapshot(prunable=True)
        except (InvalidRequest, NotFound):
            return None
        return taken.digest, taken.attributes

    def _container(self, state: WorkspaceState) -> str:
        """The last container, if it is still as the folder says. Otherwise a new one, made from the folder."""
        if self._snapshot(state.container_id) == (state.snapshot, state.attributes):
            attached = self._client.containers.get(state.container_id).loaded_skills().skills
            if [skill.digest for skill in attached] == [skill.digest for skill in state.skills]:
                return state.container_id
        say(f"Restoring the workspace from {self._folder.root}.", err=True, dim=True)
        with verified(self._folder.root) as archive:
            restored = send(self._client, archive, store=False, part=archive.record.workspace_only())
        warn_of(restored.warnings)
        return str(restored.container_id)

    def _skills(self, state: WorkspaceState, requested: Sequence[Any]) -> list[Any] | None:
        """The session keeps its own copy of each skill, unless a version is asked for. None changes nothing.

        It keeps its library too, if it has one.
        """
        attached = [skill for skill in state.skills if not skill.from_library]
        library = [{"type": "skill_library", "digest": state.library.digest}] if state.library else []
        names = {name for skill in attached for name in (skill.name, skill.skill_id)}
        references = [wanted for wanted in requested if wanted["type"] == "skill_reference"]
        new_library = [] if library else [wanted for wanted in requested if wanted["type"] == "skill_library"]
        added = [wanted for wanted in references if wanted["version"] or wanted["skill_id"] not in names]
        if not (added or new_library):
            return None
        replaced = {self._client.skills.get(wanted["skill_id"]).name for wanted in added}
        kept = [self._inline(skill) for skill in attached if skill.name not in replaced]
        return [*kept, *added, *library, *new_library]

    def _inline(self, skill: AttachedSkill) -> dict[str, Any]:
        root, package = self._folder.root, io.BytesIO()
        with zipfile.ZipFile(package, "w") as archive:
            for path, entry in expand(skill.digest, partial(read_tree, root)).items():
                if entry.kind == "file":
                    member = zipfile.ZipInfo(f"{skill.path.rpartition('/')[2]}/{path}")
                    member.external_attr = (stat.S_IFREG | (0o755 if entry.executable else 0o644)) << 16
                    archive.writestr(member, (root / blob_name(entry.digest)).read_bytes(), zipfile.ZIP_DEFLATED)
        source = {
            "type": "base64",
            "media_type": "application/zip",
            "data": base64.b64encode(package.getvalue()).decode(),
        }
        return {"type": "inline", "name": skill.name, "description": skill.description, "source": source}

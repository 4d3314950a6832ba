"""From the items that a caller sent to the events that record them."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from skillyard.errors import InvalidRequest, NotFound
from skillyard.fairness import in_turns
from skillyard.ids import new_id
from skillyard.paging import PageRequest
from skillyard.runs.prepare.attachments import Attachments, without_bytes
from skillyard.runs.wire.request import CompactionTrigger, InputItem, ItemReference
from skillyard.sessions import events
from skillyard.sessions.approvals import ApprovalRequests
from skillyard.sessions.context import is_note
from skillyard.sessions.events import ROOT, Fact
from skillyard.sessions.items import (
    AdditionalTools,
    CallOutput,
    CodeInterpreterCall,
    Compaction,
    CustomCall,
    CustomOutput,
    FunctionCall,
    FunctionOutput,
    InputFile,
    InputImage,
    InputText,
    Item,
    McpApprovalRequest,
    McpApprovalResponse,
    McpCall,
    McpListTools,
    Message,
    Part,
    PatchCall,
    PatchOutput,
    PlainItem,
    Reasoning,
    ShellCall,
    ShellOutput,
    ToolSearchCall,
    ToolSearchOutput,
    user_message,
)
from skillyard.sessions.plain import plain
from skillyard.sessions.queries import HOW_TO_STORE
from skillyard.sessions.records import SessionFilter
from skillyard.sessions.sessions import Sessions
from skillyard.sessions.summary import read_summary

_PREFIXES = {
    Message: "msg",
    Reasoning: "rs",
    FunctionCall: "fc",
    FunctionOutput: "fco",
    ShellCall: "sh",
    ShellOutput: "sho",
    CodeInterpreterCall: "ci",
    Compaction: "cmp",
    CustomCall: "ctc",
    CustomOutput: "ctco",
    PatchCall: "apc",
    PatchOutput: "apco",
    ToolSearchCall: "tsc",
    ToolSearchOutput: "tso",
    AdditionalTools: "at",
    McpListTools: "mcpl",
    McpCall: "mcp",
    McpApprovalRequest: "mcpr",
    McpApprovalResponse: "mcpa",
}


def agent_of(item: Item) -> str:
    return item.agent.agent_name if item.agent else ROOT


class InputReader:
    def __init__(self, project: str, sessions: Sessions, attachments: Attachments, past: Sequence[Fact]) -> None:
        self._past = past
        self._project = project
        self._sessions = sessions
        self.attachments = attachments
        self._taken = {item.id for fact in past if (item := events.item_of(fact.body))}
        self._approvals = ApprovalRequests(fact.body for fact in past)
        self._stored_items: dict[str, Item] = {}

    async def read(self, given: str | Sequence[InputItem]) -> list[events.Input]:
        listed = [user_message(given)] if isinstance(given, str) else given
        items = [await self._item(item) async for item in in_turns(listed)]
        last_turn = next((at for at in reversed(range(len(items))) if _is_from_model(items[at])), -1)
        inputs = []
        async for at, item in in_turns(enumerate(items)):
            if _is_from_model(item):
                self.attachments.next_turn()
            inputs.append(await self._input(item, old=at < last_turn))
        return inputs

    async def read_for_later(self, given: Sequence[InputItem]) -> list[events.Input]:
        """For items that are added outside a response. Their files stay in them, until `deliver_pending_files`."""
        inputs = []
        for item in [await self._item(item) for item in given]:
            read = await self._input(item, old=False)
            inputs.append(replace(read, item=replace(item, id=read.item.id)) if _files_in(item) else read)
        return inputs

    async def deliver_pending_files(self) -> list[events.Output]:
        """Files added since the last response go to the container. Without one, these events show them."""
        added = takewhile(lambda fact: fact.body is None or isinstance(fact.body, events.Input), reversed(self._past))
        shown = []
        for item in reversed([fact.body.item for fact in added if isinstance(fact.body, events.Input)]):
            deliverable = [part for part in _files_in(item) if part.file_id or part.file_data is not None]
            parts: list[Part] = [await self._part(part, False, True) for part in deliverable]
            if parts and not self.attachments.has_container:
                shown.append(events.Output(item=Message(id=item.id, role="user", content=parts)))
        return shown

    async def _item(self, item: InputItem) -> Item:
        if isinstance(item, CompactionTrigger):
            raise InvalidRequest(
                "A compaction_trigger must be the last input of a response.", code="invalid_item", param="input"
            )
        return await self._referred_to(item.id) if isinstance(item, ItemReference) else item

    async def _referred_to(self, id: str) -> Item:
        if id not in self._stored_items:
            for session in (
                await self._sessions.find(self._project, SessionFilter(item=id), PageRequest(limit=1))
            ).data:
                found = (
                    events.item_of(Fact.of(one).body) for one in await self._sessions.events(self._project, session.id)
                )
                self._stored_items |= {item.id: item for item in found if item}
        if id not in self._stored_items:
            raise NotFound(
                f"No stored response has an item {id!r}. {HOW_TO_STORE} "
                "Or send the item itself, which most clients do once they are given `store: false`.",
                code="item_not_found",
                param="input",
            )
        return self._stored_items[id]

    async def _input(self, given: Item, *, old: bool) -> events.Input:
        # Lists page by id, so an id that the session already has is not used again.
        fresh = given.id and given.id not in self._taken and len(given.id) <= 256
        item = given if fresh else replace(given, id=new_id(_PREFIXES.get(type(given), "item")))
        self._taken.add(item.id)
        if isinstance(item, Compaction):
            read_summary(replace(item, id=given.id))
            return events.Input(item=item)
        known_by_id = isinstance(given, McpApprovalRequest) or (isinstance(given, Message) and is_note(given))
        seen = self._approvals.read(given if known_by_id else item)
        if isinstance(item, Message) and not all(isinstance(part, InputText) for part in item.content):
            item, seen = await self._message(item, old)
        elif isinstance(item, FunctionOutput | CustomOutput) and isinstance(item.output, list):
            seen = plain(replace(item, output=[await self._part(part, old, False) for part in item.output]))
            item = replace(item, output=[without_bytes(p) if isinstance(p, InputFile) else p for p in item.output])
        return events.Input(item=item, seen=None if seen == [item] else seen)

    async def _message(self, item: Message, old: bool) -> tuple[Item, list[PlainItem]]:
        if item.role != "user" and any(isinstance(part, InputFile | InputImage) for part in item.content):
            raise InvalidRequest(
                f"Files and images belong in user messages, and one is in a message of role {item.role!r}.",
                code="invalid_item",
                param="input",
            )
        shown = [await self._part(p, old, True) if isinstance(p, InputFile | InputImage) else p for p in item.content]
        logged = [without_bytes(part) if isinstance(part, InputFile) else part for part in item.content]
        return replace(item, content=logged), [replace(item, content=shown)]

    async def _part(
        self, part: InputText | InputImage | InputFile, old: bool, pdf_allowed: bool
    ) -> InputText | InputImage | InputFile:
        if isinstance(part, InputFile):
            return await self.attachments.file(part, old=old, pdf_allowed=pdf_allowed)
        return await self.attachments.image(part) if isinstance(part, InputImage) else part


def _files_in(item: Item) -> list[InputFile]:
    return [part for part in item.content if isinstance(part, InputFile)] if isinstance(item, Message) else []


def _is_from_model(item: Item) -> bool:
    if isinstance(item, Message):
        return item.role == "assistant"
    return not isinstance(item, CallOutput | AdditionalTools | McpApprovalResponse)

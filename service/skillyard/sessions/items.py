"""The items of the Responses API, as they stand on the wire and in the log.

Fields that a client may leave out have defaults. An item carries nothing that OpenAI's types lack, since clients
replay items to other servers.
"""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from skillyard.sessions.client_tools import ClientTools

Status = Literal["in_progress", "completed", "incomplete"]


# A history can hold so many texts and items that the garbage collector would stop every thread to go through them.
# They form no cycles, so they are `gc=False`, as are the events and prompts that are made of them.
class InputText(Struct, frozen=True, gc=False, tag="input_text"):
    text: str


class InputImage(Struct, frozen=True, kw_only=True, tag="input_image"):
    image_url: str | None = None
    file_id: str | None = None
    detail: Literal["auto", "low", "high", "original"] = "auto"


class InputFile(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="input_file"):
    filename: str | None = None
    file_id: str | None = None
    file_data: str | None = None
    file_url: str | None = None


class FileCitation(Struct, frozen=True, kw_only=True, tag="container_file_citation"):
    container_id: str
    file_id: str
    filename: str
    start_index: int
    end_index: int


class UrlCitation(Struct, frozen=True, kw_only=True, tag="url_citation"):
    url: str
    title: str
    start_index: int
    end_index: int


class StoredFileCitation(Struct, frozen=True, kw_only=True, tag="file_citation"):
    """Never made here, but found in histories from other servers. So is `FilePath`."""

    file_id: str
    filename: str = ""
    index: int


class FilePath(Struct, frozen=True, kw_only=True, tag="file_path"):
    file_id: str
    index: int


Annotation = FileCitation | UrlCitation | StoredFileCitation | FilePath


class OutputText(Struct, frozen=True, gc=False, tag="output_text"):
    text: str
    annotations: list[Annotation] = []
    logprobs: list[dict[str, Any]] = []


class Refusal(Struct, frozen=True, tag="refusal"):
    refusal: str


class SummaryText(Struct, frozen=True, tag="summary_text"):
    text: str


class ReasoningText(Struct, frozen=True, tag="reasoning_text"):
    text: str


class EncryptedContent(Struct, frozen=True, tag="encrypted_content"):
    encrypted_content: str


InputPart = InputText | InputImage | InputFile
Part = InputText | InputImage | InputFile | OutputText | Refusal


class AgentName(Struct, frozen=True):
    agent_name: str


class BaseItem(Struct, frozen=True, gc=False, kw_only=True):
    """`agent` is set only in runs that have subagents switched on."""

    id: str = ""
    agent: AgentName | UnsetType = UNSET


class Message(BaseItem, frozen=True, kw_only=True, tag="message"):
    role: Literal["user", "assistant", "system", "developer"]
    content: list[Part]
    status: Status = "completed"
    phase: Literal["commentary", "final_answer"] | UnsetType = UNSET

    @property
    def text(self) -> str:
        return text_of(self.content)


class Seal(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An upstream's sealed state and who issued it. With `call_id` it belongs to that call, not to the reasoning."""

    issuer: str
    sealed: str
    call_id: str | None = None
    text: str = ""
    """The reasoning's text if the item has no summary, since many clients do not send `content` back."""


class Reasoning(BaseItem, frozen=True, kw_only=True, tag="reasoning"):
    """`encrypted_content` is the JSON of a `Seal`, or another server's own sealed state."""

    summary: list[SummaryText] = []
    content: list[ReasoningText] | UnsetType = UNSET
    encrypted_content: str | UnsetType = UNSET

    @property
    def text(self) -> str:
        shown = "\n\n".join(part.text for part in self.content or self.summary)
        return shown or (seal.text if (seal := self.seal) else "")

    @property
    def seal(self) -> Seal | None:
        """Sealed state from another server has no known issuer, so it is never sent upstream."""
        try:
            return msgspec.json.decode(self.encrypted_content or "null", type=Seal | None)
        except msgspec.DecodeError:
            return None


class FunctionCall(BaseItem, frozen=True, kw_only=True, tag="function_call"):
    call_id: str
    name: str
    namespace: str | UnsetType = UNSET
    arguments: str
    status: Status = "completed"


class FunctionOutput(BaseItem, frozen=True, kw_only=True, tag="function_call_output"):
    """The status `incomplete` tells the model that the call failed."""

    call_id: str
    output: str | list[InputPart]
    status: Status = "completed"

    @property
    def text(self) -> str:
        return self.output if isinstance(self.output, str) else text_of(self.output)


class CustomCall(BaseItem, frozen=True, kw_only=True, tag="custom_tool_call"):
    call_id: str
    name: str
    namespace: str | UnsetType = UNSET
    input: str
    status: Status = "completed"


class CustomOutput(BaseItem, frozen=True, kw_only=True, tag="custom_tool_call_output"):
    call_id: str
    output: str | list[InputPart]
    status: Status = "completed"


class PatchOperation(Struct, frozen=True, kw_only=True):
    type: Literal["create_file", "update_file", "delete_file"]
    path: str
    diff: str | UnsetType = UNSET


class PatchCall(BaseItem, frozen=True, kw_only=True, tag="apply_patch_call"):
    call_id: str
    operation: PatchOperation
    status: Literal["in_progress", "completed"] = "completed"


class PatchOutput(BaseItem, frozen=True, kw_only=True, tag="apply_patch_call_output"):
    call_id: str
    status: Literal["completed", "failed"]
    output: str | None = None


class ToolSearchCall(BaseItem, frozen=True, kw_only=True, tag="tool_search_call"):
    """A search that the server ran has no `call_id`, and nor has its output."""

    call_id: str | None = None
    execution: Literal["server", "client"] = "server"
    arguments: Any = None
    status: Status = "completed"


class ToolSearchOutput(BaseItem, frozen=True, kw_only=True, tag="tool_search_output"):
    call_id: str | None = None
    execution: Literal["server", "client"] = "server"
    tools: ClientTools
    status: Status = "completed"


class AdditionalTools(BaseItem, frozen=True, kw_only=True, tag="additional_tools"):
    role: Literal["developer"] = "developer"
    tools: ClientTools


class ShellAction(Struct, frozen=True, kw_only=True):
    commands: list[str]
    timeout_ms: int | None = None
    max_output_length: int | None = None


class InContainer(Struct, frozen=True, tag="container_reference"):
    container_id: str


class OnClient(Struct, frozen=True, tag="local"):
    pass


class ShellCall(BaseItem, frozen=True, kw_only=True, tag="shell_call"):
    call_id: str
    action: ShellAction
    environment: InContainer | OnClient | None = None
    status: Status = "completed"


class Exit(Struct, frozen=True, tag="exit"):
    exit_code: int


class Timeout(Struct, frozen=True, tag="timeout"):
    pass


class CommandResult(Struct, frozen=True, kw_only=True):
    stdout: str
    stderr: str
    outcome: Exit | Timeout

    @property
    def exit_code(self) -> int | None:
        return self.outcome.exit_code if isinstance(self.outcome, Exit) else None


class ShellOutput(BaseItem, frozen=True, kw_only=True, tag="shell_call_output"):
    call_id: str
    output: list[CommandResult]
    max_output_length: int | None = None
    status: Status = "completed"


class Compaction(BaseItem, frozen=True, kw_only=True, tag="compaction"):
    """`encrypted_content` is the plain JSON of a `skillyard.sessions.summary.Summary`."""

    encrypted_content: str


class Source(Struct, frozen=True, tag="url"):
    url: str


class Search(Struct, frozen=True, kw_only=True, tag="search"):
    query: str | None = None
    queries: list[str] | None = None
    sources: list[Source] | None = None


class OpenPage(Struct, frozen=True, tag="open_page"):
    url: str | None = None


class FindInPage(Struct, frozen=True, kw_only=True, tag="find_in_page"):
    url: str
    pattern: str


class TextResult(Struct, frozen=True, kw_only=True, tag="text_result"):
    url: str | None = None
    title: str | None = None
    snippet: str | None = None


class WebSearchCall(BaseItem, frozen=True, kw_only=True, tag="web_search_call"):
    action: Search | OpenPage | FindInPage
    results: list[TextResult] | None = None
    status: Literal["in_progress", "searching", "completed", "failed", "incomplete"] = "completed"


class CodeLogs(Struct, frozen=True, tag="logs"):
    logs: str


class CodeImage(Struct, frozen=True, tag="image"):
    url: str


class CodeInterpreterCall(BaseItem, frozen=True, kw_only=True, tag="code_interpreter_call"):
    """Our `outputs` are what the code printed, then the server's notes if it has any, then the plots."""

    container_id: str = ""
    code: str | None = None
    outputs: list[CodeLogs | CodeImage] | None = None
    status: Literal["in_progress", "interpreting", "completed", "incomplete", "failed"] = "completed"

    @property
    def logs(self) -> list[str]:
        return [output.logs for output in self.outputs or () if isinstance(output, CodeLogs)]


class McpListedTool(Struct, frozen=True, kw_only=True):
    name: str
    description: str | None = None
    input_schema: dict[str, Any]
    annotations: dict[str, Any] | None = None

    @property
    def read_only(self) -> bool:
        """By its server's own account."""
        return (self.annotations or {}).get("readOnlyHint") is True


class McpListTools(BaseItem, frozen=True, kw_only=True, tag="mcp_list_tools"):
    server_label: str
    tools: list[McpListedTool] = []
    error: str | None = None


class McpProtocolError(Struct, frozen=True, tag="mcp_protocol_error"):
    code: int
    message: str


class McpHttpError(Struct, frozen=True, tag="http_error"):
    code: int
    message: str


class McpToolError(Struct, frozen=True, tag="mcp_tool_execution_error"):
    content: Any


class McpCall(BaseItem, frozen=True, kw_only=True, tag="mcp_call"):
    """Older clients and servers write an `error` as a string."""

    server_label: str
    name: str
    arguments: str
    approval_request_id: str | None = None
    output: str | None = None
    error: McpProtocolError | McpHttpError | McpToolError | str | None = None
    status: Literal["in_progress", "calling", "completed", "incomplete", "failed"] = "completed"


class McpApprovalRequest(BaseItem, frozen=True, kw_only=True, tag="mcp_approval_request"):
    server_label: str
    name: str
    arguments: str


class McpApprovalResponse(BaseItem, frozen=True, kw_only=True, tag="mcp_approval_response"):
    approval_request_id: str
    approve: bool
    reason: str | None = None


AgentAction = Literal["spawn_agent", "interrupt_agent", "list_agents", "send_message", "followup_task", "wait_agent"]


class MultiAgentCall(BaseItem, frozen=True, kw_only=True, tag="multi_agent_call"):
    call_id: str
    action: AgentAction
    arguments: str


class MultiAgentOutput(BaseItem, frozen=True, kw_only=True, tag="multi_agent_call_output"):
    call_id: str
    action: AgentAction
    output: list[OutputText]


class AgentMessage(BaseItem, frozen=True, kw_only=True, tag="agent_message"):
    author: str
    recipient: str
    content: list[InputText | InputImage | OutputText | EncryptedContent]


PlainItem = Message | Reasoning | FunctionCall | FunctionOutput
"""What a model's context is made of. Every provider has these four."""

ClientItem = CustomCall | CustomOutput | PatchCall | PatchOutput | ToolSearchCall | ToolSearchOutput | AdditionalTools
MultiAgentItem = MultiAgentCall | MultiAgentOutput | AgentMessage
McpItem = McpListTools | McpCall | McpApprovalRequest | McpApprovalResponse
HostedItem = CodeInterpreterCall | WebSearchCall | MultiAgentItem | McpItem
Item = PlainItem | ShellCall | ShellOutput | Compaction | HostedItem | ClientItem

CallOutput = FunctionOutput | ShellOutput | CustomOutput | PatchOutput | ToolSearchOutput
"""The items with which a client can answer a call."""


def item_id_for(prefix: str, call: FunctionCall) -> str:
    """For an item that has no `call_id`. It shares the end of its id with its call, so a resumed run can match them."""
    return f"{prefix}_{call.id.partition('_')[2]}"


def belongs_to(item: Item, call: FunctionCall) -> bool:
    return getattr(item, "call_id", None) == call.call_id or item.id == item_id_for(item.id.partition("_")[0], call)


def text_of(parts: Sequence[Part]) -> str:
    texts = (part.refusal if isinstance(part, Refusal) else getattr(part, "text", None) for part in parts)
    return "\n".join(text for text in texts if text is not None)


def user_message(text: str, id: str = "") -> Message:
    return Message(id=id, role="user", content=[InputText(text)])

"""The Response object. It is never stored: it is computed from the response's events."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from skillyard.journal.events import Event
from skillyard.models.reply import Usage
from skillyard.notices import Notice
from skillyard.runs.wire.artifacts import artifacts_of
from skillyard.runs.wire.request import ConversationId, ReasoningOptions, ResponseRequest, TextOptions
from skillyard.runs.wire.tool_options import MultiAgent, RequestChoice, RequestTool
from skillyard.sessions import events
from skillyard.sessions.events import Body, Failure, Status
from skillyard.sessions.items import Compaction, Item
from skillyard.sessions.summary import Dropped, read_summary
from skillyard.workspaces.records import Artifact, AttachedSkill


class InputDetails(Struct, frozen=True):
    cached_tokens: int
    cache_write_tokens: int


class OutputDetails(Struct, frozen=True):
    reasoning_tokens: int


class ResponseUsage(Struct, frozen=True, kw_only=True):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: InputDetails
    output_tokens_details: OutputDetails

    @classmethod
    def of(cls, usage: Usage) -> "ResponseUsage":
        return cls(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            total_tokens=usage.input_tokens + usage.output_tokens,
            input_tokens_details=InputDetails(usage.cached_tokens, usage.cache_write_tokens),
            output_tokens_details=OutputDetails(usage.reasoning_tokens),
        )


class ResponseError(Struct, frozen=True):
    """The SDK accepts only its own few codes here."""

    code: Literal["server_error", "rate_limit_exceeded", "invalid_prompt"]
    message: str

    @classmethod
    def of(cls, failure: Failure) -> "ResponseError":
        if failure.status == 429:
            return cls("rate_limit_exceeded", failure.message)
        return cls("invalid_prompt" if failure.status < 500 else "server_error", failure.message)


class IncompleteDetails(Struct, frozen=True):
    reason: events.Reason


class Retention(Struct, frozen=True, kw_only=True):
    """Something that the server now keeps. Without `expires_at`, it is kept until it is deleted."""

    kind: Literal["response", "session", "container"]
    id: str
    expires_at: int | None


class CompactionNote(Struct, frozen=True, kw_only=True):
    id: str
    summary: str
    instructions: str
    dropped: Dropped


class Response(Struct, kw_only=True):
    id: str
    object: Literal["response"] = "response"
    created_at: int
    completed_at: int | None = None
    status: Status
    error: ResponseError | None = None
    incomplete_details: IncompleteDetails | None = None
    model: str
    output: list[Item]
    usage: ResponseUsage | None = None

    instructions: str | None
    tools: list[RequestTool]
    tool_choice: RequestChoice
    parallel_tool_calls: bool
    max_tool_calls: int | None
    max_output_tokens: int | None
    multi_agent: MultiAgent | UnsetType = UNSET
    truncation: Literal["auto", "disabled"]
    store: bool
    background: bool
    previous_response_id: str | None
    conversation: ConversationId | None
    metadata: dict[str, str]
    text: TextOptions
    reasoning: ReasoningOptions | None
    temperature: float
    top_p: float
    presence_penalty: float
    frequency_penalty: float
    top_logprobs: int = 0
    service_tier: Literal["default"] = "default"
    user: str | None
    safety_identifier: str | None
    prompt_cache_key: str | None

    session_id: str | None
    artifacts: list[Artifact] = []
    skills: list[AttachedSkill] = []
    snapshot: str | None = None
    compactions: list[CompactionNote] = []
    retention: list[Retention] = []
    warnings: list[Notice] = []
    events: list[Event] | UnsetType = UNSET


def request_of(started: events.ResponseStarted) -> ResponseRequest:
    try:
        return msgspec.convert(started.request, ResponseRequest)
    except msgspec.ValidationError:
        # An imported log may come from a later version, whose requests have more fields.
        return ResponseRequest()


def render(id: str, session_id: str | None, bodies: Sequence[Body], status: Status = "in_progress") -> Response:
    """`bodies` start with the response's first event. `status` holds until one of them says otherwise."""
    started = bodies[0]
    assert isinstance(started, events.ResponseStarted)
    response = _echo(id, session_id, started, status)
    usage = Usage()
    # There may be 50,000 inputs, and they add nothing.
    bodies = [body for body in bodies if type(body) is not events.Input]
    for body in bodies:
        if isinstance(body, events.ModelReplied):
            usage += body.usage
        elif isinstance(body, events.WorkspaceOpened | events.ShellRan | events.WorkspaceClosed):
            response.snapshot = body.snapshot or response.snapshot
            response.warnings += body.warnings
            if not isinstance(body, events.ShellRan):
                response.skills = body.skills or response.skills
        elif isinstance(body, events.ResponseFinished):
            response.status, response.usage = body.status, ResponseUsage.of(usage)
            response.completed_at = body.completed_at if body.status == "completed" else None
            response.error = ResponseError.of(body.error) if body.error else None
            response.incomplete_details = IncompleteDetails(body.reason) if body.reason else None
            response.warnings += body.warnings
            break
    response.output = output_of(bodies)
    response.artifacts = artifacts_of(bodies)
    response.compactions = [_note(item) for item in response.output if isinstance(item, Compaction)]
    response.warnings = list(dict.fromkeys(response.warnings))
    return response


def output_of(bodies: Iterable[Body]) -> list[Item]:
    """Concurrent calls are logged as they finish, and listed as they began."""
    placed = dict(filter(None, map(events.output_of, bodies)))
    return [placed[index] for index in sorted(placed)]


def _note(item: Compaction) -> CompactionNote:
    held = read_summary(item)
    return CompactionNote(id=item.id, summary=held.summary, instructions=held.instructions, dropped=held.dropped)


def _echo(id: str, session_id: str | None, started: events.ResponseStarted, status: Status) -> Response:
    request = request_of(started)
    return Response(
        id=id,
        session_id=session_id,
        status=status,
        created_at=started.created_at,
        model=started.model,
        output=[],
        instructions=started.instructions,
        tools=request.tools,
        tool_choice=request.tool_choice,
        parallel_tool_calls=request.parallel_tool_calls,
        max_tool_calls=request.max_tool_calls,
        max_output_tokens=request.max_output_tokens,
        multi_agent=request.multi_agent or UNSET,
        truncation=request.truncation,
        store=session_id is not None,
        background=request.background,
        previous_response_id=request.previous_response_id,
        conversation=ConversationId(request.conversation_id) if request.conversation_id else None,
        metadata=request.metadata,
        text=request.text,
        reasoning=request.reasoning,
        temperature=1.0 if request.temperature is None else request.temperature,
        top_p=1.0 if request.top_p is None else request.top_p,
        presence_penalty=request.presence_penalty or 0.0,
        frequency_penalty=request.frequency_penalty or 0.0,
        user=request.user,
        safety_identifier=request.safety_identifier,
        prompt_cache_key=request.prompt_cache_key,
    )

"""One response while it is being made: the state that all of its agents share."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from functools import cached_property

from msgspec import UNSET

from skillyard.errors import RateLimited, Unavailable
from skillyard.fairness import in_turns
from skillyard.models.model import Model
from skillyard.models.reply import Stop
from skillyard.models.routing import Models
from skillyard.notices import Notice
from skillyard.projects.budget import Budgets
from skillyard.runs.loop.recorder import Recorder
from skillyard.runs.settings import RunSettings
from skillyard.runs.wire.output import Output, Slot
from skillyard.runs.wire.request import ResponseRequest
from skillyard.runs.wire.response import Response, Retention, render
from skillyard.sessions import approvals, events
from skillyard.sessions.events import ROOT, Body, Fact, Reason
from skillyard.sessions.items import FunctionCall


class Suspended(Exception):
    """This process is giving up a background run, so that another one can resume it."""


class Run:
    """`keyed` says that the request had an Idempotency-Key. `unfinished` are the items that a resumed run's stream had
    begun when its last process ended."""

    def __init__(
        self,
        request: ResponseRequest,
        recorder: Recorder,
        output: Output,
        models: Models,
        budgets: Budgets,
        settings: RunSettings,
        *,
        keyed: bool = False,
        unfinished: Sequence[Slot] = (),
    ) -> None:
        self.id = recorder.lease.id
        self.project = recorder.lease.project
        self.request = request
        self.recorder = recorder
        self.history = recorder.history
        self.output = output
        self.stack = AsyncExitStack()
        """Closed when this process is done with the run, whether the run has ended or is suspended."""
        self._models = models
        self._budgets = budgets
        self._max_steps = settings.max_steps
        self._keyed = keyed
        self._unfinished = list(unfinished)
        self._steps = self._tool_calls = self._output_tokens = 0
        self._warnings: list[Notice] = []
        self._retained: dict[str, Retention] = {}
        self._suspending = False
        self._streams_events = False

    @cached_property
    def model(self) -> Model:
        return self._models.resolve(self.request.model)

    @property
    def past(self) -> list[Fact]:
        return self.recorder.past

    @property
    def stored(self) -> bool:
        return self.recorder.session_id is not None

    def approved_calls(self) -> dict[str, FunctionCall]:
        """The calls that the caller has just approved and that have no result yet, by the ids of their requests."""
        bodies = [fact.body for fact in (*self.past, *self.recorder.facts)]
        return approvals.approved_calls(bodies, self.history.agents[ROOT])

    # The log and the response

    def record(self, agent: str, body: Body) -> None:
        event = self.recorder.record(agent, body)
        if self._streams_events and self.output.feed:
            self.output.feed.emit("skillyard:event", event=event)

    async def stream_events(self, *, past: bool) -> None:
        """Send each event on the stream from now on, if the request asks for that. With `past`, those so far too."""
        self._streams_events = "events" in self.request.include
        if self._streams_events and past and self.output.feed:
            async for event in in_turns(self.recorder.events):
                self.output.feed.emit("skillyard:event", event=event)

    def warn(self, warning: Notice) -> None:
        if warning not in self._warnings:
            self._warnings.append(warning)

    @property
    def retained(self) -> list[Retention]:
        """What the server keeps because of this run."""
        return list(self._retained.values())

    def retain(self, retention: Retention) -> None:
        self._retained[retention.id] = retention

    def retain_session(self, session_id: str, seconds: int | None) -> None:
        expires_at = None if seconds is None else int(time.time()) + seconds
        self.retain(Retention(kind="response", id=self.id, expires_at=expires_at))
        self.retain(Retention(kind="session", id=session_id, expires_at=expires_at))

    def record_end(self, *, reason: Reason | None, error: events.Failure | None, stopped: bool) -> None:
        """`stopped` is true if the work was cancelled or raised. `reason` says which limit cut it short."""
        finished = events.ResponseFinished(
            response_id=self.id,
            status="failed" if error else "cancelled" if stopped else "incomplete" if reason else "completed",
            completed_at=int(time.time()),
            reason=reason,
            error=error,
            warnings=self._warnings,
        )
        self.record(ROOT, finished)
        if self._keyed and not stopped:
            # The key promises that a run which succeeded is not repeated, even if it called no tool.
            self.recorder.mark_acted()

    def response(self) -> Response:
        response = render(self.id, self.recorder.session_id, self.recorder.bodies)
        response.retention = sorted(self.retained, key=lambda retention: retention.kind == "container")
        response.events = list(self.recorder.events) if "events" in self.request.include else UNSET
        return response

    # Limits

    @property
    def called_tools(self) -> bool:
        return self._tool_calls > 0

    @property
    def out_of_calls(self) -> bool:
        return self.request.max_tool_calls is not None and self._tool_calls >= self.request.max_tool_calls

    @property
    def output_tokens_left(self) -> int | None:
        limit = self.request.max_output_tokens
        return None if limit is None else max(limit - self._output_tokens, 0)

    def count_step(self) -> None:
        self._steps += 1

    def count_tool_call(self) -> None:
        self._tool_calls += 1

    def count_output(self, tokens: int) -> None:
        self._output_tokens += tokens

    def count_recorded(self, hosted: Collection[str]) -> None:
        """Count what an earlier process spent of the limits. `hosted` are the names of the hosted functions."""
        summarizing = set()
        for fact in self.recorder.facts:
            match fact.body:
                case events.ModelCalled(excerpt=None):
                    self.count_step()
                    summarizing.discard(fact.agent)
                case events.ModelCalled():
                    summarizing.add(fact.agent)
                case events.ModelReplied(usage=usage) if fact.agent not in summarizing:
                    self.count_output(usage.output_tokens)
                case events.ToolCalled(call=call) if call.name in hosted:
                    self.count_tool_call()

    async def limit_reached(self) -> Reason | None:
        # The budget comes first, since nothing may be awaited between the check of the steps and their count.
        if await self._over_budget():
            return "max_output_tokens"
        if self.output_tokens_left == 0:
            return "max_output_tokens"
        if self._steps >= self._max_steps:
            message = f"The run reached its limit of {self._steps} steps (SKILLYARD_MAX_STEPS)."
            self.warn(Notice(code="step_limit", message=message))
            return "max_messages"
        return None

    async def _over_budget(self) -> bool:
        if not self._budgets.limit:
            return False
        await self.recorder.commit(flush=False)  # So that the project's figure includes this run's last step.
        try:
            await self._budgets.check(self.project)
        except RateLimited as spent:
            if not any(warning.code == spent.code for warning in self._warnings):
                self.warn(Notice(code="token_budget_exceeded", message=spent.message))
            return True
        return False

    def ends_with(self, stop: Stop) -> bool:
        """A call that the upstream's own token limit cut off can be made again. At the request's limit it cannot."""
        return stop == "filtered" or (stop == "length" and self.request.max_output_tokens is not None)

    # Suspending and resuming

    def suspend(self) -> None:
        """Ask a background run to stop before its next step, so that another process resumes it."""
        self._suspending = self.request.background

    def revoke_suspension(self) -> None:
        self._suspending = False

    def raise_if_suspended(self) -> None:
        if self._suspending:
            raise Suspended

    def resumes_after(self, error: BaseException) -> bool:
        """Whether the run goes on later in spite of this error. A background run waits out a drain or an outage."""
        if not isinstance(error, Exception):
            return self._suspending
        if isinstance(error, RateLimited):
            # Our own quotas pass. The upstream's rate limit has already been retried, and it ends the run.
            return self.request.background and not isinstance(self.recorder.facts[-1].body, events.ModelFailed)
        return self.request.background and isinstance(error, Unavailable | Suspended)

    def take_unfinished(self, wanted: Callable[[Slot], bool]) -> list[Slot]:
        """Hand over some of the items that the last process left open. The caller must close them."""
        taken = [slot for slot in self._unfinished if wanted(slot)]
        self._unfinished = [slot for slot in self._unfinished if slot not in taken]
        return taken

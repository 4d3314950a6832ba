"""Running a tool's commands in the run's container, and recording what they did."""

import asyncio
from contextlib import suppress

from skillyard.errors import InvalidRequest, SkillyardError
from skillyard.notices import Notice
from skillyard.runs.loop.run import Run
from skillyard.runs.tools.container import RunContainer
from skillyard.sessions import events
from skillyard.workspaces.calls import Emit, ShellCall, ShellResult
from skillyard.workspaces.operations.shell import ShellResultOf

_WARNINGS_FOR_MODEL = ("container_restored", "container_woke", "dependency_missing")
_STOP_SECONDS = 10
"""How long a cancelled run waits for its commands' output so far."""


class ContainerCalls:
    def __init__(self, run: Run, container: RunContainer) -> None:
        self._run = run
        self._container = container
        self._stopped: dict[str, ShellResult] = {}

    async def run(self, call: ShellCall, emit: Emit | None = None) -> ShellResult | InvalidRequest:
        """Returns a refusal that the model can act on, and raises any other.

        The container runs an id at most once, so in a resumed run this fetches the result or reports it lost.
        """
        try:
            return await self._container.workspace.shell(call, emit, by=self._run.recorder.account)
        except InvalidRequest as refusal:
            if refusal.code == "container_expired":
                raise
            return refusal
        except asyncio.CancelledError as cancelled:
            if call.id and not self._run.resumes_after(cancelled):
                await self._keep_stopped(call.id)
            raise

    def take_result(self, id: str) -> ShellResult | None:
        """The result of a call that was cancelled, if the container committed one."""
        return self._stopped.pop(id, None)

    def event(self, call_id: str, ran: ShellResult) -> events.ShellRan:
        full = [
            events.FullOutput(stdout_digest=one.stdout_digest, stderr_digest=one.stderr_digest) for one in ran.output
        ]
        return events.ShellRan(
            call_id=call_id,
            container_id=self._container.workspace.id,
            status=ran.status,
            output=full,
            artifacts=ran.artifacts,
            removed=ran.removed,
            snapshot=ran.snapshot,
            attributes=ran.attributes,
            duration_ms=ran.duration_ms,
            warnings=[*ran.warnings, *_interruption_warnings(call_id, ran)],
            blobs=sorted(ran.output_digests | {artifact.digest for artifact in ran.artifacts}),
            trees=[ran.snapshot, ran.attributes] if ran.attributes else [ran.snapshot],
        )

    async def _keep_stopped(self, id: str) -> None:
        """The container commits a cancelled call's result too. Fetch it for `take_result`, which cannot wait."""
        with suppress(SkillyardError, TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                if ran := await self._container.workspace.perform(ShellResultOf(id)):
                    self._stopped[id] = ran


def warnings_for_model(ran: ShellResult) -> list[str]:
    return [notice.message for notice in ran.warnings if notice.code in _WARNINGS_FOR_MODEL]


def _interruption_warnings(call_id: str, ran: ShellResult) -> list[Notice]:
    """A response's items carry no field of ours, and their `outcome` says `timeout` for these commands."""
    return [
        Notice(code=f"command_{one.ending}", message=f"Command {number} of the call {call_id} was {one.ending}.")
        for number, one in enumerate(ran.output, 1)
        if one.ending in ("stopped", "interrupted")
    ]

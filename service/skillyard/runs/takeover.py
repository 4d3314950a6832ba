"""Going on with a stored run whose process is gone."""

import sqlalchemy as sa

from skillyard.errors import SkillyardError
from skillyard.runs import streams
from skillyard.runs.claims import Claim
from skillyard.runs.feed import Feed
from skillyard.runs.job import Work, answer
from skillyard.runs.output import Slot
from skillyard.runs.recorder import Recorder
from skillyard.runs.response import request_of
from skillyard.runs.run import Run
from skillyard.runs.services import Services
from skillyard.runs.shell import HostedShell
from skillyard.sessions import events, ledger
from skillyard.sessions.events import ROOT, Reason

_MAX_EPOCH = 40
"""A run that keeps killing its server, or waits on an outage without end, fails in the end."""


async def restore(services: Services, claim: Claim) -> tuple[Run, Work] | None:
    """None if the claim has no response to go on with."""

    def read(db: sa.Connection) -> tuple[Recorder, streams.Interruption, int | None] | None:
        if (stored := ledger.response(db, claim.project, claim.id)) is None or not stored.running:
            return None
        past = ledger.history(db, claim.project, stored.session_id, stored.head)
        recorder = Recorder(services.storage.catalog, claim, stored.session_id, past, stored.head)
        recorder.go_on_from(ledger.events_of(db, claim.project, stored))
        retention = ledger.session(db, claim.project, stored.session_id).retention_seconds
        return recorder, streams.interruption(db, claim.id), retention

    if (found := await services.storage.catalog.read(read)) is None:
        return None
    recorder, interruption, retention = found
    started = recorder.bodies[0]
    assert isinstance(started, events.ResponseStarted) and recorder.session_id
    request = request_of(started)
    feed = Feed(interruption.next_sequence) if request.stream and request.background else None
    used = [index for index, _ in filter(None, map(events.output_of, recorder.bodies))]
    run = services.run(request, recorder, feed, max([-1, *used, *interruption.unfinished]) + 1)
    run.unfinished = [Slot(feed, index, item) for index, item in interruption.unfinished.items()]
    run.keep(recorder.session_id, retention)
    run.stream_events(past=False)

    async def work(run: Run) -> Reason | None:
        if not request.background:
            raise SkillyardError("The server stopped while it was running this response.", code="server_stopped")
        if claim.epoch > _MAX_EPOCH:
            raise SkillyardError("The response was interrupted too many times.", code="too_many_interruptions")
        run.record(ROOT, events.ResponseResumed(response_id=run.id))
        computer = services.equip(run)
        if any(isinstance(tool, HostedShell) for tool in run.tools) and run.history.container_id:
            await computer.reopen(run.history.container_id)
        run.count_past_spending()
        for tool in run.hosted:
            await tool.open()
        return await answer(run, resume=True)

    return run, work

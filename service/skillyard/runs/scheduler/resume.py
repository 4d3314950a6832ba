"""Resuming a stored run whose process is gone."""

import sqlalchemy as sa

from skillyard.errors import SkillyardError
from skillyard.runs.loop.recorder import Recorder
from skillyard.runs.prepare.runner import Runner, RunnerFactory
from skillyard.runs.store import frames
from skillyard.runs.store.leases import RunLease
from skillyard.runs.wire.response import request_of
from skillyard.sessions import events, queries
from skillyard.sessions.events import ROOT, Reason

_MAX_EPOCH = 40
"""A run that keeps killing its server, or waits on an outage without end, fails in the end."""


async def restore(runners: RunnerFactory, lease: RunLease) -> Runner | None:
    """Rebuild the run from its log. None if the lease has no unfinished response."""
    catalog = runners.deps.storage.catalog

    def read(db: sa.Connection) -> tuple[Recorder, frames.Interruption, int | None] | None:
        if (stored := queries.response(db, lease.project, lease.id)) is None or not stored.running:
            return None
        past = queries.history(db, lease.project, stored.session_id, stored.head)
        recorder = Recorder(catalog, lease, stored.session_id, past, stored.head)
        recorder.resume(queries.events_of(db, lease.project, stored))
        retention = queries.session(db, lease.project, stored.session_id).retention_seconds
        return recorder, frames.interruption(db, lease.id), retention

    if (found := await catalog.read(read)) is None:
        return None
    recorder, interruption, retention = found
    started = recorder.bodies[0]
    assert isinstance(started, events.ResponseStarted) and recorder.session_id
    runner = runners.make(request_of(started), recorder, resumed=interruption)
    runner.run.retain_session(recorder.session_id, retention)
    await runner.run.stream_events(past=False)
    recorded = dict(filter(None, map(events.output_of, recorder.bodies)))
    for index, item in interruption.ended_reasoning.items():
        if index not in recorded:
            runner.run.record(ROOT, events.Output(index=index, item=item, seen=[]))
    return runner


async def resume(runner: Runner) -> Reason | None:
    """Unlike a new run's, this set-up is part of the work: no client waits for a refusal, so the response fails."""
    run = runner.run
    if not run.request.background:
        raise SkillyardError("The server stopped while it was running this response.", code="server_stopped")
    if run.recorder.lease.epoch > _MAX_EPOCH:
        raise SkillyardError("The response was interrupted too many times.", code="too_many_interruptions")
    run.record(ROOT, events.ResponseResumed(response_id=run.id))
    runner.select_tools()
    await runner.container.resume()
    await runner.open()
    return await runner.answer(resume=True)

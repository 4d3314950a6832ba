"""Records a response's events: in memory at once, and for a stored response in the catalog at each commit.

Each commit also adds its events to the project's usage, whether or not they are stored.
"""

import asyncio
from collections.abc import Callable
from functools import partial

import sqlalchemy as sa

from skillyard.journal.events import Event, seal
from skillyard.projects import usage
from skillyard.runs.store import frames
from skillyard.runs.store.leases import RunLease
from skillyard.runs.wire.feed import Feed
from skillyard.sessions import queries
from skillyard.sessions.events import Body, Fact, ModelReplied, ResponseFinished, ResponseStarted
from skillyard.sessions.history import History
from skillyard.storage.catalog import Catalog

_Work = Callable[[sa.Connection], None]

_DELAY_SECONDS = 0.05
_UNSTORED_DELAY_SECONDS = 1
"""An unstored run commits only to count its tokens. A crash loses those of this last interval."""


class Recorder:
    """`past` is the branch before this response; `events` and `facts` are the response's own."""

    def __init__(self, catalog: Catalog, lease: RunLease, session_id: str | None, past: list[Fact], head: str | None):
        self.lease = lease
        self.session_id = session_id
        self.past = past
        self.history = History(past)
        self.events: list[Event] = []
        self.facts: list[Fact] = []
        self._acted = lease.acted
        self._at_end: list[_Work] = []
        self._catalog = catalog
        self._head = head
        self._committed = 0
        self._indexed_digests: set[str] = set()
        self._stored_feed: Feed | None = None
        self._latest: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._commits_by_timer = False

    @property
    def bodies(self) -> list[Body]:
        return [fact.body for fact in self.facts if fact.body is not None]

    @property
    def account(self) -> usage.Account:
        started = self.facts[0].body
        assert isinstance(started, ResponseStarted)
        return usage.Account(self.lease.key_id, started.model)

    @property
    def acted(self) -> bool:
        """Whether a retry of the request must not run it again. The next commit writes this to the lease."""
        return self._acted

    def mark_acted(self) -> None:
        self._acted = True

    def at_end(self, work: _Work) -> None:
        """Do `work` in the transaction that commits the response's last event."""
        self._at_end.append(work)

    def resume(self, events: list[Event]) -> None:
        """Treat the last `events` of the past as this response's own. Another process committed them."""
        self.past, self.facts = self.past[: -len(events)], self.past[-len(events) :]
        self.events, self._committed, self._commits_by_timer = events, len(events), True

    def store_frames(self, feed: Feed) -> None:
        self._stored_feed = feed
        feed.on_frame = self._commit_soon

    def record(self, agent: str, body: Body) -> Event:
        event = seal(self._head, body.kind, body, agent=agent)
        self.history.apply(agent, body)
        self._head = event.id
        self.events.append(event)
        self.facts.append(Fact(event.id, agent, body))
        if self.session_id or isinstance(body, ModelReplied):
            self._commit_soon()
        return event

    async def about_to_act(self, *, flush: bool) -> None:
        """Commit that commands are starting, so that neither a retry nor a take-over starts them again."""
        first, self._acted = not self._acted, True
        if first or self.session_id:
            await self.commit(flush=flush)
        elif self._latest:
            await asyncio.shield(self._latest)

    async def commit(self, first: _Work | None = None, *, flush: bool = True) -> None:
        """`first` makes the rows of a new response.

        After a failure nobody knows what was written, so every later commit fails too, and the lease expires.
        """
        await asyncio.shield(self._start_commit(first, flush))
        self._commits_by_timer = True

    async def catch_up(self) -> None:
        """Wait until what has been recorded is committed. A failure is left for the run to meet at its next commit."""
        if self._timer and self._commits_by_timer:
            self._start_commit()
        if self._latest:
            await asyncio.wait([self._latest])

    def stop(self) -> None:
        self._commits_by_timer = False
        if self._timer:
            self._timer.cancel()

    def _commit_soon(self) -> None:
        if self._commits_by_timer and not self._timer:
            stored = self.session_id is not None
            delay = _DELAY_SECONDS if stored else _UNSTORED_DELAY_SECONDS
            self._timer = asyncio.get_running_loop().call_later(delay, partial(self._start_commit, flush=stored))

    def _start_commit(self, first: _Work | None = None, flush: bool = True) -> asyncio.Task[None]:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._latest = task = asyncio.create_task(self._commit_after(self._latest, first, flush))
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def _commit_after(self, previous: asyncio.Task[None] | None, first: _Work | None, flush: bool) -> None:
        try:
            if previous:
                await previous
        finally:
            batch = self._stored_feed.take() if self._stored_feed else []
        lease, session_id, acted = self.lease, self.session_id, self.acted
        sealed = self.events[self._committed :]
        bodies = [fact.body for fact in self.facts[self._committed :] if fact.body is not None]
        self._committed = len(self.events)
        counts = _counts_of(bodies)
        ending = next((body for body in bodies if isinstance(body, ResponseFinished)), None)
        # Only events that name new blobs or trees are indexed at once. The rest wait for the last commit.
        indexed = (
            self.bodies
            if ending
            else [body for body in bodies if not self._indexed_digests >= {*body.blobs, *body.trees}]
        )
        self._indexed_digests.update(digest for body in bodies for digest in (*body.blobs, *body.trees))

        def write(db: sa.Connection) -> None:
            if first:
                first(db)
            lease.fence(db, acted=acted, stored_as=lease.id if session_id else None)
            if session_id and sealed:
                queries.append(db, lease.project, session_id, sealed, indexed)
                queries.advance(db, session_id, lease.id, sealed[-1].id, ending.status if ending else "in_progress")
            frames.append(db, lease.id, batch)
            if ending:
                for work in self._at_end:
                    work(db)
                lease.finish(db)
            usage.add(db, lease.project, self.account, counts)

        # Clients see frames and the ending as soon as they are committed, so those must reach the disk.
        await self._catalog.write(write, flush=flush or bool(batch or ending))


def _counts_of(bodies: list[Body]) -> usage.Counts:
    replies = [body.usage for body in bodies if isinstance(body, ModelReplied)]
    return usage.Counts(
        responses=sum(isinstance(body, ResponseStarted) for body in bodies),
        input_tokens=sum(reply.input_tokens for reply in replies),
        output_tokens=sum(reply.output_tokens for reply in replies),
    )

"""Works through the queue, with one task for each endpoint, so that a slow endpoint delays only its own events."""

import asyncio
import time
from functools import partial

import structlog
from prometheus_client import Counter

from skillyard.errors import Damaged, SkillyardError
from skillyard.projects.cipher import Cipher
from skillyard.storage.catalog import Catalog
from skillyard.webhooks import queue
from skillyard.webhooks.sender import Sender
from skillyard.webhooks.service import destination_of
from skillyard.webhooks.settings import WebhookSettings
from skillyard_workers.egress.decisions import Stopped

_ENDPOINTS_AT_ONCE = 100
# A lease outlasts the request by this long, so that the result is recorded before another replica may send.
_LEASE_MARGIN_SECONDS = 5

_ATTEMPTS = Counter("skillyard_webhook_attempts", "Attempts to deliver a webhook.", ["outcome"])

log = structlog.get_logger()


class Dispatcher:
    def __init__(self, catalog: Catalog, cipher: Cipher, sender: Sender, settings: WebhookSettings) -> None:
        self._catalog = catalog
        self._cipher = cipher
        self._sender = sender
        self._settings = settings
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def start_due(self) -> None:
        busy = list(self._tasks)
        due = partial(queue.due_endpoints, besides=busy, limit=_ENDPOINTS_AT_ONCE - len(busy))
        for endpoint_id in await self._catalog.read(due):
            self._tasks[endpoint_id] = asyncio.create_task(self._serve(endpoint_id))

    async def close(self) -> None:
        """An attempt that is cut short is made again when its lease ends."""
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _serve(self, endpoint_id: str) -> None:
        """Stops at the first failure, which gives other endpoints their turn."""
        seconds = self._settings.webhook_timeout_seconds + _LEASE_MARGIN_SECONDS
        try:
            while delivery := await self._catalog.write(lambda db: queue.lease(db, endpoint_id, seconds)):
                error = await self._send(delivery)
                await self._settle(delivery, error)
                if error:
                    break
        except SkillyardError as outage:
            log.warning("webhooks paused", endpoint=endpoint_id, code=outage.code)
        finally:
            del self._tasks[endpoint_id]

    async def _send(self, delivery: queue.Delivery) -> str | None:
        """Why the attempt failed, if it did."""
        try:
            status = await self._sender.send(destination_of(delivery.endpoint, self._cipher), delivery.event)
        except (Stopped, Damaged) as error:
            return error.message
        return None if 200 <= status < 300 else f"The endpoint answered with status {status}."

    async def _settle(self, delivery: queue.Delivery, error: str | None) -> None:
        retry_at = None
        if error:
            retry_at = queue.next_attempt_at(
                time.time(),
                created_at=delivery.event.created_at,
                failures=delivery.attempt,
                first_wait=self._settings.webhook_retry_seconds,
            )
        await self._catalog.write(partial(queue.settle, delivery=delivery, error=error, retry_at=retry_at))
        outcome = "delivered" if not error else "failed" if retry_at else "abandoned"
        _ATTEMPTS.labels(outcome).inc()
        ids = {"endpoint": delivery.endpoint.id, "response": delivery.event.data.id}
        (log.warning if error else log.info)("webhook", outcome=outcome, attempt=delivery.attempt, **ids)

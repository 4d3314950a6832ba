"""A project's webhook endpoints. Their signing secrets are encrypted, and are shown only when they are made."""

import time
from typing import Any

import sqlalchemy as sa
from msgspec import UNSET
from msgspec.structs import asdict

from skillyard.errors import InvalidRequest, NotFound, RateLimited
from skillyard.ids import new_id
from skillyard.paging import Page, PageRequest
from skillyard.projects.cipher import Cipher
from skillyard.storage.catalog import Catalog, serialize
from skillyard.webhooks import signing
from skillyard.webhooks.records import (
    DeletedWebhookEndpoint,
    EventType,
    NewWebhookEndpoint,
    Subject,
    WebhookEndpoint,
    WebhookEndpointChanges,
    WebhookEndpointWithSecret,
    WebhookEvent,
    WebhookTestResult,
)
from skillyard.webhooks.schema import endpoints
from skillyard.webhooks.sender import Destination, Sender
from skillyard_workers.egress.decisions import Stopped

MAX_ENDPOINTS = 20

_Row = sa.Row[*tuple[Any, ...]]
_OLD_SECRET_SECONDS = 24 * 3600
_SAMPLE_RESPONSE = "resp_sample"


class Webhooks:
    def __init__(self, catalog: Catalog, cipher: Cipher, sender: Sender) -> None:
        self._catalog = catalog
        self._cipher = cipher
        self._sender = sender

    async def create(self, project: str, new: NewWebhookEndpoint) -> WebhookEndpointWithSecret:
        id, secret, now = new_id("whe"), signing.new_secret(), int(time.time())
        values = self._columns(new) | self._secret_columns(project, id, secret)
        statement = sa.insert(endpoints).values(id=id, project=project, created_at=now, updated_at=now, **values)

        def write(db: sa.Connection) -> _Row:
            serialize(db, f"webhooks:{project}")
            count = db.execute(sa.select(sa.func.count()).where(endpoints.c.project == project)).scalar_one()
            if count >= MAX_ENDPOINTS:
                raise RateLimited(
                    f"A project can have {MAX_ENDPOINTS} webhook endpoints. Delete one first.",
                    code="too_many_webhook_endpoints",
                    retry=False,
                )
            return db.execute(statement.returning(endpoints)).one()

        return _with_secret(await self._catalog.write(write), secret)

    async def get(self, project: str, id: str) -> WebhookEndpoint:
        return _endpoint(await self._row(project, id))

    async def page(self, project: str, request: PageRequest) -> Page[WebhookEndpoint]:
        query = request.narrow(sa.select(endpoints).where(endpoints.c.project == project), endpoints.c.id)
        return Page.of([_endpoint(row) for row in await self._catalog.rows(query)], request)

    async def update(self, project: str, id: str, changes: WebhookEndpointChanges) -> WebhookEndpoint:
        """Events that are still waiting go to the new URL."""
        row = await self._row(project, id)
        changed = {name: value for name, value in self._columns(changes).items() if value != getattr(row, name)}
        return _endpoint(await self._change(project, id, changed) if changed else row)

    async def rotate_secret(self, project: str, id: str, *, keep_old: bool = False) -> WebhookEndpointWithSecret:
        """With `keep_old`, deliveries carry a signature by each of the two secrets for 24 hours."""
        secret = signing.new_secret()
        old = {
            "old_secret": endpoints.c.secret if keep_old else None,
            "old_secret_until": int(time.time()) + _OLD_SECRET_SECONDS if keep_old else None,
        }
        return _with_secret(await self._change(project, id, self._secret_columns(project, id, secret) | old), secret)

    async def delete(self, project: str, id: str) -> DeletedWebhookEndpoint:
        """Events that are still waiting are dropped."""
        if not await self._catalog.execute(sa.delete(endpoints).where(_is(project, id))):
            raise _not_found(id)
        await self._catalog.scrub()
        return DeletedWebhookEndpoint(id=id)

    async def test(self, project: str, id: str, event_type: EventType) -> WebhookTestResult:
        """Send a sample event now, and only once."""
        destination = destination_of(await self._row(project, id), self._cipher)
        sample = WebhookEvent(
            id=new_id("evt"), created_at=int(time.time()), type=event_type, data=Subject(_SAMPLE_RESPONSE)
        )
        try:
            status = await self._sender.send(destination, sample)
        except Stopped as stop:
            raise InvalidRequest(f"The event was not delivered. {stop.message}", code="webhook_unreachable") from None
        return WebhookTestResult(webhook_endpoint_id=id, event_type=event_type, status_code=status)

    def _columns(self, given: NewWebhookEndpoint | WebhookEndpointChanges) -> dict[str, Any]:
        columns = {name: value for name, value in asdict(given).items() if value is not UNSET}
        if given.event_types is not UNSET:
            columns["event_types"] = " ".join(dict.fromkeys(given.event_types))
        if given.url is not UNSET:
            try:
                columns["url"] = str(self._sender.admit(given.url))
            except Stopped as stop:
                raise InvalidRequest(
                    f"Webhooks cannot be sent to this URL. {stop.message} To reach a private address or another port, "
                    "the operator maps a name to it in SKILLYARD_EGRESS_HOSTS.",
                    code="invalid_webhook_url",
                    param="url",
                ) from None
        return columns

    def _secret_columns(self, project: str, id: str, secret: str) -> dict[str, Any]:
        return {"secret": self._cipher.encrypt(secret, "webhook", project, id), "secret_hint": signing.hint(secret)}

    async def _row(self, project: str, id: str) -> _Row:
        if not (row := await self._catalog.row(sa.select(endpoints).where(_is(project, id)))):
            raise _not_found(id)
        return row

    async def _change(self, project: str, id: str, values: dict[str, Any]) -> _Row:
        statement = sa.update(endpoints).where(_is(project, id)).values(updated_at=int(time.time()), **values)
        if not (row := await self._catalog.write(lambda db: db.execute(statement.returning(endpoints)).first())):
            raise _not_found(id)
        return row


def destination_of(endpoint: _Row, cipher: Cipher) -> Destination:
    sealed = [endpoint.secret]
    if endpoint.old_secret and time.time() < endpoint.old_secret_until:
        sealed.append(endpoint.old_secret)
    return Destination(
        endpoint.url, [cipher.decrypt(each, "webhook", endpoint.project, endpoint.id) for each in sealed]
    )


def _is(project: str, id: str) -> sa.ColumnElement[bool]:
    return (endpoints.c.project == project) & (endpoints.c.id == id)


def _not_found(id: str) -> NotFound:
    return NotFound(f"There is no webhook endpoint {id!r}.", code="webhook_endpoint_not_found")


def _endpoint(row: _Row) -> WebhookEndpoint:
    return WebhookEndpoint(
        id=row.id,
        name=row.name,
        url=row.url,
        event_types=row.event_types.split(),
        signing_secret_hint=row.secret_hint,
        created_at=row.created_at,
        updated_at=row.updated_at,
        last_attempt_at=row.last_attempt_at,
        last_error=row.last_error,
    )


def _with_secret(row: _Row, secret: str) -> WebhookEndpointWithSecret:
    return WebhookEndpointWithSecret(**asdict(_endpoint(row)), signing_secret=secret)

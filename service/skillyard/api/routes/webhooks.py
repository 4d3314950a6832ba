from typing import Literal

from litestar import Router, delete, get, post
from litestar.params import FromPath, JSONBody
from msgspec import Struct

from skillyard.api.handlers import Caller, Paging, Permission, Wired
from skillyard.paging import Page
from skillyard.webhooks.records import (
    EVENT_TYPES,
    DeletedWebhookEndpoint,
    EventType,
    NewWebhookEndpoint,
    WebhookEndpoint,
    WebhookEndpointChanges,
    WebhookEndpointWithSecret,
    WebhookTestResult,
)

_ALL = "/webhook_endpoints"
_ONE = _ALL + "/{webhook_endpoint_id:str}"


class RotateWebhookSecret(Struct, kw_only=True):
    keep_old_secret_active_for_24_hours: bool = False


class TestWebhookEndpoint(Struct, kw_only=True):
    event_type: EventType


class WebhookEventTypes(Struct, kw_only=True):
    object: Literal["list"] = "list"
    data: list[EventType]


@post(_ALL, operation_id="createWebhookEndpoint", status_code=200, needs=Permission.ADMIN)
async def create_endpoint(
    data: JSONBody[NewWebhookEndpoint], services: Wired, caller: Caller
) -> WebhookEndpointWithSecret:
    """Have a URL told when a background response ends. The signing secret is shown only in this reply."""
    return await services.webhooks.create(caller.project, data)


@get(_ALL, operation_id="listWebhookEndpoints", needs=Permission.READ)
async def list_endpoints(services: Wired, caller: Caller, paging: Paging) -> Page[WebhookEndpoint]:
    """List the project's webhook endpoints."""
    return await services.webhooks.page(caller.project, paging)


@get(_ONE, operation_id="getWebhookEndpoint", needs=Permission.READ)
async def get_endpoint(webhook_endpoint_id: FromPath[str], services: Wired, caller: Caller) -> WebhookEndpoint:
    """Describe a webhook endpoint, and how its latest delivery went."""
    return await services.webhooks.get(caller.project, webhook_endpoint_id)


@post(_ONE, operation_id="updateWebhookEndpoint", status_code=200, needs=Permission.ADMIN)
async def update_endpoint(
    webhook_endpoint_id: FromPath[str], data: JSONBody[WebhookEndpointChanges], services: Wired, caller: Caller
) -> WebhookEndpoint:
    """Change a webhook endpoint's name, URL or event types."""
    return await services.webhooks.update(caller.project, webhook_endpoint_id, data)


@delete(_ONE, operation_id="deleteWebhookEndpoint", status_code=200, needs=Permission.ADMIN)
async def delete_endpoint(
    webhook_endpoint_id: FromPath[str], services: Wired, caller: Caller
) -> DeletedWebhookEndpoint:
    """Delete a webhook endpoint, with the events that are waiting for it."""
    return await services.webhooks.delete(caller.project, webhook_endpoint_id)


@post(f"{_ONE}/rotate_secret", operation_id="rotateWebhookSecret", status_code=200, needs=Permission.ADMIN)
async def rotate_secret(
    webhook_endpoint_id: FromPath[str],
    services: Wired,
    caller: Caller,
    data: JSONBody[RotateWebhookSecret | None] = None,
) -> WebhookEndpointWithSecret:
    """Give a webhook endpoint a new signing secret."""
    keep_old = data is not None and data.keep_old_secret_active_for_24_hours
    return await services.webhooks.rotate_secret(caller.project, webhook_endpoint_id, keep_old=keep_old)


@post(f"{_ONE}/test", operation_id="testWebhookEndpoint", status_code=200, needs=Permission.ADMIN)
async def send_sample(
    webhook_endpoint_id: FromPath[str], data: JSONBody[TestWebhookEndpoint], services: Wired, caller: Caller
) -> WebhookTestResult:
    """Send a sample event to a webhook endpoint, and report its answer."""
    return await services.webhooks.test(caller.project, webhook_endpoint_id, data.event_type)


@get("/webhook_event_types", operation_id="listWebhookEventTypes", needs=Permission.READ)
async def list_event_types() -> WebhookEventTypes:
    """List the types of event that an endpoint can ask for."""
    return WebhookEventTypes(data=list(EVENT_TYPES))


router = Router(
    "/",
    tags=["Webhooks"],
    route_handlers=[
        create_endpoint,
        list_endpoints,
        get_endpoint,
        update_endpoint,
        delete_endpoint,
        rotate_secret,
        send_sample,
        list_event_types,
    ],
)

"""The project's webhook endpoints."""

from litestar import get, post
from litestar.params import FromPath

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.console.forms import checked, convert, read_fields, required
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.paging import PageRequest
from skillyard.webhooks.records import (
    EVENT_TYPES,
    NewWebhookEndpoint,
    WebhookEndpointChanges,
    WebhookEndpointWithSecret,
)
from skillyard.webhooks.service import MAX_ENDPOINTS

_ADMIN = Permission.ADMIN
_ALL = "/settings/webhooks"
_ONE = _ALL + "/{endpoint_id:str}"


@get(_ALL, needs=_ADMIN)
async def webhooks_page(request: Request, services: Wired) -> Page:
    found = await services.webhooks.page(request.auth.project, PageRequest(limit=MAX_ENDPOINTS))
    return await page(request, "settings/webhooks.html", endpoints=found.data, event_types=EVENT_TYPES)


@post(_ALL, needs=_ADMIN, stores=False, status_code=200)
async def create_webhook(request: Request, services: Wired) -> Page:
    new = convert(await _endpoint_fields(request), NewWebhookEndpoint)
    return await _show_secret(request, await services.webhooks.create(request.auth.project, new))


@get(_ONE, needs=_ADMIN)
async def webhook_page(endpoint_id: FromPath[str], request: Request, services: Wired) -> Page:
    endpoint = await services.webhooks.get(request.auth.project, endpoint_id)
    return await page(request, "settings/webhook.html", endpoint=endpoint, event_types=EVENT_TYPES)


@post(_ONE, needs=_ADMIN, stores=False)
async def update_webhook(endpoint_id: FromPath[str], request: Request, services: Wired) -> Page:
    changes = convert(await _endpoint_fields(request), WebhookEndpointChanges)
    await services.webhooks.update(request.auth.project, endpoint_id, changes)
    return redirect(request, url("settings", "webhooks"))


@post(f"{_ONE}/test", needs=_ADMIN, stores=False, status_code=200)
async def send_sample(endpoint_id: FromPath[str], request: Request, services: Wired) -> Page:
    endpoint = await services.webhooks.get(request.auth.project, endpoint_id)
    event_type = next(one for one in EVENT_TYPES if one in endpoint.event_types)
    result = await services.webhooks.test(request.auth.project, endpoint_id, event_type)
    return await page(request, "settings/tested.html", result=result)


@post(f"{_ONE}/rotate", needs=_ADMIN, stores=False, status_code=200)
async def rotate_secret(endpoint_id: FromPath[str], request: Request, services: Wired) -> Page:
    keep_old = "keep_old" in await read_fields(request)
    endpoint = await services.webhooks.rotate_secret(request.auth.project, endpoint_id, keep_old=keep_old)
    return await _show_secret(request, endpoint)


@post(f"{_ONE}/delete", needs=_ADMIN, stores=False)
async def delete_webhook(endpoint_id: FromPath[str], request: Request, services: Wired) -> Page:
    await services.webhooks.delete(request.auth.project, endpoint_id)
    return redirect(request, url("settings", "webhooks"))


async def _endpoint_fields(request: Request) -> dict[str, object]:
    fields = await read_fields(request)
    return {
        "name": required(fields, "name").strip(),
        "url": required(fields, "url").strip(),
        "event_types": checked(fields, EVENT_TYPES, "event"),
    }


async def _show_secret(request: Request, endpoint: WebhookEndpointWithSecret) -> Page:
    back = url("settings", "webhooks", endpoint.id)
    return await page(request, "settings/secret.html", kind="webhook", secret=endpoint.signing_secret, back=back)


routes = [webhooks_page, create_webhook, webhook_page, update_webhook, send_sample, rotate_secret, delete_webhook]

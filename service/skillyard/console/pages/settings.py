"""The project's usage, keys and feeds."""

from datetime import timedelta
from typing import Annotated, get_args

from litestar import get, post
from litestar.params import FromPath, FromQuery, QueryParameter

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.public import base_url
from skillyard.console.charts import axis_top, every_day
from skillyard.console.forms import checked, convert, read_fields
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.paging import PageRequest
from skillyard.projects.callers import Scope
from skillyard.projects.keys import NewKey
from skillyard.projects.usage import today

_ADMIN = Permission.ADMIN


@get("/settings", needs=Permission.READ)
async def usage_page(request: Request, services: Wired, days: Annotated[int, QueryParameter(ge=1, le=90)] = 30) -> Page:
    project, until = request.auth.project, today()
    since = until - timedelta(days=days - 1)
    return await page(
        request,
        "settings/usage.html",
        days=every_day(await services.usage.rows(project, ["day"], since, until), since, until),
        by_model=await services.usage.rows(project, ["model"], since, until),
        by_key=await services.usage.rows(project, ["key"], since, until),
        budget=await services.budgets.of(project),
        stored=await services.quotas.stored(project),
        axis_top=axis_top,
    )


@get("/settings/keys", needs=_ADMIN)
async def keys_page(request: Request, services: Wired, after: FromQuery[str | None] = None) -> Page:
    found = await services.keys.page(request.auth.project, PageRequest(after=after, limit=50))
    return await page(request, "settings/keys.html", found=found, after=after)


@post("/settings/keys", needs=_ADMIN, stores=False, status_code=200)
async def create_key(request: Request, services: Wired) -> Page:
    fields = await read_fields(request)
    wanted = {
        "name": fields.get("name", "").strip() or None,
        "scopes": checked(fields, get_args(Scope), "scope"),
        "store_default": {"yes": True, "no": False}.get(fields.get("store_default", "")),
    }
    key = await services.keys.issue(request.auth.project, convert(wanted, NewKey))
    return await page(request, "settings/secret.html", kind="key", secret=key.secret, back=url("settings", "keys"))


@post("/settings/keys/{key_id:str}/revoke", needs=_ADMIN, stores=False)
async def revoke_key(key_id: FromPath[str], request: Request, services: Wired) -> Page:
    await services.keys.revoke(request.auth.project, key_id)
    return redirect(request, url("settings", "keys"))


@get("/settings/feeds", needs=_ADMIN)
async def feeds_page(request: Request, services: Wired, after: FromQuery[str | None] = None) -> Page:
    found = await services.feeds.page(request.auth.project, PageRequest(after=after, limit=50))
    return await page(request, "settings/feeds.html", found=found, after=after)


@post("/settings/feeds", needs=_ADMIN, stores=False, status_code=200)
async def create_feed(request: Request, services: Wired) -> Page:
    label = (await read_fields(request)).get("label", "").strip() or None
    feed = await services.feeds.create(request.auth.project, label, base_url(request, services.public_url))
    back = url("settings", "feeds")
    return await page(request, "settings/secret.html", kind="feed", secret=feed.url, warnings=feed.warnings, back=back)


@post("/settings/feeds/{feed_id:str}/revoke", needs=_ADMIN, stores=False)
async def revoke_feed(feed_id: FromPath[str], request: Request, services: Wired) -> Page:
    await services.feeds.revoke(request.auth.project, feed_id)
    return redirect(request, url("settings", "feeds"))


routes = [usage_page, keys_page, create_key, revoke_key, feeds_page, create_feed, revoke_feed]

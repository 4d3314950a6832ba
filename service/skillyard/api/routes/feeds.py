from typing import Annotated

from litestar import Router, delete, get, post
from litestar.params import FromPath, JSONBody
from msgspec import Meta, Struct

from skillyard.api.handlers import Caller, Paging, Permission, Request, Wired
from skillyard.api.public import base_url
from skillyard.feeds.service import CreatedFeed, Feed, RevokedFeed
from skillyard.paging import Page


class CreateFeed(Struct, kw_only=True, forbid_unknown_fields=True):
    """An unknown field is refused, since a misspelled `label` would open all of the project's skills."""

    label: Annotated[
        str | None, Meta(description="Serve only the versions that have this label. Left out, every default version.")
    ] = None


@post("/", operation_id="createFeed", status_code=200, needs=Permission.ADMIN)
async def create_feed(request: Request, services: Wired, data: JSONBody[CreateFeed | None] = None) -> CreatedFeed:
    """Make a URL from which coding agents install the project's skills.

    `<url>/.well-known/agent-skills/index.json` is an Agent Skills discovery index, and needs no key.
    """
    label = data.label if data else None
    return await services.feeds.create(request.auth.project, label, base_url(request, services.public_url))


@get("/", operation_id="listFeeds", needs=Permission.READ_SKILLS)
async def list_feeds(services: Wired, caller: Caller, paging: Paging) -> Page[Feed]:
    """List the project's feeds, without their URLs."""
    return await services.feeds.page(caller.project, paging)


@get("/{feed_id:str}", operation_id="getFeed", needs=Permission.READ_SKILLS)
async def get_feed(feed_id: FromPath[str], services: Wired, caller: Caller) -> Feed:
    """Describe a feed, without its URL."""
    return await services.feeds.get(caller.project, feed_id)


@delete("/{feed_id:str}", operation_id="revokeFeed", status_code=200, needs=Permission.ADMIN)
async def revoke_feed(feed_id: FromPath[str], services: Wired, caller: Caller) -> RevokedFeed:
    """Revoke a feed. Its URL stops working at once."""
    return await services.feeds.revoke(caller.project, feed_id)


router = Router("/feeds", tags=["Feeds"], route_handlers=[create_feed, list_feeds, get_feed, revoke_feed])

from collections.abc import AsyncIterator

from skillyard.client.aio.transport import AsyncResource
from skillyard.client.types.base import Deleted
from skillyard.client.types.feeds import CreatedFeed, Feed
from skillyard.client.wire import given, route


class AsyncFeeds(AsyncResource):
    async def create(self, *, label: str | None = None) -> CreatedFeed:
        """A URL that serves the versions with `label`, or else the default ones, with no key. It is shown only now."""
        feed = await self._http.post(CreatedFeed, "/feeds", given(label=label))
        for notice in feed.warnings:
            self._http.warn(notice)
        return feed

    def list(self) -> AsyncIterator[Feed]:
        return self._http.pages(Feed, "/feeds", order="asc")

    async def get(self, feed_id: str) -> Feed:
        return await self._http.get(Feed, route("feeds", feed_id))

    async def revoke(self, feed_id: str) -> Deleted:
        return await self._http.delete(Deleted, route("feeds", feed_id))

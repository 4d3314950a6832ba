# Generated from ../aio/feeds.py by `./run client`. Do not edit.
from collections.abc import Iterator

from skillyard.client.sync.transport import Resource
from skillyard.client.types.base import Deleted
from skillyard.client.types.feeds import CreatedFeed, Feed
from skillyard.client.wire import given, route


class Feeds(Resource):
    def create(self, *, label: str | None = None) -> CreatedFeed:
        """A URL that serves the versions with `label`, or else the default ones, with no key. It is shown only now."""
        feed = self._http.post(CreatedFeed, "/feeds", given(label=label))
        for notice in feed.warnings:
            self._http.warn(notice)
        return feed

    def list(self) -> Iterator[Feed]:
        return self._http.pages(Feed, "/feeds", order="asc")

    def get(self, feed_id: str) -> Feed:
        return self._http.get(Feed, route("feeds", feed_id))

    def revoke(self, feed_id: str) -> Deleted:
        return self._http.delete(Deleted, route("feeds", feed_id))

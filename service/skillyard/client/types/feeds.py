from skillyard.client.types.base import Record


class Feed(Record, kw_only=True):
    id: str
    label: str | None
    created_at: int


class CreatedFeed(Feed, kw_only=True):
    url: str

from skillyard.client.types.base import Notice, Record


class Feed(Record, kw_only=True):
    id: str
    label: str | None
    created_at: int


class CreatedFeed(Feed, kw_only=True):
    url: str
    warnings: list[Notice] = []

    def __repr__(self) -> str:
        """Without the URL, which is a password."""
        return f"CreatedFeed(id={self.id!r}, label={self.label!r})"

from skillyard.client.types.base import Record


class Secret(Record, kw_only=True):
    """`id` is its name. Its value is never sent back."""

    id: str
    domains: list[str]
    created_at: int
    updated_at: int

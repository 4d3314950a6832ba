from skillyard.client.types.base import Record


class UsageRow(Record, kw_only=True):
    """`day`, `key` and `model` are None unless the report is grouped by them."""

    day: str | None = None
    key: str | None = None
    key_name: str | None = None
    model: str | None = None
    responses: int
    input_tokens: int
    output_tokens: int
    commands: int


class DailyBudget(Record, kw_only=True):
    limit: int
    used: int
    renews_at: int


class StoredBytes(Record, kw_only=True):
    """`limit` is None if the server sets none."""

    used: int
    limit: int | None


class UsageReport(Record, kw_only=True):
    data: list[UsageRow]
    budget: DailyBudget | None
    storage: StoredBytes

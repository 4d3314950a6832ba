from skillyard.client.types.base import Record

EVENT_TYPES = ("response.completed", "response.failed", "response.cancelled", "response.incomplete")


class WebhookEndpoint(Record, kw_only=True):
    """`last_error` says why the latest delivery failed, and is None if it was accepted."""

    id: str
    name: str
    url: str
    event_types: list[str]
    signing_secret_hint: str
    created_at: int
    updated_at: int
    last_attempt_at: int | None
    last_error: str | None


class WebhookEndpointWithSecret(WebhookEndpoint, kw_only=True):
    signing_secret: str

    def __repr__(self) -> str:
        """Without the secret, since a repr ends up in logs and tracebacks."""
        return f"WebhookEndpointWithSecret(id={self.id!r}, name={self.name!r}, url={self.url!r})"


class WebhookTest(Record, kw_only=True):
    event_type: str
    status_code: int

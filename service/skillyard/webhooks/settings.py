from typing import Annotated

from msgspec import Meta, Struct


class WebhookSettings(Struct, frozen=True, kw_only=True):
    """Webhooks"""

    webhook_timeout_seconds: Annotated[
        float, Meta(gt=0, le=300, description="How long an endpoint has to answer a delivery.")
    ] = 10
    webhook_retry_seconds: Annotated[
        float,
        Meta(gt=0, description="The wait after a delivery's first failure. It doubles each time, up to an hour."),
    ] = 5

from collections.abc import AsyncIterator, Sequence

from skillyard.client.aio.transport import AsyncResource
from skillyard.client.types.base import Deleted
from skillyard.client.types.webhooks import EVENT_TYPES, WebhookEndpoint, WebhookEndpointWithSecret, WebhookTest
from skillyard.client.wire import given, listed, route

_ENDPOINTS = "webhook_endpoints"


class AsyncWebhooks(AsyncResource):
    """Endpoints that are told when a background response ends. `client.openai.webhooks.unwrap` verifies a delivery."""

    async def create(
        self, url: str, *, name: str = "Webhook", event_types: Sequence[str] = EVENT_TYPES
    ) -> WebhookEndpointWithSecret:
        """The signing secret is shown only now."""
        request = {"url": url, "name": name, "event_types": listed(event_types)}
        return await self._http.post(WebhookEndpointWithSecret, route(_ENDPOINTS), request)

    def list(self) -> AsyncIterator[WebhookEndpoint]:
        return self._http.pages(WebhookEndpoint, route(_ENDPOINTS), order="asc")

    async def get(self, endpoint_id: str) -> WebhookEndpoint:
        return await self._http.get(WebhookEndpoint, route(_ENDPOINTS, endpoint_id))

    async def update(
        self,
        endpoint_id: str,
        *,
        url: str | None = None,
        name: str | None = None,
        event_types: Sequence[str] | None = None,
    ) -> WebhookEndpoint:
        request = given(url=url, name=name, event_types=event_types and listed(event_types))
        return await self._http.post(WebhookEndpoint, route(_ENDPOINTS, endpoint_id), request)

    async def rotate_secret(self, endpoint_id: str, *, keep_old: bool = False) -> WebhookEndpointWithSecret:
        """With `keep_old`, deliveries are also signed with the old secret for 24 hours."""
        path = route(_ENDPOINTS, endpoint_id, "rotate_secret")
        return await self._http.post(WebhookEndpointWithSecret, path, {"keep_old_secret_active_for_24_hours": keep_old})

    async def test(self, endpoint_id: str, event_type: str = "response.completed") -> WebhookTest:
        """Send a sample event now, and report the endpoint's status."""
        return await self._http.post(WebhookTest, route(_ENDPOINTS, endpoint_id, "test"), {"event_type": event_type})

    async def delete(self, endpoint_id: str) -> Deleted:
        return await self._http.delete(Deleted, route(_ENDPOINTS, endpoint_id))

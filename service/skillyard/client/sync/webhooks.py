# Generated from ../aio/webhooks.py by `./run client`. Do not edit.
from collections.abc import Iterator, Sequence

from skillyard.client.sync.transport import Resource
from skillyard.client.types.base import Deleted
from skillyard.client.types.webhooks import EVENT_TYPES, WebhookEndpoint, WebhookEndpointWithSecret, WebhookTest
from skillyard.client.wire import given, listed, route

_ENDPOINTS = "webhook_endpoints"


class Webhooks(Resource):
    """Endpoints that are told when a background response ends. `client.openai.webhooks.unwrap` verifies a delivery."""

    def create(
        self, url: str, *, name: str = "Webhook", event_types: Sequence[str] = EVENT_TYPES
    ) -> WebhookEndpointWithSecret:
        """The signing secret is shown only now."""
        request = {"url": url, "name": name, "event_types": listed(event_types)}
        return self._http.post(WebhookEndpointWithSecret, route(_ENDPOINTS), request)

    def list(self) -> Iterator[WebhookEndpoint]:
        return self._http.pages(WebhookEndpoint, route(_ENDPOINTS), order="asc")

    def get(self, endpoint_id: str) -> WebhookEndpoint:
        return self._http.get(WebhookEndpoint, route(_ENDPOINTS, endpoint_id))

    def update(
        self,
        endpoint_id: str,
        *,
        url: str | None = None,
        name: str | None = None,
        event_types: Sequence[str] | None = None,
    ) -> WebhookEndpoint:
        request = given(url=url, name=name, event_types=event_types and listed(event_types))
        return self._http.post(WebhookEndpoint, route(_ENDPOINTS, endpoint_id), request)

    def rotate_secret(self, endpoint_id: str, *, keep_old: bool = False) -> WebhookEndpointWithSecret:
        """With `keep_old`, deliveries are also signed with the old secret for 24 hours."""
        path = route(_ENDPOINTS, endpoint_id, "rotate_secret")
        return self._http.post(WebhookEndpointWithSecret, path, {"keep_old_secret_active_for_24_hours": keep_old})

    def test(self, endpoint_id: str, event_type: str = "response.completed") -> WebhookTest:
        """Send a sample event now, and report the endpoint's status."""
        return self._http.post(WebhookTest, route(_ENDPOINTS, endpoint_id, "test"), {"event_type": event_type})

    def delete(self, endpoint_id: str) -> Deleted:
        return self._http.delete(Deleted, route(_ENDPOINTS, endpoint_id))

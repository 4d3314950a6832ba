"""Endpoints and events, in the shapes of OpenAI's API."""

from typing import Annotated, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType

EventType = Literal["response.completed", "response.failed", "response.cancelled", "response.incomplete"]
EVENT_TYPES: tuple[EventType, ...] = get_args(EventType)

_Name = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
_Url = Annotated[
    str, Meta(description="An HTTPS URL that the egress rules allow. HTTP needs a name in `SKILLYARD_EGRESS_HOSTS`.")
]
_EventTypes = Annotated[list[EventType], Meta(min_length=1, max_length=100)]


class NewWebhookEndpoint(Struct, frozen=True, kw_only=True):
    name: _Name
    url: _Url
    event_types: _EventTypes


class WebhookEndpointChanges(Struct, frozen=True, kw_only=True):
    name: _Name | UnsetType = UNSET
    url: _Url | UnsetType = UNSET
    event_types: _EventTypes | UnsetType = UNSET


class WebhookEndpoint(Struct, frozen=True, kw_only=True):
    """`last_attempt_at` and `last_error` describe the latest delivery. `last_error` is null if it was accepted."""

    id: str
    object: Literal["webhook_endpoint"] = "webhook_endpoint"
    name: str
    url: str
    event_types: list[str]
    signing_secret_hint: str
    created_at: int
    updated_at: int
    last_attempt_at: int | None
    last_error: str | None


class WebhookEndpointWithSecret(WebhookEndpoint, frozen=True, kw_only=True):
    signing_secret: str


class DeletedWebhookEndpoint(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["webhook_endpoint.deleted"] = "webhook_endpoint.deleted"
    deleted: bool = True


class WebhookTestResult(Struct, frozen=True, kw_only=True):
    """`success` says only that the endpoint answered. `status_code` is its answer."""

    object: Literal["webhook_endpoint.test"] = "webhook_endpoint.test"
    webhook_endpoint_id: str
    event_type: str
    status_code: int
    success: bool = True


class Subject(Struct, frozen=True):
    id: str


class WebhookEvent(Struct, frozen=True, kw_only=True):
    """A delivery's body."""

    id: str
    object: Literal["event"] = "event"
    created_at: int
    type: str
    data: Subject

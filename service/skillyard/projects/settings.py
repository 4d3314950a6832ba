from typing import Annotated

from msgspec import Meta, Struct


class ProjectSettings(Struct, frozen=True, kw_only=True):
    """Keys and quotas"""

    api_key: Annotated[
        str | None,
        Meta(description="An admin key for the default project. Unset, one is made and saved in the data folder."),
    ] = None
    project_requests_per_minute: Annotated[
        int, Meta(ge=0, description="Requests that one project may make to one replica. 0 is no limit.")
    ] = 0
    project_max_bytes: Annotated[
        int, Meta(ge=0, description="Stored bytes at which a project can no longer add anything. 0 is no limit.")
    ] = 0
    project_max_tokens_per_day: Annotated[
        int, Meta(ge=0, description="Input and output tokens that one project may use in a UTC day. 0 is no limit.")
    ] = 0

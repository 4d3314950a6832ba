import re
from typing import Annotated, Literal

from msgspec import Meta, Struct


class ServerSettings(Struct, frozen=True, kw_only=True):
    """Server"""

    host: Annotated[str, Meta(description="The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535, description="The port to listen on. 0 picks a free one.")] = 8420
    public_url: Annotated[
        str | None,
        Meta(description="What links and feeds start with. Unset, the address that their request was sent to."),
    ] = None
    replicas: Annotated[
        int,
        Meta(ge=1, description="How many servers share this installation. Above 1, unshareable settings are refused."),
    ] = 1
    max_request_bytes: Annotated[
        int, Meta(gt=0, description="The largest JSON request body. Uploads have limits of their own.")
    ] = 100 << 20
    drain_seconds: Annotated[
        float, Meta(ge=0, description="How long work that is under way may go on after SIGTERM.")
    ] = 25
    log_format: Annotated[
        Literal["auto", "json", "text"], Meta(description="`auto` is text on a terminal and JSON elsewhere.")
    ] = "auto"
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Meta(description="`info` logs one line for each request.")
    ] = "info"
    tracing: Annotated[
        bool, Meta(description="Send OpenTelemetry traces where the `OTEL_*` variables say. Needs the `tracing` extra.")
    ] = False

    def __post_init__(self) -> None:
        if self.public_url and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", self.public_url):
            raise ValueError("public_url must look like https://skillyard.example.com, with no login or query")

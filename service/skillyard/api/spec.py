"""The OpenAPI spec: what Litestar reads off the handlers, and what it cannot know."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Litestar, Router
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Components, SecurityScheme
from litestar.routes import HTTPRoute

from skillyard.api.failures import ErrorBody

Json = dict[str, Any]

FILE: Json = {"type": "string", "format": "binary"}


def form(required: Mapping[str, Json], optional: Mapping[str, Json] = {}) -> Json:
    """For a handler that reads its own body: `@post(..., body=form({"file": FILE}) | json_body(Reference))`."""
    schema = {"type": "object", "properties": {**required, **optional}, "required": list(required)}
    return {"multipart/form-data": {"schema": schema}}


def json_body(struct: type) -> Json:
    return {"application/json": {"schema": struct}}


def raw_body(media_type: str) -> Json:
    return {media_type: {"schema": FILE}}


def _config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="Skillyard",
        version=version("skillyard"),
        description="OpenAI's Skills, Containers, Files, Responses and Conversations API, and what Skillyard adds.",
        components=Components(security_schemes={"key": SecurityScheme(type="http", scheme="bearer")}),
        security=[{"key": []}],
        use_handler_docstrings=True,
    )


def describe(router: Router, dependencies: Mapping[str, Provide]) -> Json:
    """A handler may declare `body=` and `replies=` (further media types of a success), built with the above."""
    app = Litestar([router], dependencies=dependencies, openapi_config=_config(), logging_config=None)
    spec: Json = app.openapi_schema.to_schema()
    schemas = spec["components"].setdefault("schemas", {})

    def content(declared: Json) -> Json:
        return {kind: {"schema": reference(media["schema"])} for kind, media in declared.items()}

    def reference(schema: Any) -> Json:
        if isinstance(schema, dict):
            return schema
        (found,), components = msgspec.json.schema_components([schema], ref_template="#/components/schemas/{name}")
        schemas.update(components | schemas)
        return found

    options = {
        handler.operation_id: handler.opt
        for route in app.routes
        if isinstance(route, HTTPRoute)
        for handler in route.route_handlers
    }
    failure = {"description": "Any failure", "content": content(json_body(ErrorBody))}
    for path in spec["paths"].values():
        for operation in path.values():
            declared = options[operation["operationId"]]
            replies = {status: reply for status, reply in operation["responses"].items() if status < "400"}
            operation["responses"] = replies | {"default": failure}
            operation["x-scopes"] = list(declared["needs"].value)
            if "body" in declared:
                operation["requestBody"] = {"required": True, "content": content(declared["body"])}
            if "replies" in declared:
                replies["200"].setdefault("content", {}).update(content(declared["replies"]))
    return spec

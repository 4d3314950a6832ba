"""/openapi.json, and /docs: the same spec as one page that needs no script and no other host."""

import asyncio
from collections.abc import Callable
from functools import cache
from pathlib import Path

import msgspec
from litestar import Response, Router, get

from skillyard.api.spec import Json

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def reference_routes(describe: Callable[[], Json]) -> Router:
    @cache
    def spec() -> bytes:
        return msgspec.json.format(msgspec.json.encode(describe()), indent=2) + b"\n"

    @cache
    def page() -> str:
        return _render(msgspec.json.decode(spec()))

    @get("/openapi.json")
    async def openapi_json() -> Response[bytes]:
        return Response(await asyncio.to_thread(spec), media_type="application/json")

    @get("/docs")
    async def docs() -> Response[str]:
        return Response(
            await asyncio.to_thread(page), media_type="text/html", headers={"content-security-policy": _POLICY}
        )

    return Router("/", route_handlers=[openapi_json, docs])


def _render(spec: Json) -> str:
    import jinja2

    groups: dict[str, list[object]] = {}
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).append((method.upper(), path, operation))
    source = Path(__file__).with_name("reference.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    return template.render(spec=spec, groups=groups)

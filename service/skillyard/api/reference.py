"""/openapi.json, and /docs: the same spec as one page that needs no script and no other host."""

import asyncio
from functools import cache
from pathlib import Path

import jinja2
import msgspec
from litestar import Litestar, Response, Router, get

from skillyard.api.handlers import Request
from skillyard.api.spec import describe

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


@cache
def _spec(app: Litestar) -> bytes:
    return msgspec.json.format(msgspec.json.encode(describe(app)), indent=2) + b"\n"


@cache
def _page(app: Litestar) -> str:
    source = Path(__file__).with_name("reference.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    spec = msgspec.json.decode(_spec(app))
    groups: dict[str, list[object]] = {}
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation.get("tags", ["Other"])[0], []).append((method.upper(), path, operation))
    return template.render(spec=spec, groups=groups)


@get("/openapi.json")
async def openapi_json(request: Request) -> Response[bytes]:
    return Response(await asyncio.to_thread(_spec, request.app), media_type="application/json")


@get("/docs")
async def docs(request: Request) -> Response[str]:
    page = await asyncio.to_thread(_page, request.app)
    return Response(page, media_type="text/html", headers={"content-security-policy": _POLICY})


reference_routes = Router("/", route_handlers=[openapi_json, docs], include_in_schema=False)

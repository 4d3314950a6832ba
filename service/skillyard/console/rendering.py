"""Renders templates as responses. Escaping is on everywhere, and the content policy is the second line of defence."""

import asyncio
import json
import re
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from litestar import Response
from markupsafe import Markup, escape

from skillyard.api.failures import explain
from skillyard.api.handlers import Permission, Request
from skillyard.console.markdown import render_markdown
from skillyard.console.messages import plain_message
from skillyard.errors import SkillyardError
from skillyard.sizes import format_size

Page = Response[bytes]

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
# Controls and direction overrides would let text pass for other text.
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


async def page(request: Request, template: str, **context: Any) -> Page:
    return await asyncio.to_thread(_render, request, template, context)


def redirect(request: Request, location: str) -> Page:
    """The console's script follows a redirect itself: `fetch` would load the page once for nothing."""
    headers = {"location": location} | _token_header(request)
    return Response(b"", status_code=204 if is_fetch(request) else 303, headers=headers)


def url(*steps: object, **query: object) -> str:
    path = "/".join(["/console", *(quote(str(step), safe=":") for step in steps)])
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def failure(request: Request, exception: Exception) -> Page:
    error = explain(exception)
    request.state["error_code"] = error.code
    if error.status != 401:
        return refusal(request, error)
    if is_fetch(request):
        return _render(request, "signed_out.html", {}, error.status)
    here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    return redirect(request, url("sign-in", next=here if request.method == "GET" else None))


def refusal(request: Request, error: SkillyardError) -> Page:
    return _render(request, "failure.html", {"status": error.status, "message": plain_message(error)}, error.status)


def is_fetch(request: Request) -> bool:
    return "x-csrf-token" in request.headers


def _token_header(request: Request) -> dict[str, str]:
    """Lets a page that was loaded under an earlier sign-in go on."""
    return {"x-csrf-token": request.state["csrf"]} if is_fetch(request) and "csrf" in request.state else {}


def _render(request: Request, template: str, context: dict[str, Any], status: int = 200) -> Page:
    caller = request.scope.get("auth")
    text = (
        _templates()
        .get_template(template)
        .render(
            context,
            visitor=caller,
            may={each.name.lower(): bool(caller and caller.may(each)) for each in Permission},
            csrf=request.state.get("csrf", ""),
            section=request.scope["path"].removeprefix("/console/").partition("/")[0],
            frame="fragment.html" if is_fetch(request) else "layout.html",
        )
    )
    headers = _HEADERS | _token_header(request)
    return Response(text.encode(errors="replace"), status_code=status, media_type="text/html", headers=headers)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("skillyard.console"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["url"] = url
    templates.tests["figure"] = lambda text: re.fullmatch(r"-?[0-9][0-9.,]*", text) is not None
    templates.filters.update(number="{:,}".format, count=_count, size=format_size, moment=_moment)
    templates.filters.update(markdown=render_markdown, json=_json, code_names=_code_names)
    return templates


def _visible(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], value)
    return Markup(text) if isinstance(value, Markup) else text


def _moment(when: float | str) -> Markup:
    """In UTC; the console's script puts it in the reader's time zone."""
    moment = datetime.fromisoformat(when) if isinstance(when, str) else datetime.fromtimestamp(when, UTC)
    return Markup('<time datetime="{}">{}</time>').format(moment.isoformat(), f"{moment:%Y-%m-%d %H:%M} UTC")


def _code_names(message: str) -> Markup:
    """The API's messages put backticks around the name of an option."""
    return Markup(re.sub(r"`(\w+)`", r"<code>\1</code>", str(escape(message))))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _json(value: object, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)

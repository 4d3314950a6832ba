import re

from litestar import get, post
from litestar.params import FromQuery

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.console import auth
from skillyard.console.forms import read_fields
from skillyard.console.rendering import Page, is_fetch, page, redirect, refusal, url
from skillyard.errors import Unauthenticated

_is_own_page = re.compile(r"/console/[a-z][!-~]*").fullmatch


@get("/sign-in")
async def sign_in_page(request: Request, next: FromQuery[str] = "") -> Page:
    return await page(request, "sign_in.html", next=next, problem=None)


@post("/sign-in", status_code=200)
async def sign_in(request: Request, services: Wired) -> Page:
    auth.require_own_origin(request)
    fields = await read_fields(request)
    wanted = fields.get("next", "")
    try:
        cookie = await auth.sign_in(services, request, fields.get("key", "").strip())
    except Unauthenticated as error:
        if is_fetch(request):
            return refusal(request, error)
        reply = await page(request, "sign_in.html", next=wanted, problem=error.message)
        reply.status_code = error.status
        return reply
    reply = redirect(request, wanted if _is_own_page(wanted) else url("skills"))
    reply.set_cookie(cookie)
    return reply


@post("/sign-out", needs=Permission.READ_SKILLS, stores=False)
async def sign_out(request: Request) -> Page:
    reply = redirect(request, url("sign-in"))
    reply.set_cookie(auth.sign_out(request))
    return reply

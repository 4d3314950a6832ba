"""Who is at the console: the sign-in cookie, and the checks made before a page's handler runs."""

import secrets
import time

import msgspec
from litestar.datastructures import Cookie
from msgspec import Struct

from skillyard.api.admission import admit
from skillyard.api.handlers import Request
from skillyard.api.services import Services
from skillyard.api.uploads import is_form
from skillyard.console.forms import read_fields
from skillyard.console.rendering import is_fetch
from skillyard.errors import Damaged, Forbidden, Unauthenticated
from skillyard.projects.cipher import Cipher

COOKIE = "skillyard_console"
LIFETIME_SECONDS = 12 * 3600
_CIPHER_CONTEXT = "console cookie 1"
_SEND_AGAIN = "You have signed in again since this page was loaded. Send the form once more."
_RELOAD = "This form is out of date, or was sent without scripts. Reload the page."


class _SignIn(Struct, frozen=True):
    """The cookie's content. It holds the API key, so any replica can check it, and revoking the key ends it."""

    key: str
    csrf: str
    expires_at: int


async def sign_in(services: Services, request: Request, key: str) -> Cookie:
    await services.admission.authenticate(key)
    request.state["csrf"] = token = secrets.token_urlsafe(24)
    content = msgspec.json.encode(_SignIn(key, token, int(time.time()) + LIFETIME_SECONDS))
    return _cookie(request, services.cipher.encrypt(content.decode(), _CIPHER_CONTEXT), LIFETIME_SECONDS)


def sign_out(request: Request) -> Cookie:
    return _cookie(request, "", 0)


async def require_sign_in(services: Services, request: Request) -> None:
    """A handler declares `needs=`, as in the API. A POST that only reads or deletes adds `stores=False`."""
    signed_in = _read_cookie(services.cipher, request)
    request.scope["auth"] = await services.admission.authenticate(signed_in.key)
    request.state["csrf"] = signed_in.csrf
    is_post = request.method == "POST"
    await admit(services.admission, request.scope, stores=is_post and request.route_handler.opt.get("stores", True))
    if is_post:
        require_own_origin(request)
        await _require_token(request, signed_in.csrf)


def _read_cookie(cipher: Cipher, request: Request) -> _SignIn:
    try:
        signed_in = msgspec.json.decode(cipher.decrypt(request.cookies.get(COOKIE, ""), _CIPHER_CONTEXT), type=_SignIn)
    except Damaged:
        signed_in = None
    if signed_in is None or signed_in.expires_at < time.time():
        raise Unauthenticated("Sign in to the console.", code="not_signed_in")
    return signed_in


def require_own_origin(request: Request) -> None:
    """SameSite does not keep out another port or subdomain of this site; this does."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    hosts = (request.headers.get("host"), request.headers.get("x-forwarded-host"))
    own = site == "same-origin" if site else origin is None or origin.partition("://")[2] in hosts
    if not own:
        raise Forbidden("This form was sent from another site.", code="cross_site_request")


async def _require_token(request: Request, expected: str) -> None:
    # An upload must send the token as a header, so that it is checked before a large body is read.
    token = request.headers.get("x-csrf-token")
    if token is None and not is_form(request):
        token = (await read_fields(request)).get("csrf")
    if not secrets.compare_digest((token or "").encode(), expected.encode()):
        raise Forbidden(_SEND_AGAIN if is_fetch(request) else _RELOAD, code="csrf_failed")


def _cookie(request: Request, value: str, seconds: int) -> Cookie:
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https://")
    return Cookie(COOKIE, path="/console", value=value, max_age=seconds, httponly=True, samesite="lax", secure=secure)

"""Where a client finds its server and its key."""

import os
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx

from skillyard.errors import InvalidRequest, Unauthenticated

DEFAULT_URL = "http://127.0.0.1:8420"


def find_server(base_url: str | None, api_key: str | None) -> tuple[str, str]:
    """The server's address, without /v1, and the key."""
    url = base_url or os.environ.get("SKILLYARD_URL")
    key = (os.environ.get("SKILLYARD_API_KEY", "") if api_key is None else api_key).strip()
    saved = Path(os.environ.get("SKILLYARD_DATA_DIR") or "skillyard-data") / "api-key"
    # The local server's key goes to the local server only.
    if not key and api_key is None and not url and saved.exists():
        key = saved.read_text().strip()
    name = "SKILLYARD_API_KEY" if api_key is None else "`api_key`"
    if not key:
        raise Unauthenticated(f"Set {name} to a key for this server.", code="missing_api_key")
    if not (key.isascii() and key.isprintable()):
        raise Unauthenticated(f"{name} holds characters that no key has.", code="invalid_api_key")
    try:
        httpx.URL(url := url or DEFAULT_URL)
    except httpx.InvalidURL as error:
        message = f"{url!r} is not a URL ({error}). Write it like {DEFAULT_URL}."
        raise InvalidRequest(message, code="invalid_base_url") from None
    return url.rstrip("/").removesuffix("/v1"), key


def find_proxy(url: str) -> str | None:
    """The proxy that HTTPS_PROXY, NO_PROXY and the like choose for this address."""
    server, proxies = httpx.URL(url), getproxies()
    proxy = proxies.get(server.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(server.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"

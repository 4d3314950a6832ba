"""Requests to one upstream, through its protocol's official SDK."""

import asyncio
import contextlib
import importlib
import logging
from collections.abc import AsyncGenerator, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from msgspec.structs import replace

from skillyard.errors import UpstreamFailed
from skillyard.models.profiles import PROFILES, Api
from skillyard.models.protocols.wire import Json, Reader, UpstreamError
from skillyard.models.settings import Upstream
from skillyard.startup import gc_paused

_PATHS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/messages"}
_SDK_HEADERS = (
    "host",
    "content-length",
    "content-type",
    "accept",
    "accept-encoding",
    "user-agent",
    "anthropic-version",
)
_CONNECT_SECONDS = 10

UNEXPECTED_JSON = (LookupError, TypeError, AttributeError, ValueError)
"""What reading a reply raises if it does not have the shape that its protocol promises."""


class Connection:
    """Bodies are plain JSON, since the SDKs' typed methods walk the whole history by reflection on every call."""

    def __init__(self, name: str, upstream: Upstream, timeout: float) -> None:
        self.name = name
        self.upstream = upstream
        self.profile = replace(PROFILES[upstream.profile_name], **upstream.explicit())
        self.secrets = [upstream.api_key or "", *upstream.headers.values()]
        self._is_anthropic = self.profile.api == "anthropic"
        # A query, such as Azure's api-version, must follow each request's path.
        address, _, query = upstream.base_url.partition("?")
        self._query = dict(parse_qsl(query, keep_blank_values=True))
        self.base_url = address.rstrip("/")
        # Anthropic's SDK takes its address without /v1, and OpenAI's with. Operators copy either.
        if self._is_anthropic and not self.base_url.endswith("/v1"):
            self.base_url += "/v1"
        self._timeout = timeout
        self._opening = asyncio.Lock()
        self._sdk: Any = None
        self._client: Any = None

    async def exchange(self, api: Api, body: Json, reader: Reader) -> AsyncGenerator[None]:
        """Send a request, and give its reply to the reader. Yields after each event of a stream."""
        client = await self._open()
        post = partial(client.post, self.base_url + _PATHS[api], cast_to=object, content=msgspec.json.encode(body))
        with self._translate_sdk_errors():
            if not body.get("stream"):
                reader.read_body(await post())
                return
            async with await post(stream=True, stream_cls=self._sdk.AsyncStream[object]) as events:
                async for event in events:
                    reader.read_event(event)
                    yield

    async def query(self, url: str, body: Json | None = None, **params: object) -> Json:
        """A quick question that runs no model: a GET, or with `body` a POST."""
        client = await self._open()
        options = {"params": params, "timeout": 5}
        with self._translate_sdk_errors():
            reply: Json = await (
                client.post(url, cast_to=object, body=body, options=options)
                if body
                else client.get(url, cast_to=object, options=options)
            )
        return reply

    async def models(self) -> dict[str, Json]:
        """The upstream's listing, by name."""
        params: Json = {"limit": 1000} if self._is_anthropic else {}
        return {str(entry["id"]): entry for entry in (await self.query(f"{self.base_url}/models", **params))["data"]}

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _open(self) -> Any:
        async with self._opening:
            # Importing an SDK takes seconds.
            self._client = self._client or await asyncio.to_thread(self._make_client)
        return self._client

    def _make_client(self) -> Any:
        name = "anthropic" if self._is_anthropic else "openai"
        with gc_paused():
            sdk = self._sdk = importlib.import_module(name)
        # ANTHROPIC_LOG=debug would write prompts to the server's log.
        logging.getLogger(name).setLevel(logging.WARNING)
        shared = {
            "base_url": self.base_url,
            "api_key": "replaced-in-each-request",
            "default_query": self._query,
            "max_retries": 0,
            "timeout": sdk.Timeout(self._timeout, connect=min(self._timeout, _CONNECT_SECONDS)),
            "http_client": sdk.DefaultAsyncHttpxClient(
                follow_redirects=False, event_hooks={"request": [self._authorize]}
            ),
        }
        return sdk.AsyncAnthropic(**shared, open_telemetry=False) if name == "anthropic" else sdk.AsyncOpenAI(**shared)

    async def _authorize(self, request: Any) -> None:
        """The SDKs add keys and headers from their own environment variables, which are meant for another host."""
        headers = {name: value for name, value in request.headers.multi_items() if name in _SDK_HEADERS}
        if key := self.upstream.api_key:
            header = self.profile.key_header or "authorization"
            headers[header] = f"Bearer {key}" if header == "authorization" else key
            if self._is_anthropic and not self.profile.key_header:
                headers["x-api-key"] = key
        headers.update((name.lower(), value) for name, value in self.upstream.headers.items())
        request.headers = type(request.headers)(headers)

    @contextlib.contextmanager
    def _translate_sdk_errors(self) -> Iterator[None]:
        try:
            yield
        except self._sdk.APITimeoutError as error:
            raise UpstreamFailed(
                f"The upstream {self.name!r} did not answer in time. The limit is `model_timeout_seconds`.",
                code="upstream_timeout",
                retry=False,
            ) from error
        except self._sdk.APIConnectionError as error:
            raise UpstreamFailed(
                f"The connection to the upstream {self.name!r} failed. Check that it runs at its base URL.",
                code="upstream_unreachable",
            ) from error
        except self._sdk.APIStatusError as error:
            status = None if error.status_code == 200 else error.status_code
            raise UpstreamError(error.body, status, _retry_after(error.response.headers)) from None
        except self._sdk.APIError as error:
            raise UpstreamError(error.body) from None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * seconds)
    return None

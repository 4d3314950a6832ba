"""The operator's SearXNG server."""

import asyncio
import re
from dataclasses import dataclass

import httpx
import msgspec
from msgspec import Struct

from skillyard.runs.tools.search.summaries import summaries
from skillyard.sessions.events import SearchHit
from skillyard.sessions.items import TextResult
from skillyard.sizes import format_size
from skillyard.workspaces.network.rules import EgressRules

_MAX_REPLY_BYTES = 4 << 20
# SearXNG takes such words as orders: pick this engine, even a disabled one; redirect; change the language or timeout.
_ORDER = re.compile(r"(?<!\S)[!?:<]\S*")


class SearchFailed(Exception):
    """The message is shown to the model."""


class _Result(Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None
    engines: tuple[str, ...] = ()


class _Reply(Struct):
    results: list[_Result]
    answers: tuple[object, ...] = ()
    infoboxes: tuple[object, ...] = ()
    unresponsive_engines: list[list[object]] = msgspec.field(default_factory=list)


@dataclass(frozen=True)
class Answer:
    content: bytes
    hits: list[SearchHit]
    summaries: list[TextResult]
    silent_engines: tuple[str, ...]


def literal(query: str) -> str:
    return _ORDER.sub(lambda word: f'"{word[0]}"', query.strip())


class Searxng:
    def __init__(self, url: str, timeout: float, rules: EgressRules) -> None:
        self._url = url.rstrip("/").removesuffix("/search") + "/search"
        self._timeout = timeout
        self._outside = rules

    async def search(self, query: str) -> Answer:
        try:
            async with asyncio.timeout(self._timeout):
                content = await self._ask(query)
            reply = msgspec.json.decode(content, type=_Reply)
        except TimeoutError:
            raise SearchFailed(f"The search server did not answer within {self._timeout:g} seconds.") from None
        except (httpx.HTTPError, httpx.InvalidURL):
            raise SearchFailed("The search server (SKILLYARD_SEARCH_URL) cannot be reached.") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise SearchFailed("The search server (SKILLYARD_SEARCH_URL) did not answer in SearXNG's JSON.") from None
        hits = [
            SearchHit(
                rank=rank, url=one.url or "", title=one.title or "", snippet=one.content or "", engines=one.engines
            )
            for rank, one in enumerate(reply.results, 1)
        ]
        silent = tuple(str(engine[0]) for engine in reply.unresponsive_engines if engine)
        return Answer(content, hits, list(summaries(reply.answers, reply.infoboxes)), silent)

    async def _ask(self, query: str) -> bytes:
        trust = await asyncio.to_thread(self._outside.dialer.trust)
        async with (
            httpx.AsyncClient(verify=trust, trust_env=False, timeout=None) as client,
            # A POST keeps the query out of access logs, ours and the server's.
            client.stream("POST", self._url, data={"q": query, "format": "json"}) as reply,
        ):
            if reply.status_code != httpx.codes.OK:
                hint = " Its operator must list `json` under `search.formats`." if reply.status_code == 403 else ""
                raise SearchFailed(f"The search server answered {reply.status_code}.{hint}")
            content = bytearray()
            async for chunk in reply.aiter_bytes():
                content += chunk
                if len(content) > _MAX_REPLY_BYTES:
                    raise SearchFailed(f"The search server's answer is over {format_size(_MAX_REPLY_BYTES)}.")
            return bytes(content)

"""Finds where an answer points at a page that the model was shown."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from skillyard.sessions.events import Fact, item_of
from skillyard.sessions.items import Search, TextResult, UrlCitation, WebSearchCall
from skillyard.workspaces.network.urls import Address
from skillyard_workers.egress.decisions import Refused

_URL = r"https?://(?:[^\s<>\"`()\[\]，。；）]|\([^\s()]{0,200}\)){1,4000}"
_LINK = re.compile(rf"\[[^\[\]]{{0,500}}\]\(<?(?P<linked>{_URL})>?(?: \"[^\"]{{0,300}}\")?\)|(?P<bare>{_URL})")
_PUNCTUATION = ".,;:!?'*_"


def cite(text: str, facts: Iterable[Fact]) -> Iterator[UrlCitation]:
    """A link to a page that no search or fetch gave gets no citation: the model may have made it up."""
    links = list(_LINK.finditer(text))
    sources = dict(_sources(facts)) if links else {}
    for link in links:
        url, end = link["linked"], link.end()
        if not url:
            url = link["bare"].rstrip(_PUNCTUATION)
            end = link.start() + len(url)
        if (key := _key(url)) and (source := sources.get(key)):
            yield UrlCitation(url=source.url or url, title=source.title or url, start_index=link.start(), end_index=end)


def _sources(facts: Iterable[Fact]) -> Iterator[tuple[str | None, TextResult]]:
    for fact in facts:
        if isinstance(item := item_of(fact.body), WebSearchCall):
            # The address that was asked for still names the page after a redirect.
            asked = None if isinstance(item.action, Search) else item.action.url
            for result in item.results or ():
                if result.url:
                    yield from ((_key(url), result) for url in (result.url, asked) if url)


def _key(url: str) -> str | None:
    with suppress(Refused):
        return str(Address.parse(url)).rstrip("/")
    return None

"""From a page's bytes to its text, and from that to the passage which a model is shown."""

import asyncio
import re
from dataclasses import dataclass
from email.message import Message

import msgspec

from skillyard.fairness import FairSemaphore
from skillyard.runs.tools.search import extraction
from skillyard.runs.tools.search.fetching import Download
from skillyard.subprocesses import run_parser
from skillyard.text import decode

MAX_TITLE = 300

_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml|toml|javascript)")
_CONTEXT_CHARACTERS = 300
_MAX_EXTRACTIONS = 4


class Unreadable(Exception):
    """The message is shown to the model."""


@dataclass(frozen=True)
class Page:
    url: str
    title: str
    text: str
    truncated: bool

    def passage(self, start: int, length: int) -> str:
        start = min(start, len(self.text))
        end = min(start + length, len(self.text))
        text = self.text[start:end]
        if start or end < len(self.text):
            more = f" Use start={end} to read on." if end < len(self.text) else ""
            text += f"\n[Characters {start} to {end} of {len(self.text)}.{more}]"
        if self.truncated and end == len(self.text):
            text += "\n[The page goes on beyond the size limit.]"
        return text or "[The page has no text. It may need JavaScript.]"

    def around(self, phrase: str, start: int, length: int) -> str:
        pattern = re.compile(r"\s+".join(map(re.escape, phrase.split())), re.IGNORECASE)
        passages: list[str] = []
        end = start
        while (match := pattern.search(self.text, end)) and sum(map(len, passages)) < length:
            start, end = max(end, match.start() - _CONTEXT_CHARACTERS), match.end() + _CONTEXT_CHARACTERS
            passages.append(f"[From character {start}] {self.text[start:end][:length]}")
        if match:
            passages.append(f"[Use start={end} to find more.]")
        return "\n".join(passages) or "[The phrase was not found.]"


class PageReader:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._slots = FairSemaphore(_MAX_EXTRACTIONS)

    async def read(self, download: Download) -> Page:
        if download.status >= 300:
            raise Unreadable(f"{download.url} answered with status {download.status}.")
        header = Message()
        header["Content-Type"] = download.content_type or "text/html"
        kind = header.get_content_type()
        if kind not in _HTML and not _TEXT.fullmatch(kind):
            raise Unreadable(f"{download.url} is {kind[:100]}, and only HTML and text can be opened.")
        decoded = await asyncio.to_thread(decode, download.content, header.get_content_charset())
        title, text = "", decoded.text
        if kind in _HTML and text.strip():
            async with self._slots.slot():
                title, text = await self._extract(download.url, text)
        return Page(download.url, one_line(title, MAX_TITLE), text.strip(), download.truncated)

    async def _extract(self, url: str, html: str) -> tuple[str, str]:
        content = f"{url}\n{html}".encode(errors="replace")
        try:
            process = await run_parser(extraction.__file__, content, seconds=self._timeout)
            return msgspec.json.decode(process.stdout, type=tuple[str, str])
        except (TimeoutError, msgspec.DecodeError):
            raise Unreadable(f"{url} is not HTML, or reading it is over the limits of time or memory.") from None


def one_line(text: str, limit: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else text[: limit - 1] + "…"

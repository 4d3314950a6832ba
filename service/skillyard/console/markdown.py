"""Renders untrusted Markdown. HTML in it stays text, a link is only ever a link, and no image is from outside."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Protocol
from urllib.parse import quote, unquote

from markupsafe import Markup

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_CHARACTERS = 200_000
_EXTERNAL_SCHEMES = ("https://", "http://", "mailto:")
_SANDBOX_PATH = re.compile(r"(sandbox:/mnt/data/[^\s<>\"]*[^\s<>\"'.,;:!?)\]])")
_ANCHOR = "heading-"
"""Keeps a document's ids apart from the page's own."""


class Resolve(Protocol):
    """The console's addresses for a document's relative targets, where it has them."""

    def link(self, target: str) -> str | None: ...

    def image(self, target: str) -> str | None: ...


def render_markdown(text: str, resolve: Resolve | None = None, *, alone: bool = True) -> Markup:
    """With `resolve`, a text that is `alone` on its page gets anchors for its headings."""
    if len(text) > MAX_CHARACTERS:
        return Markup("<pre>{}</pre>").format(text)
    tokens, anchors = _parser().parse(text), Counter[str]()
    for index, token in enumerate(tokens):
        if token.type in ("heading_open", "heading_close"):  # The page has its own h1.
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
        if token.type == "heading_open" and resolve and alone:
            token.attrs["id"] = _ANCHOR + _anchor(tokens[index + 1], anchors)
        if alignment := token.attrs.pop("style", None):  # The content policy allows no inline style.
            token.attrs["class"] = str(alignment).replace("text-align:", "align-")
        token.children = list(_resolved(token.children or [], resolve))
    return Markup(_parser().renderer.render(tokens, _parser().options, {}))


def _anchor(heading: "Token", taken: Counter[str]) -> str:
    """As GitHub makes them, since that is where authors try their links."""
    text = "".join(child.content for child in heading.children or ())
    anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
    taken[anchor] += 1
    return anchor if taken[anchor] == 1 else f"{anchor}-{taken[anchor] - 1}"


def _resolved(tokens: list["Token"], resolve: Resolve | None) -> Iterator["Token"]:
    """An image that the console does not hold becomes its description, which links to it."""
    in_link = False
    for token in tokens:
        if token.type in ("link_open", "link_close") and (in_link := token.type == "link_open"):
            token.attrs.update(_link_attributes(str(token.attrs.pop("href")), resolve))
        if token.type in ("text", "code_inline") and resolve and not in_link:
            yield from _with_sandbox_links(token, resolve)
        elif token.type != "image":
            yield token
        elif address := resolve and resolve.image(_path(str(token.attrs["src"]))):
            yield token.copy(attrs={"src": address})
        else:
            link = _link_attributes(str(token.attrs["src"]), resolve)
            text = token.copy(type="text", content=token.content or "image")
            yield from [text] if in_link else _linked(text, link)


def _with_sandbox_links(token: "Token", resolve: Resolve) -> Iterator["Token"]:
    """Models also name their files as a bare `sandbox:/mnt/data/…`."""
    for piece in filter(None, _SANDBOX_PATH.split(token.content)):
        link = _link_attributes(piece, resolve) if _SANDBOX_PATH.fullmatch(piece) else {}
        yield from _linked(token.copy(content=piece), link)


def _linked(token: "Token", link: dict[str, str]) -> list["Token"]:
    if not link:
        return [token]
    opening = token.copy(type="link_open", tag="a", nesting=1, attrs=link)
    return [opening, token, token.copy(type="link_close", tag="a", nesting=-1, attrs={})]


def _link_attributes(target: str, resolve: Resolve | None) -> dict[str, str]:
    if target.lower().startswith(_EXTERNAL_SCHEMES):
        return {"href": target, "rel": "noopener noreferrer nofollow"}
    if resolve is None:
        return {}
    path, fragment = _path(target), unquote(target.partition("#")[2]).lower()
    address = resolve.link(path) if path else ""
    return {} if address is None else {"href": f"{address}#{_ANCHOR}{quote(fragment)}" if fragment else address or "#"}


def _path(target: str) -> str:
    return unquote(target.partition("#")[0].partition("?")[0])


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])

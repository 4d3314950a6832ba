"""Unified diffs, with a bound on the work: difflib alone takes cubic time on some files."""

import codecs
import difflib
import io
from collections.abc import Iterator, Sequence

from skillyard.text import decode_strictly

_LINES_SEARCHED = 500_000


class Patcher(difflib.SequenceMatcher[str]):
    """Once its budget is spent it stops looking for common lines. The patches get longer, but stay correct."""

    def __init__(self) -> None:
        super().__init__()
        self._budget = _LINES_SEARCHED

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        self._budget -= (ahi or 0) - alo
        return super().find_longest_match(alo, ahi, blo, bhi) if self._budget > 0 else difflib.Match(alo, blo, 0)

    def patch(self, path: str, before: bytes | None, after: bytes | None) -> str | None:
        """None unless both sides are text. A side that is None does not exist."""
        old, new = _lines(before or b""), _lines(after or b"")
        if old is None or new is None:
            return None
        hunks = "".join(self._hunks(old, new))
        source, target = "/dev/null" if before is None else f"a/{path}", "/dev/null" if after is None else f"b/{path}"
        return hunks and f"--- {source}\n+++ {target}\n{hunks}"

    def _hunks(self, old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
        self.set_seqs(old, new)
        for group in self.get_grouped_opcodes():
            yield f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@\n"
            for action, old_start, old_end, new_start, new_end in group:
                yield from _marked(" " if action == "equal" else "-", old[old_start:old_end])
                if action != "equal":
                    yield from _marked("+", new[new_start:new_end])


def _lines(content: bytes) -> list[str] | None:
    try:
        # A UTF-8 byte order mark stays in the text, so that the patch can be applied to the file.
        text = content.decode() if content.startswith(codecs.BOM_UTF8) else decode_strictly(content)
    except UnicodeError:
        return None
    return None if "\0" in text else io.StringIO(text, newline="\n").readlines()


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"

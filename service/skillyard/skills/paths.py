"""Paths inside a package. These rules decide digests, so they cannot change."""

import re
import unicodedata
from collections.abc import Mapping

from skillyard.errors import InvalidRequest

MAX_DEPTH = 32
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 1024
_MAX_LINK_HOPS = 16
_JUNK = frozenset({"__MACOSX", ".DS_Store", "Icon\r", "Thumbs.db", ".git", "__pycache__"})
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# Composing never joins a character to a later one that is ASCII, and no name or target has a longer run than this.
_COMPOSABLE = re.compile(r"[\x00-\x7f]?[^\x00-\x7f]{1,2048}")


def is_junk(name: str) -> bool:
    return name in _JUNK or name.startswith("._")


def is_manifest(path: str) -> bool:
    return path.rpartition("/")[2].lower() == "skill.md"


def to_nfc(text: str) -> str:
    """In NFC, a piece at a time: `unicodedata` takes quadratic time to sort a run of combining marks."""
    return _COMPOSABLE.sub(lambda piece: unicodedata.normalize("NFC", piece[0]), text)


def normalize(raw: str) -> str | None:
    """The canonical path, or None for what is left out: junk such as .DS_Store, and the package's root."""
    text = to_nfc(raw.replace("\\", "/"))
    names = [name for name in text.split("/") if name not in ("", ".")]
    if _ABSOLUTE.match(text) or ".." in names:
        raise InvalidRequest(
            f"{printable(raw)}: the path escapes the package. Use a relative path with no '..'.", code="unsafe_path"
        )
    if not names or any(map(is_junk, names)):
        return None
    path = "/".join(names)
    if _UNPRINTABLE.search(path):
        raise InvalidRequest(
            f"{printable(raw)}: the path holds a control character or is not UTF-8. Rename it.", code="invalid_path"
        )
    if len(names) > MAX_DEPTH:
        raise InvalidRequest(
            f"{printable(raw)}: folders are nested too deep; the limit is {MAX_DEPTH} levels.", code="path_too_deep"
        )
    if len(path.encode()) > MAX_PATH_BYTES or any(len(name.encode()) > MAX_NAME_BYTES for name in names):
        raise InvalidRequest(
            f"{printable(raw)}: too long. The limits are {MAX_NAME_BYTES} bytes a name and {MAX_PATH_BYTES} a path.",
            code="path_too_long",
        )
    return path


def follow(path: str, links: Mapping[str, str]) -> str:
    """Where `path` ends once its links are followed, as the kernel would: `a/..` leaves the root if `a` is `.`."""
    resolved: list[str] = []
    remaining = path.split("/")[::-1]
    hops = 0
    while remaining:
        name = remaining.pop()
        if name == ".." and resolved:
            resolved.pop()
        elif name == "..":
            break
        elif name not in ("", "."):
            target = links.get("/".join([*resolved, name]))
            if target is None:
                resolved.append(name)
                if len(resolved) > MAX_DEPTH:
                    break
                continue
            hops += 1
            if hops > _MAX_LINK_HOPS or not _is_plain_target(target):
                break
            remaining += target.split("/")[::-1]
    else:
        return "/".join(resolved)
    raise InvalidRequest(
        f"{path}: the link to {printable(links.get(path, path))} escapes the skill, or never ends. "
        "Put a copy in its place.",
        code="unsafe_link",
    )


def _is_plain_target(target: str) -> bool:
    if not target or _ABSOLUTE.match(target) or _UNPRINTABLE.search(target) or "\\" in target:
        return False
    return len(target.encode()) <= MAX_PATH_BYTES and target.count("/") <= MAX_DEPTH


def printable(text: str, limit: int = 120) -> str:
    """Untrusted text, shortened and escaped for use in a message."""
    escaped = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text[:limit])
    return escaped + "…" if len(text) > limit else escaped

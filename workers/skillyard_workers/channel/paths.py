"""Paths as they cross the channel."""


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def is_plain(path: bytes) -> bool:
    """Whether `path` is relative, normalized and of a length that a file system takes."""
    names = path.split(b"/")
    return b"\0" not in path and all(name not in (b"", b".", b"..") and len(name) <= 255 for name in names)

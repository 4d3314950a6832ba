"""The content type that a file's name suggests."""

import mimetypes
from pathlib import PurePosixPath

from skillyard.api.downloads import BINARY

_OFFICE = "application/vnd.openxmlformats-officedocument"
# Python's own table and not the machine's, so that all replicas agree.
_BY_SUFFIX = {
    **mimetypes.MimeTypes().types_map[True],
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".gz": "application/gzip",
    ".ics": "text/calendar",
    ".md": "text/markdown",
    ".webp": "image/webp",
    # The console trusts scripts and styles from its own origin, so users' files must not pass for those.
    **dict.fromkeys((".css", ".js", ".mjs"), "text/plain"),
}


def media_type_of(filename: str) -> str:
    return _BY_SUFFIX.get(PurePosixPath(filename).suffix.lower(), BINARY)

"""Things worth telling a caller that did not stop the request."""

from msgspec import Struct


class Notice(Struct, frozen=True, kw_only=True):
    """One entry of a reply's `warnings`."""

    code: str
    path: str | None = None
    message: str

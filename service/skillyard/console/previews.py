"""Previews of stored files: text, Markdown, images and spreadsheets."""

import asyncio
from typing import Literal

from msgspec import Struct

from skillyard.notices import Notice
from skillyard.storage.blobs import Blobs
from skillyard.storage.digests import Blob
from skillyard.tables.importer.messages import Sheet
from skillyard.tables.importing import preview_sheets
from skillyard.text import decode

IMAGE_TYPES = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
    "svg": "image/svg+xml",
}
_WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods")
_DELIMITED = ("csv", "tsv", "tab")
_MAX_TEXT_BYTES = 200_000
_MAX_WHOLE_BYTES = 20 << 20
_sheet_readers = asyncio.Semaphore(2)


class Preview(Struct, frozen=True):
    """For the kind `none`, `text` says why there is nothing to show."""

    kind: Literal["text", "markdown", "image", "sheets", "none"]
    text: str = ""
    sheets: list[Sheet] = []
    warnings: list[Notice] = []
    cut: bool = False


def extension_of(name: str) -> str:
    return name.rpartition(".")[2].lower()


async def preview(blobs: Blobs, project: str, blob: Blob, name: str) -> Preview:
    extension = extension_of(name)
    if not blob.size:
        return Preview("none", "This file is empty.")
    if (extension in IMAGE_TYPES or extension in _WORKBOOKS) and blob.size > _MAX_WHOLE_BYTES:
        return Preview("none", "This file is too large to preview.")
    if extension in IMAGE_TYPES:
        return Preview("image")
    if extension in _WORKBOOKS + _DELIMITED:
        async with _sheet_readers:
            found = await preview_sheets(await _start_of(blobs, project, blob, _MAX_WHOLE_BYTES), name)
        if found and found.sheets:
            return Preview("sheets", sheets=found.sheets, warnings=found.warnings)
        if extension in _WORKBOOKS:
            return Preview("none", "This workbook is empty, damaged, encrypted or too large to preview.")
    content = await _start_of(blobs, project, blob, _MAX_TEXT_BYTES)
    return await asyncio.to_thread(_preview_text, content, extension, blob.size > _MAX_TEXT_BYTES)


async def _start_of(blobs: Blobs, project: str, blob: Blob, size: int) -> bytes:
    if blob.size <= size:
        return await blobs.read(project, blob.digest)
    return b"".join([chunk async for chunk in blobs.stream_part(project, blob.digest, 0, size)])


def _preview_text(content: bytes, extension: str, cut: bool) -> Preview:
    text = decode(content).text
    if cut:
        text = text.removesuffix("\ufffd")  # The cut fell inside a character.
    if "\0" in text:
        return Preview("none", "This file is not text, so there is no preview.")
    return Preview("markdown" if extension == "md" else "text", text, cut=cut)

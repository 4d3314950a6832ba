"""Request bodies that may be large: streamed to scratch files, and bounded by the bytes really read."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from litestar.utils.scope.state import ScopeState
from msgspec import Struct
from multipart import MultipartError, MultipartSegment, ParserLimitReached, PushMultipartParser, parse_options_header

from skillyard.api.handlers import Request
from skillyard.errors import InvalidRequest, TooLarge
from skillyard.sizes import format_size
from skillyard.storage.folder import disk_errors

MAX_FIELD_BYTES = 1 << 20
TEXT_FIELDS = "form_text_fields"
"""Where `read_form` leaves the name of each text field, in the request's state."""
_BATCH_BYTES = 1 << 20
# Boundaries and part headers, which do not count against a limit on content.
_FRAMING_BYTES = 8192


class Upload(Struct):
    """`filename` is exactly what the client sent, and must not be used as a path."""

    field: str
    filename: str
    path: Path
    size: int = 0


class Form(Struct):
    fields: dict[str, str]
    files: list[Upload]

    def file(self, field: str) -> Upload:
        """The only file in the form, which must have been sent under this name."""
        if len(self.files) != 1 or self.files[0].field != field:
            raise InvalidRequest(f"Send exactly one file, in a part named `{field}`.", code="missing_file", param=field)
        return self.files[0]


def is_form(request: Request) -> bool:
    return request.content_type[0] == "multipart/form-data"


async def body_chunks(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    """The raw body. This limit replaces the one on JSON bodies."""
    if isinstance(body := ScopeState.from_scope(request.scope).body, bytes):
        # It has been read to recognize a retry. Waiting for it again would never end.
        if len(body) > max_bytes:
            raise _too_large(max_bytes)
        yield body
        return
    read, more = 0, True
    while more:
        message = await request.receive()
        if message["type"] != "http.request":
            raise InvalidRequest("The client left before its upload ended.", code="incomplete_upload")
        read += len(message["body"])
        if read > max_bytes:
            raise _too_large(max_bytes)
        more = message.get("more_body", False)
        if message["body"]:
            yield message["body"]


@asynccontextmanager
async def read_form(request: Request, scratch: Path, *, max_bytes: int, max_parts: int = 64) -> AsyncIterator[Form]:
    """Read a multipart body. `max_bytes` bounds its files together; they are deleted when the block ends."""
    if not is_form(request):
        raise InvalidRequest("Send this request as multipart/form-data.", code="not_multipart")
    boundary = parse_options_header(request.headers["content-type"])[1].get("boundary", "")
    spooler = _Spooler(scratch, max_bytes)
    try:
        try:
            with PushMultipartParser(boundary, max_segment_count=max_parts) as parser:
                batch = bytearray()
                async for chunk in body_chunks(request, max_bytes + MAX_FIELD_BYTES + max_parts * _FRAMING_BYTES):
                    batch += chunk
                    if len(batch) >= _BATCH_BYTES:
                        await asyncio.to_thread(spooler.feed, parser, bytes(batch))
                        batch.clear()
                if batch:
                    await asyncio.to_thread(spooler.feed, parser, bytes(batch))
        except ParserLimitReached as error:
            raise TooLarge(
                f"The upload has more than {max_parts:,} parts, or a part's headers are too long ({error}).",
                code="too_many_parts",
            ) from error
        except (MultipartError, UnicodeError) as error:
            raise InvalidRequest(f"The multipart body cannot be read: {error}.", code="invalid_multipart") from error
        request.state[TEXT_FIELDS] = spooler.text_fields
        yield spooler.form
    finally:
        await asyncio.to_thread(spooler.discard)


class _Spooler:
    def __init__(self, scratch: Path, max_bytes: int) -> None:
        self.form = Form({}, [])
        self.text_fields: list[str] = []
        self._scratch = scratch
        self._max_bytes = max_bytes
        self._file_bytes = self._field_bytes = 0
        self._name = ""
        self._upload: Upload | None = None
        self._text = bytearray()

    def feed(self, parser: PushMultipartParser, chunk: bytes) -> None:
        with disk_errors():
            for event in parser.parse(chunk):
                if isinstance(event, MultipartSegment):
                    self._begin(event)
                elif event is not None:
                    self._add(event)
                elif self._upload is None:
                    self.text_fields.append(self._name)
                    self.form.fields[self._name] = self._text.decode()

    def _begin(self, segment: MultipartSegment) -> None:
        self._name, self._upload = segment.name or "", None
        self._text.clear()
        if segment.filename is not None:
            self._upload = Upload(self._name, segment.filename, self._scratch / secrets.token_hex(16))
            self.form.files.append(self._upload)
            self._upload.path.touch()

    def _add(self, content: bytes | bytearray) -> None:
        if self._upload is None:
            self._field_bytes += len(content)
            if self._field_bytes > MAX_FIELD_BYTES:
                raise TooLarge(
                    f"The form's text fields are over {format_size(MAX_FIELD_BYTES)}. If `{self._name}` is a file, "
                    "send it with a file name.",
                    code="field_too_large",
                )
            self._text += content
            return
        self._file_bytes += len(content)
        if self._file_bytes > self._max_bytes:
            raise _too_large(self._max_bytes)
        self._upload.size += len(content)
        with self._upload.path.open("ab") as file:
            file.write(content)

    def discard(self) -> None:
        for upload in self.form.files:
            upload.path.unlink(missing_ok=True)


def _too_large(max_bytes: int) -> TooLarge:
    return TooLarge(f"The upload is over the limit of {format_size(max_bytes)}.", code="upload_too_large")

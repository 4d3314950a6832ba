"""The files and images in a request's input."""

import asyncio
import base64
import binascii
import mimetypes
from urllib.parse import unquote_to_bytes

from msgspec.structs import replace

from skillyard.errors import InvalidRequest
from skillyard.files.files import Files
from skillyard.runs.tools.placement import Attached
from skillyard.sessions.items import InputFile, InputImage, InputText
from skillyard.sizes import format_size
from skillyard.storage.digests import digest_of
from skillyard.storage.storage import Storage
from skillyard.text import decode, media_type
from skillyard.workspaces.naming import Names
from skillyard.workspaces.operations.files import target_of
from skillyard_workers.guest.layout import DATA

_MAX_SHOWN_BYTES = 20 << 20
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Attachments:
    """With a container a file is placed there, and the model is told its path. Without one the model is shown it."""

    def __init__(self, project: str, files: Files, storage: Storage, *, has_container: bool) -> None:
        self.for_container: list[Attached] = []
        self._project = project
        self._files = files
        self._storage = storage
        self.has_container = has_container
        self._names, self._turn_start = Names(), 0

    def next_turn(self) -> None:
        """Files of one turn are kept apart. A later turn's file of the same name is a new version, and replaces it."""
        self._names, self._turn_start = Names(), len(self.for_container)

    async def image(self, part: InputImage) -> InputImage:
        if part.file_id:
            name, content = await self._read(part.file_id)
            kind = await asyncio.to_thread(media_type, content)
            if kind not in _IMAGE_TYPES:
                raise InvalidRequest(
                    f"{name!r} is not a PNG, JPEG, GIF or WebP image.", code="invalid_image", param="input"
                )
            return InputImage(image_url=await _data_url(kind, content), detail=part.detail)
        if not (part.image_url or "").startswith(("data:image/", "https://", "http://")):
            raise InvalidRequest(
                "An input_image needs a `file_id`, or an `image_url` that is an image's data URL or a web address.",
                code="invalid_image",
                param="input",
            )
        return part

    async def file(self, part: InputFile, *, old: bool, pdf_allowed: bool) -> InputText | InputFile:
        if part.file_url:
            raise InvalidRequest(
                "`file_url` is not supported here. Upload the file, or send it as `file_data`.",
                code="unsupported_field",
                param="input.file_url",
            )
        if part.file_id and self.has_container:
            file = await self._files.get(self._project, part.file_id)
            return self._place(file.filename, file.digest, file.id, old)
        name, content = await (self._read(part.file_id) if part.file_id else asyncio.to_thread(_inline, part))
        if self.has_container:
            return self._place(name, await asyncio.to_thread(digest_of, content), content, old)
        _refuse_large(name, len(content))
        if pdf_allowed and await asyncio.to_thread(media_type, content) == "application/pdf":
            return InputFile(filename=name, file_data=await _data_url("application/pdf", content))
        return InputText(f"The file {name}:\n{await asyncio.to_thread(_text, name, content)}")

    def _place(self, name: str, digest: str, source: str | bytes, old: bool) -> InputText:
        wanted = target_of(name)
        path = self._names.assign(wanted, digest)
        warning = self._names.warnings[-1] if path != wanted and not old else None
        attached = Attached(path, digest, source, old, warning)
        if attached not in self.for_container[self._turn_start :]:
            self.for_container.append(attached)
        return InputText(f"[Attached: {DATA}/{path}]")

    async def _read(self, file_id: str) -> tuple[str, bytes]:
        file = await self._files.get(self._project, file_id)
        _refuse_large(file.filename, file.bytes)
        return file.filename, await self._storage.blobs.read(self._project, file.digest)


def without_bytes(part: InputFile) -> InputFile:
    """As it is logged. The bytes are in the container, or in what the model was shown."""
    return replace(part, file_data=None)


def _inline(part: InputFile) -> tuple[str, bytes]:
    if part.file_data is None:
        raise InvalidRequest("An input_file needs a `file_id` or `file_data`.", code="invalid_file", param="input")
    header, _, data = (
        part.file_data.partition(",") if part.file_data.startswith("data:") else (";base64", "", part.file_data)
    )
    name = part.filename or "file" + (mimetypes.guess_extension(header[5:].partition(";")[0]) or "")
    try:
        if header.endswith(";base64"):
            return name, base64.b64decode("".join(data.split()), validate=True)
        return name, unquote_to_bytes(data)
    except (binascii.Error, ValueError):
        raise InvalidRequest(
            f"The `file_data` of {name!r} is neither base64 nor a data URL.", code="invalid_file", param="input"
        ) from None


def _text(name: str, content: bytes) -> str:
    text = decode(content).text
    if "\0" in text:
        raise InvalidRequest(
            f"{name!r} is not text, so the model cannot read it directly. Add the shell tool with a container, "
            "and the file is placed there.",
            code="invalid_file",
            param="input",
        )
    return text


def _refuse_large(name: str, size: int) -> None:
    if size > _MAX_SHOWN_BYTES:
        raise InvalidRequest(
            f"{name!r} has {format_size(size)}, and at most {format_size(_MAX_SHOWN_BYTES)} can be shown to a model. "
            "Attach it as an input_file to a run that has a container.",
            code="file_too_large",
            param="input",
        )


async def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{(await asyncio.to_thread(base64.b64encode, content)).decode()}"

"""Links that let anyone download one artifact for a while.

A link's token is its own record, encrypted under the server's key. Nothing is stored, so every replica accepts it.
"""

import time
from typing import Annotated, Literal
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from skillyard.errors import Damaged, InvalidRequest, NotFound, Unauthenticated
from skillyard.fairness import work_for
from skillyard.projects.callers import Caller
from skillyard.projects.cipher import Cipher
from skillyard.projects.keys import Keys
from skillyard.storage.blobs import Blobs
from skillyard.storage.digests import Blob, hex_of

PATH = "/links"

_CONTEXT = "link"
_MAX_NAME_BYTES = 255


class LinkRequest(Struct, frozen=True, kw_only=True):
    filename: Annotated[
        str | None,
        Meta(description="The download's name, which also gives its content type. Of a path, the last part is used."),
    ] = None
    expires_in: Annotated[int, Meta(ge=1, le=7 * 86400, description="Seconds, up to seven days.")] = 3600


class ArtifactLink(Struct, frozen=True, kw_only=True):
    object: Literal["artifact.link"] = "artifact.link"
    url: str
    expires_at: int


class Linked(Struct, frozen=True):
    project: str
    blob: Blob
    filename: str


class _Token(Struct, frozen=True, array_like=True):
    key_id: str
    digest: str
    filename: str
    expires_at: int


class Links:
    def __init__(self, blobs: Blobs, keys: Keys, cipher: Cipher) -> None:
        self._blobs = blobs
        self._keys = keys
        self._cipher = cipher

    async def create(self, caller: Caller, digest: str, wanted: LinkRequest, base_url: str) -> ArtifactLink:
        await find_artifact(self._blobs, caller.project, digest)
        filename = hex_of(digest) if wanted.filename is None else _base_name(wanted.filename)
        token = _Token(caller.key_id, digest, filename, int(time.time()) + wanted.expires_in)
        sealed = self._cipher.encrypt(msgspec.json.encode(token).decode(), _CONTEXT)
        # The name is repeated for programs that take it from the URL, as `curl -O` does.
        return ArtifactLink(url=f"{base_url}{PATH}/{sealed}/{quote(filename, safe='')}", expires_at=token.expires_at)

    async def follow(self, sealed: str) -> Linked:
        try:
            token = msgspec.json.decode(self._cipher.decrypt(sealed, _CONTEXT), type=_Token)
            caller = await self._keys.caller(token.key_id)
        except (Damaged, Unauthenticated):
            raise NotFound(
                "This link is not valid. It was not copied whole, or the key that made it has been revoked.",
                code="link_not_found",
            ) from None
        work_for(caller.project)
        if time.time() >= token.expires_at:
            raise NotFound("This link has expired. Ask for a new one.", code="link_expired")
        if (size := await self._blobs.size(caller.project, token.digest)) is None:
            raise NotFound("This link's file has been deleted.", code="artifact_not_found")
        return Linked(caller.project, Blob(token.digest, size), token.filename)


async def find_artifact(blobs: Blobs, project: str, digest: str) -> Blob:
    size = await blobs.size(project, digest)
    if size is None:
        raise NotFound(
            f"There is no artifact {digest!r}. A digest is `sha256:` and 64 digits. If there was one, it has been "
            "pruned or erased, or was left out of an imported archive.",
            code="artifact_not_found",
        )
    return Blob(digest, size)


def _base_name(path: str) -> str:
    name = path.rpartition("/")[2]
    if name in ("", ".", "..") or any(char < " " for char in name) or len(name.encode()) > _MAX_NAME_BYTES:
        raise InvalidRequest(
            f"`filename` must end in a file's name, of up to {_MAX_NAME_BYTES} bytes and with no control character.",
            code="invalid_filename",
            param="filename",
        )
    return name

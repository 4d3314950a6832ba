"""What a model is shown of an MCP tool's result."""

from base64 import b64decode, b64encode
from typing import Any

import msgspec
from msgspec import Struct

from skillyard.runs.tools.shell_functions.base import ModelLimits
from skillyard.runs.tools.shell_functions.view import most_images
from skillyard.sessions.items import InputImage, McpHttpError, McpProtocolError
from skillyard.text import media_type

NO_REPLY = -32000
TIMED_OUT = -32001
"""JSON-RPC error codes, as MCP's own clients use them."""

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class ServerFailed(Exception):
    """A listing or a call got no result."""

    def __init__(self, error: McpProtocolError | McpHttpError) -> None:
        super().__init__(error.message)
        self.error = error


class Shown(Struct, frozen=True):
    text: str
    images: list[InputImage]
    cut: bool


def show(result: dict[str, Any], limits: ModelLimits) -> Shown:
    texts, images = [], list[InputImage]()
    for part in result["content"]:
        if part["type"] != "image":
            texts.append(_text(part))
        elif isinstance(image := _image(part["data"], limits, len(images)), str):
            texts.append(f"[An image, which is not shown: {image}.]")
        else:
            images.append(image)
            texts.append(f"[Image {len(images)}]")
    # A server that gives structured content usually repeats it as text.
    if result.get("structuredContent") is not None and not any(part["type"] == "text" for part in result["content"]):
        texts.append(msgspec.json.encode(result["structuredContent"]).decode())
    whole = "\n".join(texts)
    kept = whole.encode()[: limits.max_bytes].decode(errors="ignore")
    if kept == whole:
        return Shown(whole, images, cut=False)
    return Shown(f"{kept}\n[{len(whole) - len(kept)} more characters are left out. Ask for less.]", images, cut=True)


def _text(part: dict[str, Any]) -> str:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return f"[Resource {uri}]\n{text}"
        case {"type": "resource", "resource": {"uri": uri}}:
            return f"[Resource {uri}, which is not text and is not shown.]"
        case {"type": "resource_link", "uri": uri, "name": name}:
            return f"[Link to {name}: {uri}] {part.get('description') or ''}".rstrip()
    return f"[Content of type {part['type']}, which is not shown.]"


def _image(data: str, limits: ModelLimits, shown: int) -> InputImage | str:
    """The image, or the reason that it is not shown. The service parses no image, so it cannot scale one."""
    if not limits.sees:
        return "you cannot see images"
    if shown >= most_images(limits):
        return f"only the first {shown} are"
    try:
        content = b64decode(data)
    except ValueError:
        return "it is not valid Base64"
    if (kind := media_type(content)) not in _IMAGE_TYPES:
        return "it is not a PNG, JPEG, GIF or WebP file"
    if len(content) > limits.image_limits.max_bytes:
        return "it is too large for you"
    return InputImage(image_url=f"data:{kind};base64,{b64encode(content).decode()}")

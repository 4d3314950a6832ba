"""`view`: a picture or a PDF page. `view-file` renders it in the container, and the service only passes it on."""

import re
from base64 import b64encode
from collections.abc import Container, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from skillyard.models import prompt, tokens
from skillyard.runs.loop.tool import arguments_of
from skillyard.runs.tools.shell_arguments import quote
from skillyard.runs.tools.shell_functions.base import Contents, ModelLimits, ShellFunction
from skillyard.runs.tools.shell_functions.programs import view_file
from skillyard.runs.tools.shell_functions.read_skill import with_room_for_skills
from skillyard.sessions.context import by_model, images_of
from skillyard.sessions.items import FunctionCall, FunctionOutput, InputImage, PlainItem, ShellAction
from skillyard.sessions.skill_reads import VIEW
from skillyard.text import media_type
from skillyard.workspaces.calls import CommandOutput
from skillyard.workspaces.operations.inspect import ReadFile
from skillyard.workspaces.workspace import Workspace

_MAX_IMAGES = 8
_RENDERED = re.compile(rf"^Rendered as ({view_file.FOLDER}/view-[0-9a-f]+\.(?:png|jpg))$", re.MULTILINE)


class _Arguments(Struct, frozen=True):
    path: Annotated[str, Meta(min_length=1)]
    page: Annotated[int, Meta(ge=0)] | None = None


class View(ShellFunction):
    name = VIEW

    def definition(self, contents: Contents, limits: ModelLimits) -> prompt.Tool | None:
        if limits.sees:
            description = "Look at an image or a PDF page. Use it to read a scan, and to check what you have made."
        elif any(path.lower().endswith(".pdf") for path in contents.paths):
            description = "Read the text of a PDF page."
        else:
            return None
        return self._define(description, path={"type": "string"}, page={"type": "integer", "description": "Default 1."})

    def action(self, call: FunctionCall, contents: Contents, limits: ModelLimits) -> ShellAction:
        arguments, images = arguments_of(call, _Arguments), limits.image_limits
        path = arguments.path.removeprefix("sandbox:")
        words = ["view-file", quote(f"./{path}" if path.startswith("-") else path)]
        if arguments.page:
            words += ["--page", str(arguments.page)]
        if not limits.sees:
            words.append("--text")
        if limits.sees and images.max_side != view_file.DEFAULT_SIDE:
            words += ["--max-side", str(images.max_side)]
        if limits.sees and images.max_bytes < view_file.DEFAULT_BYTES:
            words += ["--max-bytes", str(images.max_bytes)]
        return with_room_for_skills(ShellAction(commands=[" ".join(words)]), limits)


class Rendered(Struct, frozen=True):
    """`notes` tell the model of images that it is not shown."""

    images: list[InputImage]
    notes: list[str]


async def rendered_by(
    action: ShellAction, outputs: list[CommandOutput], workspace: Workspace, limits: ModelLimits
) -> Rendered:
    """The images that `view-file` made in these commands, whether `view` wrote them or the model typed them."""
    printed = (one.stdout for command, one in zip(action.commands, outputs, strict=True) if "view-file" in command)
    paths = list(dict.fromkeys(path for stdout in printed for path in _RENDERED.findall(stdout)))
    if paths and not limits.sees:
        return Rendered([], ["You cannot see images, so none is shown."])
    most, rendered = most_images(limits), Rendered([], [])
    for path in paths[:most]:
        content = await workspace.perform(ReadFile(path, min(limits.image_limits.max_bytes, view_file.DEFAULT_BYTES)))
        if content and (kind := media_type(content)) in ("image/png", "image/jpeg"):
            rendered.images.append(InputImage(image_url=f"data:{kind};base64,{b64encode(content).decode()}"))
        else:
            rendered.notes.append(f"{path} is gone or too large, so it is not shown. Call view again.")
    if len(paths) > most:
        rendered.notes.append(f"Only the first {most} of {len(paths)} images are shown. View the others afterwards.")
    return rendered


def stale_images(items: Sequence[PlainItem], limits: ModelLimits, functions: Container[str]) -> list[str]:
    """The ids of the calls of `functions` whose images should now leave the context. Those not yet seen stay.

    Half go at once, since each change to the context costs the upstream's prompt cache.
    """
    most = most_images(limits)
    shown = [(at, item) for at, item in enumerate(items) if isinstance(item, FunctionOutput) and images_of(item)]
    if not shown:
        return []
    ours = {item.call_id for item in items if isinstance(item, FunctionCall) and item.name in functions}
    shown = [(at, result) for at, result in shown if result.call_id in ours]
    held = sum(len(images_of(result)) for _, result in shown)
    if held <= most:
        return []
    last_reply = max(at for at, item in enumerate(items) if by_model(item))
    stale = []
    for at, result in shown:
        if at < last_reply and held > most // 2:
            stale.append(result.call_id)
            held -= len(images_of(result))
    return stale


def most_images(limits: ModelLimits) -> int:
    """In the context at once: as many as fill a quarter of the window."""
    return max(
        min(limits.window // 4 // tokens.PER_IMAGE, limits.image_limits.max_count or _MAX_IMAGES, _MAX_IMAGES), 1
    )

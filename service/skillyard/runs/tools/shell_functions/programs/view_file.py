"""Renders an image or a PDF page at a size that a model can be shown, and prints the text of the page."""

from __future__ import annotations

import argparse
import hashlib
import importlib
import io
import os
import shlex
import shutil
import struct
import sys
import time
from contextlib import suppress
from typing import Any

FOLDER = "/run/skillyard/views"
DEFAULT_SIDE = 1568
DEFAULT_BYTES = 1_000_000
"""Below every upstream's limit, because each image is also kept in the session's log and sent at each step."""

_KEEP_SECONDS = 600
_MAX_PDF_SCALE = 4
_CANNOT_SEE = "You cannot see images."


class Problem(Exception):
    """Its message says what to do next."""


def optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def view_pdf(options: argparse.Namespace) -> None:
    pdfium = optional("pypdfium2")
    if pdfium:
        document = pdfium.PdfDocument(options.path)
        document.init_forms()  # Otherwise a filled form is drawn empty.
        pages = document
    elif optional("pypdf"):
        pages = optional("pypdf").PdfReader(options.path).pages
    else:
        raise Problem(f"Reading a PDF needs the Python package pypdfium2, which is not installed.{poppler(options)}")
    check_page(options, len(pages))
    page = pages[options.page - 1]
    print(f"{options.path}: PDF, page {options.page} of {len(pages)}")

    missing = [name for name, module in (("pypdfium2", "pypdfium2"), ("pillow", "PIL.Image")) if not optional(module)]
    if missing and not options.text:
        print(
            f"The page is not shown, since these Python packages are missing: {', '.join(missing)}.{poppler(options)}"
        )
    elif not options.text:
        # Rendering rounds up, and a second scaling for the sake of one pixel would blur the text.
        scale = min((options.max_side - 0.5) / max(page.get_size()), _MAX_PDF_SCALE)
        save(*encode(page.render(scale=scale).to_pil(), options), options)

    text = (page.get_textpage().get_text_bounded() if pdfium else page.extract_text()).replace("\r\n", "\n").strip()
    if text:
        print(f"Text of the page:\n{text}")
    else:
        print("The page has no text layer. It may be a scan.", *([without_sight()] if options.text else []))


def poppler(options: argparse.Namespace) -> str:
    if not shutil.which("pdftoppm"):
        return ""
    path, page = shlex.quote(options.path), options.page
    if options.text:
        return f" Run: pdftotext -f {page} -l {page} {path} -"
    render = f"pdftoppm -png -singlefile -scale-to {options.max_side} -f {page} {path} /tmp/page"
    return f" Run `{render}`, and view /tmp/page.png."


def without_sight() -> str:
    if shutil.which("tesseract"):
        return f"{_CANNOT_SEE} To read text in an image, run: tesseract IMAGE -"
    return f"{_CANNOT_SEE} If the task depends on what this one shows, tell the user so."


def view_image(options: argparse.Namespace) -> None:
    pillow = optional("PIL.Image")
    if not pillow:
        view_image_unscaled(options)
        return
    try:
        image = pillow.open(options.path)
    except pillow.UnidentifiedImageError:
        raise not_viewable(options.path) from None
    pages = getattr(image, "n_frames", 1)
    check_page(options, pages)
    image.seek(options.page - 1)
    which = f", frame {options.page} of {pages}" if pages > 1 else ""
    print(f"{options.path}: {image.format} image, {image.width}x{image.height} pixels{which}")
    if options.text:
        print(without_sight())
        return
    image.draft(None, (options.max_side, options.max_side))  # A large JPEG is then decoded in less memory.
    save(*encode(optional("PIL.ImageOps").exif_transpose(image), options), options)


def view_image_unscaled(options: argparse.Namespace) -> None:
    """Without Pillow, a whole PNG or JPEG file can still be passed on. Upstreams scale one that is somewhat large."""
    with open(options.path, "rb") as file:
        content = file.read(options.max_bytes + 1)
    if content.startswith(b"\x89PNG\r\n\x1a\n"):
        suffix, whole, size = "png", b"IEND" in content[-64:], struct.unpack(">II", content[16:24])
    elif content.startswith(b"\xff\xd8\xff"):
        suffix, whole, size = "jpg", b"\xff\xd9" in content[-64:], jpeg_size(content)
    else:
        raise Problem(f"{not_viewable(options.path)} Images other than PNG and JPEG need the Python package pillow.")
    check_page(options, 1)
    print(f"{options.path}: image, {size[0]}x{size[1]} pixels")
    if options.text:
        print(without_sight())
    elif len(content) > options.max_bytes or max(size) > 2 * options.max_side:
        raise Problem(
            "The image is too large to show, and scaling it needs the Python package pillow, which is not installed. "
            f"Make a copy of at most {options.max_side} pixels a side and {options.max_bytes} bytes, and view that."
        )
    elif not whole:
        raise Problem("The file is cut off. Make it again.")
    else:
        save(content, suffix, options)


def jpeg_size(content: bytes) -> tuple[int, int]:
    at = 2
    while content[at + 1] not in (0xC0, 0xC1, 0xC2):  # The markers of a frame's header.
        at += 2 + int.from_bytes(content[at + 2 : at + 4], "big")
    height, width = struct.unpack(">HH", content[at + 5 : at + 9])
    return width, height


def not_viewable(path: str) -> Problem:
    office = path.lower().endswith((".doc", ".docx", ".ppt", ".pptx", ".xls", ".xlsx", ".odt", ".odp", ".ods", ".svg"))
    if office and shutil.which("soffice"):
        converted = f"/tmp/{os.path.splitext(os.path.basename(path))[0]}.pdf"
        remedy = f"Run `soffice --headless --convert-to pdf --outdir /tmp {shlex.quote(path)}`, and view {converted}."
    else:
        remedy = "Convert it to PNG or PDF first."
    return Problem(f"{path} is not an image or a PDF that can be shown. {remedy}")


def check_page(options: argparse.Namespace, pages: int) -> None:
    if not 1 <= options.page <= pages:
        raise Problem(f"{options.path} has no page {options.page}. Choose a page from 1 to {pages}.")


def encode(image: Any, options: argparse.Namespace) -> tuple[bytes, str]:
    """PNG keeps text and lines sharp. A photograph is too large as PNG, and becomes JPEG."""
    if image.mode.startswith(("I", "F")):
        image = image.convert("F")
        factor = 255 / (image.getextrema()[1] or 1)  # `convert` would clip 16 bits, not scale them.
        image = image.point(lambda value: value * factor).convert("L")
    image = image.convert("RGBA")
    side = options.max_side
    while True:
        image.thumbnail((side, side))
        # Upstreams differ on what lies behind a transparent pixel, and black text on black cannot be read.
        flat = optional("PIL.Image").new("RGB", image.size, "white")
        flat.paste(image, mask=image)
        for kind, suffix in (("PNG", "png"), ("JPEG", "jpg")):
            buffer = io.BytesIO()
            flat.save(buffer, kind, quality=85)
            if buffer.tell() <= options.max_bytes or side == 1:
                return buffer.getvalue(), suffix
        side = max(max(image.size) * 3 // 4, 1)


def save(content: bytes, suffix: str, options: argparse.Namespace) -> None:
    """The file is named for its bytes, so that a replayed command prints the same."""
    os.makedirs(options.folder, exist_ok=True)
    for entry in os.scandir(options.folder):
        with suppress(OSError):
            if entry.name.startswith("view-") and entry.stat().st_mtime < time.time() - _KEEP_SECONDS:
                os.unlink(entry.path)
    path = f"{options.folder}/view-{hashlib.sha256(content).hexdigest()[:12]}.{suffix}"
    with open(f"{path}.{os.getpid()}", "wb") as file:
        file.write(content)
    os.replace(file.name, path)
    print(f"Rendered as {path}")


def view_text(options: argparse.Namespace) -> None:
    """Other agents read any file with a tool of this name, so models try it, and skills tell them to."""
    print(f"{options.path}: text", flush=True)
    with open(options.path, "rb") as file:
        shutil.copyfileobj(file, sys.stdout.buffer)


def view(options: argparse.Namespace) -> None:
    if not os.path.isfile(options.path):
        raise Problem(f"There is no file {options.path}. Find its path with: ls -R /mnt/data")
    with open(options.path, "rb") as file:
        head = file.read(1024)
    if b"%PDF-" in head:
        view_pdf(options)
    elif b"\0" in head or options.path.lower().endswith(".svg"):
        view_image(options)
    else:
        view_text(options)


def main() -> None:
    parser = argparse.ArgumentParser(prog="view-file", description=__doc__)
    parser.add_argument("path", type=os.path.expanduser)
    parser.add_argument("--page", type=int, default=1, help="of a PDF, or a frame of a GIF or TIFF")
    parser.add_argument("--text", action="store_true", help="render nothing")
    parser.add_argument("--max-side", type=int, default=DEFAULT_SIDE, help="in pixels")
    parser.add_argument("--max-bytes", type=int, default=DEFAULT_BYTES)
    parser.add_argument("--folder", default=FOLDER, help="where the rendering is kept, for ten minutes")
    options = parser.parse_args()
    try:
        view(options)
    except Problem as problem:
        sys.exit(str(problem))
    except Exception as error:  # Each library has its own errors for a damaged or encrypted file.
        sys.exit(f"{options.path} cannot be shown: {str(error) or type(error).__name__}. Repair it or make it again.")


if __name__ == "__main__":
    main()

"""Runs the importer in a process of its own, under caps on memory, time and output."""

import asyncio
import os
import re
import signal
import tempfile
from pathlib import Path

import msgspec
import structlog

from skillyard.errors import InvalidRequest, TooLarge
from skillyard.sizes import format_size
from skillyard.subprocesses import run_parser
from skillyard.tables.importer.messages import (
    OUT_OF_MEMORY,
    OUT_OF_SPACE,
    Answer,
    Input,
    Refusal,
    Sheets,
    Staged,
    StagingRequest,
)
from skillyard.tables.settings import TableSettings

_PROGRAM = Path(__file__).with_name("importer") / "main.py"
_PREVIEW_PROGRAM = _PROGRAM.with_name("preview.py")
_PREVIEW_SECONDS = 30

log = structlog.get_logger()


async def run_importer(request: StagingRequest, settings: TableSettings) -> Staged:
    names = ", ".join(given.name for given in request.inputs)
    try:
        process = await run_parser(
            _PROGRAM,
            msgspec.json.encode(request),
            seconds=settings.table_import_seconds,
            memory_bytes=settings.table_import_memory_bytes,
            file_bytes=settings.table_import_max_bytes,
            environment={"SQLITE_TMPDIR": os.path.dirname(request.database)},
        )
    except TimeoutError:
        raise TooLarge(
            f"Reading {names} took more than {settings.table_import_seconds} seconds. "
            "Split it, or raise SKILLYARD_TABLE_IMPORT_SECONDS.",
            code="import_too_slow",
        ) from None
    # The workbook reader is written in Rust, which aborts when it is refused memory.
    if process.returncode in (OUT_OF_MEMORY, -signal.SIGABRT):
        raise TooLarge(
            f"Reading {names} needs more than {format_size(settings.table_import_memory_bytes)} of memory. "
            "Save it as CSV, which needs little, or raise SKILLYARD_TABLE_IMPORT_MEMORY_BYTES.",
            code="import_out_of_memory",
        )
    if process.returncode == OUT_OF_SPACE:
        raise TooLarge(
            f"The tables of {names} do not fit in {format_size(settings.table_import_max_bytes)} "
            "(SKILLYARD_TABLE_IMPORT_MAX_BYTES), or the server's disk is full.",
            code="import_too_large",
        )
    if process.returncode:
        # Log only the stack, because an exception's message may quote the file.
        frames = re.findall(r'(\w+\.py)", line (\d+)', process.stderr.decode(errors="replace"))
        log.warning("importer failed", status=process.returncode, at=[":".join(frame) for frame in frames[-5:]])
        raise InvalidRequest(f"{names} could not be read. It may be damaged: save it again.", code="table_malformed")
    answer: Answer = msgspec.json.decode(process.stdout, type=Answer)
    if isinstance(answer, Refusal):
        raise InvalidRequest(answer.message, code=answer.code, param=answer.param)
    return answer


async def preview_sheets(content: bytes, name: str) -> Sheets | None:
    """The first cells of a file, as an import reads them before it types them. None if it cannot be read."""
    with tempfile.NamedTemporaryFile(prefix="skillyard-preview-") as file:
        await asyncio.to_thread(Path(file.name).write_bytes, content)
        request = msgspec.json.encode(Input(file.name, name, name))
        try:
            process = await run_parser(_PREVIEW_PROGRAM, request, seconds=_PREVIEW_SECONDS)
            return msgspec.json.decode(process.stdout, type=Sheets)
        except (TimeoutError, msgspec.DecodeError):
            return None

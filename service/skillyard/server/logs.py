"""One stream of structured logs on standard error. No prompt, command, file or secret belongs in it."""

import logging
import sys

import msgspec
import structlog

from skillyard.server.settings import ServerSettings


def configure(settings: ServerSettings) -> None:
    as_text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    processors: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if as_text else "iso", utc=not as_text),
        structlog.processors.format_exc_info,  # The prettier tracebacks show local variables.
    ]
    renderer = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, colors=sys.stderr.isatty())
        if as_text
        else structlog.processors.JSONRenderer(_json)
    )
    structlog.configure(
        processors=[*processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _StandardError(),
        cache_logger_on_first_use=True,
    )

    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=processors))
    # Below warnings, libraries log URLs and request bodies.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.getLogger("skillyard").setLevel(level)
    logging.getLogger("skillyard_workers").setLevel(level)
    logging.captureWarnings(True)


class _StandardError:
    def info(self, line: str) -> None:
        try:
            sys.stderr.write(line + "\n")
            sys.stderr.flush()
        except OSError:  # A full disk under the log must not fail requests.
            pass

    debug = warning = error = critical = exception = info


def _json(entry: object, **_: object) -> str:
    try:
        return msgspec.json.encode(entry, enc_hook=repr).decode()
    except UnicodeError:
        return msgspec.json.encode({"event": ascii(entry)}).decode()

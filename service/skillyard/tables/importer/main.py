"""The importer as a program for `run_parser`: it reads a `StagingRequest` and writes an `Answer`, both as JSON."""

import gc
import os
import sqlite3
import sys

import msgspec

from skillyard.errors import SkillyardError
from skillyard.tables.importer.messages import OUT_OF_MEMORY, OUT_OF_SPACE, Answer, Refusal, Staged, StagingRequest
from skillyard.tables.importer.samples import read_samples

# sqlite-utils imports these if they are installed, which costs up to a second and much of the memory allowed.
sys.modules.update(dict.fromkeys(["numpy", "pandas"]))  # type: ignore[arg-type]

from skillyard.tables.importer.staging import stage  # noqa: E402


def main() -> int:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=StagingRequest)
    if sys.platform != "win32":
        os.nice(5)
    gc.disable()  # Rows make no cycles, and looking for some among millions of them takes a third of the time.
    answer: Answer
    try:
        imported = stage(request)
        samples = read_samples(request.database, imported.tables, request.sample_rows) if request.sample_rows else {}
        answer = Staged(imported, samples)
    except SkillyardError as error:
        message = error.message.encode(errors="replace").decode()
        answer = Refusal(message=message, code=error.code, param=error.param)
    except UnicodeEncodeError:
        message = "The file holds half of a surrogate pair, which is not text. Mend it where it was made."
        answer = Refusal(message=message, code="table_malformed")
    except MemoryError:
        return OUT_OF_MEMORY
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            return OUT_OF_SPACE
        raise
    sys.stdout.buffer.write(msgspec.json.encode(answer))
    return 0

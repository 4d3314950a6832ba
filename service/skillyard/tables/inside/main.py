"""The program that the service runs. It reads one line of JSON, which for a merge is followed by the staging
database, and prints one JSON object.
"""

from __future__ import annotations

import json
import sqlite3
import sys
from typing import Any

from skillyard.tables.inside.merge import drop, merge
from skillyard.tables.inside.reading import list_tables, query
from skillyard.tables.inside.schema import Failure, cause_of

_BATCH_ROWS = 20


def _query_in_batches(request: dict[str, Any]) -> dict[str, Any]:
    """The service decodes a batch at a time, so that a million rows do not hold up its other requests."""
    result = query(request)
    rows = result.pop("rows")
    return {**result, "batches": [rows[start : start + _BATCH_ROWS] for start in range(0, len(rows), _BATCH_ROWS)]}


_VERBS = {"list": list_tables, "query": _query_in_batches, "merge": merge, "drop": drop}


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    try:
        answer = {"result": _VERBS[sys.argv[1]](request)}
    except Failure as failure:
        answer = {"failure": {"cause": failure.args[0], "detail": failure.args[1]}}
    except (sqlite3.Error, OSError) as error:
        answer = {"failure": {"cause": cause_of(error) or "damaged", "detail": str(error)}}
    sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False).encode("utf-8", "replace"))

"""Verifies every stored log's hash chain."""

from functools import partial

import sqlalchemy as sa

from skillyard.journal import logs
from skillyard.journal.events import first_fault
from skillyard.journal.schema import events
from skillyard.storage.catalog import Catalog
from skillyard.storage.check import Fault, Report, Use


async def check_logs(catalog: Catalog, report: Report) -> None:
    for project, log in await catalog.rows(sa.select(events.c.project, events.c.log).distinct()):
        report.logs += 1
        if message := await catalog.read(partial(_fault, project, log)):
            report.faults.append(Fault(problem="broken_log", project=project, message=message, used_by=[Use(log, "")]))


def _fault(project: str, log: str, db: sa.Connection) -> str | None:
    found = logs.read(db, project, log)
    # A log may continue one that its client keeps, so its first event's parent need not be here.
    return first_fault(found, outside=found[0].parent) if found else None

"""The figures of the usage chart."""

import math
from collections.abc import Sequence
from datetime import date, timedelta

from skillyard.projects.usage import UsageRow


def every_day(rows: Sequence[UsageRow], since: date, until: date) -> list[UsageRow]:
    """`rows` are grouped by day. Days with no use get a row of zeros, so that the time axis is even."""
    found = {row.day: row for row in rows}
    days = (str(since + timedelta(days=n)) for n in range((until - since).days + 1))
    return [
        found.get(day) or UsageRow(day=day, responses=0, input_tokens=0, output_tokens=0, commands=0) for day in days
    ]


def axis_top(highest: int) -> int:
    """A round number that is no less than `highest`, and whose half is whole."""
    unit: int = 10 ** int(math.log10(max(highest, 1)))
    return next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= highest)

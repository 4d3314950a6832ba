"""What was measured, and the table that shows it."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Result:
    """`limit` bounds the ratio of our median to the baseline's, or with no baseline our median itself.

    `of` takes the median's place.
    """

    work: str
    ours: list[float]
    baseline: str = ""
    theirs: list[float] | None = None
    limit: float | None = None
    unit: str = "s"
    of: Callable = statistics.median

    @property
    def median(self):
        return statistics.median(self.ours)

    @property
    def measure(self):
        return self.of(self.ours) / self.of(self.theirs) if self.theirs else self.of(self.ours)

    @property
    def holds(self):
        return self.limit is None or self.measure <= self.limit

    def cells(self):
        shown = ratio if self.theirs else self._amount
        target = ["", ""] if self.limit is None else [shown(self.limit), "yes" if self.holds else "**no**"]
        against = [self.baseline, *self._spread(self.theirs), ratio(self.measure)] if self.theirs else [""] * 4
        return [self.work, str(len(self.ours)), *self._spread(self.ours), *against, *target]

    def _spread(self, samples):
        return [self._amount(statistics.median(samples)), self._amount(p95(samples)) if len(samples) > 1 else ""]

    def _amount(self, value):
        if self.unit == "count":
            return f"{value:,.0f}"
        if self.unit in ("bytes", "size"):  # Of memory, and of anything else.
            return f"{value / 1e6:.{1 if value >= 1e6 else 2}f} MB"
        return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.{2 if value < 0.01 else 1}f} ms"


def p95(samples):
    return sorted(samples)[math.ceil(0.95 * len(samples)) - 1]


def ratio(value):
    return f"{value:.2f}×" if value >= 0.5 else f"1/{1 / value:.1f}"


def table(results):
    header = ["Work", "n", "p50", "p95", "Baseline", "p50", "p95", "Ratio", "At most", "Holds"]
    rule = ["---", "--:", "--:", "--:", "---", "--:", "--:", "--:", "--:", "---"]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *(result.cells() for result in results)])

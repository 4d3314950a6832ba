# Generated from ../aio/usage.py by `./run client`. Do not edit.
from collections.abc import Sequence
from datetime import date

from skillyard.client.sync.transport import Resource
from skillyard.client.types.usage import UsageReport


class Usage(Resource):
    def get(
        self, *, group_by: str | Sequence[str] = (), since: date | str | None = None, until: date | str | None = None
    ) -> UsageReport:
        """The project's totals by any of `day`, `key` and `model`. Days are in UTC, and `until` is included."""
        groups = group_by if isinstance(group_by, str) else ",".join(group_by)
        return self._http.get(UsageReport, "/usage", group_by=groups or None, since=since, until=until)

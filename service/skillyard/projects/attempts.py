"""Which requests have been started, so that a retry is not carried out a second time."""

import time

import sqlalchemy as sa

from skillyard.projects.schema import attempts
from skillyard.storage.catalog import Catalog
from skillyard.storage.prepared import insert_missing

SECONDS = 24 * 3600
_BEGIN = insert_missing(attempts)


class Attempts:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def begin(self, id: str, request_digest: str) -> str | None:
        """Record an attempt. If there has been one with this id, return the digest of that one's request."""

        def claim(db: sa.Connection) -> str | None:
            row = {"id": id, "request_digest": request_digest, "expires_at": int(time.time()) + SECONDS}
            if _BEGIN.run(db, row):
                return None
            return db.scalar(sa.select(attempts.c.request_digest).where(attempts.c.id == id)) or request_digest

        return await self._catalog.write(claim)

    async def forget(self, id: str) -> None:
        await self._catalog.execute(sa.delete(attempts).where(attempts.c.id == id))

    async def expire(self) -> None:
        await self._catalog.execute(sa.delete(attempts).where(attempts.c.expires_at < time.time()))

from collections.abc import AsyncIterator, Sequence

from skillyard.client.aio.transport import AsyncResource
from skillyard.client.types.base import Deleted
from skillyard.client.types.secrets import Secret
from skillyard.client.wire import listed, route


class AsyncSecrets(AsyncResource):
    async def set(self, name: str, value: str, *, domains: Sequence[str]) -> Secret:
        """Define or replace a secret that containers can send to these domains, and never see."""
        return await self._http.post(Secret, "/secrets", {"name": name, "value": value, "domains": listed(domains)})

    def list(self) -> AsyncIterator[Secret]:
        return self._http.pages(Secret, "/secrets", order="asc")

    async def get(self, name: str) -> Secret:
        return await self._http.get(Secret, route("secrets", name))

    async def delete(self, name: str) -> Deleted:
        return await self._http.delete(Deleted, route("secrets", name))

from collections.abc import AsyncIterator, Sequence

from skillyard.client.aio.transport import AsyncResource
from skillyard.client.types.keys import CreatedKey, Key
from skillyard.client.wire import given, route


class AsyncKeys(AsyncResource):
    async def create(
        self, scopes: str | Sequence[str], *, name: str | None = None, store_default: bool | None = None
    ) -> CreatedKey:
        """A key for this project, with any of the scopes read, publish, run and admin. Its secret is shown only now."""
        listed = [scopes] if isinstance(scopes, str) else [*scopes]
        return await self._http.post(CreatedKey, "/keys", given(scopes=listed, name=name, store_default=store_default))

    def list(self) -> AsyncIterator[Key]:
        """Revoked keys too."""
        return self._http.pages(Key, "/keys", order="asc")

    async def get(self, key_id: str) -> Key:
        return await self._http.get(Key, route("keys", key_id))

    async def revoke(self, key_id: str) -> Key:
        return await self._http.delete(Key, route("keys", key_id))

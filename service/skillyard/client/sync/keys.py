# Generated from ../aio/keys.py by `./run client`. Do not edit.
from collections.abc import Iterator, Sequence

from skillyard.client.sync.transport import Resource
from skillyard.client.types.keys import CreatedKey, Key
from skillyard.client.wire import given, route


class Keys(Resource):
    def create(
        self, scopes: str | Sequence[str], *, name: str | None = None, store_default: bool | None = None
    ) -> CreatedKey:
        """A key for this project, with any of the scopes read, publish, run and admin. Its secret is shown only now."""
        listed = [scopes] if isinstance(scopes, str) else [*scopes]
        return self._http.post(CreatedKey, "/keys", given(scopes=listed, name=name, store_default=store_default))

    def list(self) -> Iterator[Key]:
        """Revoked keys too."""
        return self._http.pages(Key, "/keys", order="asc")

    def get(self, key_id: str) -> Key:
        return self._http.get(Key, route("keys", key_id))

    def revoke(self, key_id: str) -> Key:
        return self._http.delete(Key, route("keys", key_id))

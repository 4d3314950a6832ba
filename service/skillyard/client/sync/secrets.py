# Generated from ../aio/secrets.py by `./run client`. Do not edit.
from collections.abc import Iterator, Sequence

from skillyard.client.sync.transport import Resource
from skillyard.client.types.base import Deleted
from skillyard.client.types.secrets import Secret
from skillyard.client.wire import listed, route


class Secrets(Resource):
    def set(self, name: str, value: str, *, domains: Sequence[str]) -> Secret:
        """Define or replace a secret that containers can send to these domains, and never see."""
        return self._http.post(Secret, "/secrets", {"name": name, "value": value, "domains": listed(domains)})

    def list(self) -> Iterator[Secret]:
        return self._http.pages(Secret, "/secrets", order="asc")

    def get(self, name: str) -> Secret:
        return self._http.get(Secret, route("secrets", name))

    def delete(self, name: str) -> Deleted:
        return self._http.delete(Deleted, route("secrets", name))

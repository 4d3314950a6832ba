"""The checks that a request passes before it is handled, whichever way it came in."""

from skillyard.fairness import work_for
from skillyard.projects.callers import Caller, Permission
from skillyard.projects.keys import Keys
from skillyard.projects.quotas import Quotas


class Admission:
    """Call `authenticate`, then `admit`. They are two steps so that a refusal can be logged with its caller."""

    def __init__(self, keys: Keys, quotas: Quotas) -> None:
        self._keys = keys
        self._quotas = quotas

    async def authenticate(self, api_key: str) -> Caller:
        return await self._keys.authenticate(api_key)

    async def admit(self, caller: Caller, needs: Permission, *, stores: bool) -> None:
        """Check the key's scopes, the rate limit and, for a request that `stores` data, the storage quota."""
        work_for(caller.project)
        caller.require(needs)
        self._quotas.count_request(caller.project)
        await self.permit(caller, needs, stores=stores)

    async def permit(self, caller: Caller, needs: Permission, *, stores: bool) -> None:
        """For a request that has been admitted and counted, once its body has told what it needs."""
        caller.require(needs)
        if stores:
            await self._quotas.check_storage(caller.project)

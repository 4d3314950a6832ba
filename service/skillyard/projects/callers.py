"""Who is asking, and what they may do."""

from enum import Enum
from typing import Literal

from msgspec import Struct

from skillyard.errors import Forbidden

DEFAULT_PROJECT = "default"

Scope = Literal["read", "publish", "run", "admin"]


class Permission(Enum):
    """What an operation needs. Each value lists the scopes that grant it."""

    READ_SKILLS = ("read", "publish", "run", "admin")
    PUBLISH = ("publish", "admin")
    READ = ("read", "run", "admin")
    RUN = ("run", "admin")
    ADMIN = ("admin",)


class Caller(Struct, frozen=True):
    project: str
    key_id: str
    scopes: frozenset[str]
    store_default: bool | None = None
    """Whether a request that leaves `store` out is stored. None leaves that to the server's setting."""

    def may(self, permission: Permission) -> bool:
        return not self.scopes.isdisjoint(permission.value)

    def require(self, permission: Permission) -> None:
        if not self.may(permission):
            raise Forbidden(
                f"This needs a key with the scope {' or '.join(permission.value)}; "
                f"yours has {', '.join(sorted(self.scopes))}.",
                code="insufficient_scope",
            )

from skillyard.client.types.base import Record


class Key(Record, kw_only=True):
    id: str
    project: str
    name: str | None
    scopes: list[str]
    store_default: bool | None
    created_at: int
    revoked_at: int | None


class CreatedKey(Key, kw_only=True):
    secret: str

    def __repr__(self) -> str:
        """Without the secret, since a repr ends up in logs and tracebacks."""
        return f"CreatedKey(id={self.id!r}, name={self.name!r}, scopes={self.scopes!r})"

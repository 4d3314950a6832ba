"""API keys. Only their hashes are stored, and a project exists for as long as a key names it."""

import re
import secrets
import time
from collections.abc import Collection
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from msgspec import Meta, Struct
from msgspec.structs import asdict

from skillyard.errors import InvalidRequest, NotFound, RateLimited, Unauthenticated
from skillyard.ids import new_id
from skillyard.paging import Page, PageRequest
from skillyard.projects.callers import DEFAULT_PROJECT, Caller, Scope
from skillyard.projects.schema import api_keys
from skillyard.storage.catalog import Catalog, serialize
from skillyard.storage.digests import digest_of

MAX_KEYS = 1000

# Project names become folder names and object keys.
_PROJECT = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
# The longest that a revoked key goes on working.
_CACHE_SECONDS = 1.0

_OPERATOR = Caller(DEFAULT_PROJECT, "key_operator", frozenset({"admin"}))


class NewKey(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An unknown field is refused, so that nobody takes a key to be narrower than it is, or of another project."""

    scopes: Annotated[list[Scope], Meta(min_length=1, max_length=100)]
    name: Annotated[str, Meta(max_length=256, pattern=r"^[^\x00]*$")] | None = None
    store_default: Annotated[
        bool | None, Meta(description="Whether to store a response that leaves `store` out. Null: as the server does.")
    ] = None


class Key(Struct, frozen=True):
    id: str
    project: str
    name: str | None
    scopes: list[str]
    created_at: int
    revoked_at: int | None
    store_default: bool | None = None
    object: Literal["api_key"] = "api_key"


class CreatedKey(Key, frozen=True, kw_only=True):
    """Only the hash of `secret` is stored, so it cannot be shown again."""

    secret: str


def new_secret() -> str:
    return f"sk-yard-{secrets.token_hex(24)}"


def token_digest(token: str) -> str:
    """What is stored of a key's secret or a feed's token. Those are long and random, so a fast hash is enough."""
    return digest_of(token.encode("utf-8", "replace"))


class Keys:
    def __init__(self, catalog: Catalog, operator_secret: str | None = None) -> None:
        """`operator_secret` is an admin key for the default project that lives in the settings, not the catalog."""
        self._catalog = catalog
        self._operator_digest = operator_secret and token_digest(operator_secret)
        self._recent: dict[str, tuple[float, Caller]] = {}

    async def create(
        self, project: str, scopes: Collection[Scope], name: str | None = None, *, store_default: bool | None = None
    ) -> tuple[Key, str]:
        """The new key and its secret, which cannot be retrieved later."""
        if not _PROJECT.fullmatch(project):
            raise InvalidRequest(
                f"{project!r} cannot name a project. Use up to 63 lower-case letters, digits, hyphens and underscores.",
                code="invalid_project",
            )
        return await self._catalog.write(lambda db: _insert(db, project, scopes, name, store_default))

    async def issue(self, project: str, new: NewKey) -> CreatedKey:
        """Make a key at the request of one of the project's admins. Unlike the operator, they are held to a limit."""

        def write(db: sa.Connection) -> tuple[Key, str]:
            serialize(db, f"keys:{project}")
            valid = sa.select(sa.func.count()).where(api_keys.c.project == project, api_keys.c.revoked_at.is_(None))
            if db.execute(valid).scalar_one() >= MAX_KEYS:
                raise RateLimited(
                    f"A project can have {MAX_KEYS:,} valid keys. Revoke one first.", code="too_many_keys", retry=False
                )
            return _insert(db, project, new.scopes, new.name, new.store_default)

        key, secret = await self._catalog.write(write)
        return CreatedKey(**asdict(key), secret=secret)

    async def authenticate(self, secret: str) -> Caller:
        digest = token_digest(secret)
        if digest == self._operator_digest:
            return _OPERATOR
        return await self._caller(api_keys.c.secret_digest, digest)

    async def caller(self, key_id: str) -> Caller:
        """The caller behind a key that has been authenticated before, provided that it is still valid."""
        return _OPERATOR if key_id == _OPERATOR.key_id else await self._caller(api_keys.c.id, key_id)

    async def _caller(self, column: sa.Column[str], value: str) -> Caller:
        now = time.monotonic()
        if (recent := self._recent.get(value)) and now - recent[0] < _CACHE_SECONDS:
            return recent[1]
        row = await self._catalog.row(sa.select(api_keys).where(column == value, api_keys.c.revoked_at.is_(None)))
        if row is None:
            raise Unauthenticated("This API key is not valid here, or has been revoked.", code="invalid_api_key")
        caller = Caller(row.project, row.id, frozenset(row.scopes.split()), row.store_default)
        self._recent[value] = now, caller
        return caller

    async def list(self, project: str | None = None) -> list[Key]:
        query = sa.select(api_keys).order_by(api_keys.c.id)
        if project is not None:
            query = query.where(api_keys.c.project == project)
        return [_key(row) for row in await self._catalog.rows(query)]

    async def page(self, project: str, request: PageRequest) -> Page[Key]:
        query = request.narrow(sa.select(api_keys).where(api_keys.c.project == project), api_keys.c.id)
        return Page.of([_key(row) for row in await self._catalog.rows(query)], request)

    async def get(self, project: str, key_id: str) -> Key:
        if (row := await self._catalog.row(sa.select(api_keys).where(_is(project, key_id)))) is None:
            raise _not_found(key_id)
        return _key(row)

    async def revoke(self, project: str | None, key_id: str) -> Key:
        """A `project` of None is for the operator, and finds the key in any project."""
        revoked_at = sa.func.coalesce(api_keys.c.revoked_at, int(time.time()))
        statement = sa.update(api_keys).where(_is(project, key_id)).values(revoked_at=revoked_at)
        row = await self._catalog.write(lambda db: db.execute(statement.returning(api_keys)).first())
        if row is None:
            raise _not_found(key_id)
        self._recent.clear()
        return _key(row)


def _insert(
    db: sa.Connection, project: str, scopes: Collection[Scope], name: str | None, store_default: bool | None
) -> tuple[Key, str]:
    secret = new_secret()
    statement = sa.insert(api_keys).values(
        id=new_id("key"),
        project=project,
        name=name,
        scopes=" ".join(sorted(set(scopes))),
        secret_digest=token_digest(secret),
        created_at=int(time.time()),
        store_default=store_default,
    )
    return _key(db.execute(statement.returning(api_keys)).one()), secret


def _is(project: str | None, key_id: str) -> sa.ColumnElement[bool]:
    return (api_keys.c.id == key_id) & (sa.true() if project is None else api_keys.c.project == project)


def _not_found(key_id: str) -> NotFound:
    return NotFound(
        f"There is no key {key_id!r}. `skillyard keys list` and GET /v1/keys show them.", code="key_not_found"
    )


def _key(row: sa.Row[*tuple[Any, ...]]) -> Key:
    return Key(row.id, row.project, row.name, row.scopes.split(), row.created_at, row.revoked_at, row.store_default)

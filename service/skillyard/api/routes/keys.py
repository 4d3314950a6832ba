from litestar import Router, delete, get, post
from litestar.params import FromPath, JSONBody

from skillyard.api.handlers import Caller, Paging, Permission, Wired
from skillyard.paging import Page
from skillyard.projects.keys import CreatedKey, Key, NewKey


@post("/", operation_id="createKey", status_code=200, needs=Permission.ADMIN)
async def create_key(data: JSONBody[NewKey], services: Wired, caller: Caller) -> CreatedKey:
    """Make an API key for the caller's own project. Its secret is shown only in this reply."""
    return await services.keys.issue(caller.project, data)


@get("/", operation_id="listKeys", needs=Permission.ADMIN)
async def list_keys(services: Wired, caller: Caller, paging: Paging) -> Page[Key]:
    """List the project's keys, revoked ones too, without their secrets."""
    return await services.keys.page(caller.project, paging)


@get("/{key_id:str}", operation_id="getKey", needs=Permission.ADMIN)
async def get_key(key_id: FromPath[str], services: Wired, caller: Caller) -> Key:
    """Describe a key, without its secret."""
    return await services.keys.get(caller.project, key_id)


@delete("/{key_id:str}", operation_id="revokeKey", status_code=200, needs=Permission.ADMIN)
async def revoke_key(key_id: FromPath[str], services: Wired, caller: Caller) -> Key:
    """Revoke a key. Every replica refuses it within a second. It stays in the list, with `revoked_at`."""
    return await services.keys.revoke(caller.project, key_id)


router = Router("/keys", tags=["Keys"], route_handlers=[create_key, list_keys, get_key, revoke_key])

import pytest

from skillyard import Client
from skillyard.client.errors import Forbidden, RateLimited, Unauthenticated
from skillyard.projects import keys
from tests.rigs.responses import refusal


def test_an_admin_makes_lists_and_revokes_its_projects_keys(api, model_server):
    with Client(api.url, api.key) as admin:
        made = admin.keys.create(["run", "read", "run"], name="App", store_default=True)
        assert (made.project, made.scopes, made.secret in repr(made)) == (api.project, ["read", "run"], False)
        described = {name: value for name, value in made.to_dict().items() if name != "secret"}
        assert admin.keys.get(made.id).to_dict() == list(admin.keys.list())[1].to_dict() == described

        with Client(api.url, made.secret) as app:
            assert app.openai.responses.create(model=model_server.script("Hi.").name, input="Go.").store
            with pytest.raises(Forbidden):
                app.keys.create("admin")
            revoked = admin.keys.revoke(made.id)
            with pytest.raises(Unauthenticated):
                app.usage.get()
        assert revoked.revoked_at and admin.keys.revoke(made.id) == admin.keys.get(made.id) == revoked


def test_a_retry_gets_the_same_key_and_its_secret_is_not_on_disk(api):
    first, again = (api.post("/keys", {"scopes": ["read"]}, headers={"idempotency-key": "a"}) for _ in range(2))
    assert first == again and len(api.get("/keys")["data"]) == 2
    written = [api.server.log_path, *api.server.data_dir.glob("catalog.db*")]
    assert [path for path in written if first["secret"].encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"scopes": []}, "scopes"),
        ({"scopes": ["root"]}, "root"),
        ({"scopes": ["read"], "project": "default"}, "project"),
        ({"scopes": ["read"], "name": "a\0"}, "name"),
    ],
)
def test_a_bad_request_makes_no_key(api, body, cause):
    assert cause in refusal(api, "/keys", **body)["message"]
    assert len(api.get("/keys")["data"]) == 1


@pytest.mark.anyio
async def test_only_a_projects_own_valid_keys_count_toward_its_limit(storage, monkeypatch):
    monkeypatch.setattr(keys, "MAX_KEYS", 1)
    service, new = keys.Keys(storage.catalog), keys.NewKey(scopes=["read"])
    first = await service.issue("ours", new)
    await service.issue("theirs", new)
    with pytest.raises(RateLimited, match="Revoke one first"):
        await service.issue("ours", new)
    await service.revoke("ours", first.id)
    assert (await service.issue("ours", new)).revoked_at is None

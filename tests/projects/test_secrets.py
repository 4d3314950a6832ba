import json
import stat

import pytest

from skillyard.errors import Damaged
from skillyard.projects.cipher import Cipher

VALUE = "tok-5b1e0c77a9d24f36"
SECRET = {"name": "API_KEY", "value": VALUE, "domains": ["API.example.com", "*.example.org"]}


def test_a_secret_is_described_but_never_shown_or_stored_in_the_clear(api):
    replies = [api.post("/secrets", SECRET), api.get("/secrets/API_KEY"), api.get("/secrets")["data"][0]]
    assert [reply["domains"] for reply in replies] == [["*.example.org", "api.example.com"]] * 3
    assert VALUE not in json.dumps(replies) + api.server.log
    assert not any(VALUE.encode() in path.read_bytes() for path in api.server.data_dir.glob("catalog.db*"))
    assert stat.S_IMODE((api.server.data_dir / "secret-key").stat().st_mode) == 0o600


def test_only_an_admin_of_the_project_changes_its_secrets(api):
    api.post("/secrets", SECRET)
    runner, stranger = api.server.project(api.project, scopes=["run"]), api.server.project()
    assert runner.get("/secrets")["first_id"] == "API_KEY"
    assert runner.http.post("/secrets", json=SECRET).status_code == 403
    assert runner.http.delete("/secrets/API_KEY").status_code == 403
    assert stranger.get("/secrets")["data"] == []
    assert stranger.http.delete("/secrets/API_KEY").status_code == 404


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"name": VALUE}, "invalid_secret_name"),
        ({"value": " \n"}, "invalid_secret_value"),
        ({"value": f"{VALUE}\r\nX-Other: 1"}, "invalid_secret_value"),
        ({"value": VALUE * 500}, "invalid_secret_value"),
        ({"domains": ["*"]}, "invalid_domain"),
        ({"domains": ["https://example.com/"]}, "invalid_domain"),
        ({"domains": []}, "invalid_request"),
    ],
)
def test_a_bad_secret_is_refused_without_quoting_its_value(api, change, code):
    reply = api.http.post("/secrets", json=SECRET | change)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, code)
    assert VALUE not in reply.text


def test_the_command_line_sets_lists_and_deletes(api):
    api.post("/secrets", SECRET)
    api.cli("secrets", "set", "API_KEY", "--domain", "new.example.com", input=f"\ufeff{VALUE}\r\n")
    assert api.cli("secrets", "list").stdout.splitlines()[1].split()[::3] == ["API_KEY", "new.example.com"]
    assert json.loads(api.cli("secrets", "delete", "API_KEY", "--json").stdout)["deleted"]
    assert api.get("/secrets")["data"] == []


def test_a_ciphertext_opens_only_in_its_place_and_under_its_key():
    old = Cipher("the old key")
    sealed = old.encrypt(VALUE, "project", "a")
    assert sealed != old.encrypt(VALUE, "project", "a")
    assert Cipher("the new key", ["the old key"]).decrypt(sealed, "project", "a") == VALUE
    for cipher, text, place in [(old, sealed, "b"), (Cipher("the new key"), sealed, "a"), (old, sealed[:-8], "a")]:
        with pytest.raises(Damaged, match="SKILLYARD_PREVIOUS_SECRET_KEYS"):
            cipher.decrypt(text, "project", place)


def test_a_stored_ciphertext_stays_readable():
    stored = "v1.4212768d.tn48ZugKU-PCz_8LZGEk3gadWmFJoreM0qHu0aRZfFI_0XQ="
    assert Cipher("0123456789abcdef").decrypt(stored, "policy", "default", "example.com", "API_KEY") == "hunter2"

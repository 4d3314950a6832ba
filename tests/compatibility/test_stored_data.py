"""What each release stored opens whole."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from skillyard.cli.main import skillyard as command_line
from skillyard.storage import leases
from skillyard.storage.reading import read_storage
from skillyard.storage.settings import StorageSettings
from tests.compatibility.release import RELEASED, answer
from tests.rigs.containers import Box
from tests.rigs.model_server import shell
from tests.rigs.service import Api, skillyard
from tests.rigs.story import FACT, STAMP, TOTAL, acting, respond


def unpacked(release, folder):
    with tarfile.open(release) as tar:
        tar.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module", params=sorted(RELEASED.glob("*.tar.xz")), ids=lambda path: path.name)
def frozen(request, tmp_path_factory):
    return unpacked(request.param, tmp_path_factory.mktemp("frozen"))


@pytest.fixture(params=["0.1.0", "0.1.1", "0.1.2"])
def outdated(request, tmp_path):
    """A release whose catalog needs an upgrade."""
    return unpacked(RELEASED / f"{request.param}.tar.xz", tmp_path / "frozen")


def holds(new, old):
    """Later releases may add fields."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return isinstance(new, list) and len(new) == len(old) and all(map(holds, new, old))
    return new == old


def assert_goes_on(api, model_server, last_response_id):
    script = acting(model_server, shell(f"{TOTAL}; {STAMP} again; cat ~/note"), "Done.")
    respond(api, script, "Go on.", previous_response_id=last_response_id)
    assert FACT in script.requests[0].text
    assert "42\nstamped again\nat home" in script.requests[-1].results[-1]


def dump(data_dir):
    with closing(sqlite3.connect(data_dir / "catalog.db")) as db:
        return [line for line in db.iterdump() if not line.startswith('INSERT INTO "leases"')]


@pytest.mark.slow
def test_commands_that_only_read_do_not_upgrade_the_catalog(outdated, tmp_path):
    data, backup = outdated / "data", tmp_path / "backup"
    before = (data / "catalog.db").read_bytes()
    for words, shown in [
        (["check"], "no damage"),
        (["gc", "--dry-run"], "Would delete"),
        (["keys", "list"], "key_"),
        (["usage", "--all-projects"], "stores"),
        (["storage", "backup", str(backup)], "no damage"),
    ]:
        done = CliRunner().invoke(command_line, [*words, "--data-dir", str(data)], catch_exceptions=False)
        assert done.exit_code == 0 and shown in done.output, done.output
    assert (data / "catalog.db").read_bytes() == before
    assert dump(backup) == dump(data)


@pytest.mark.slow
@pytest.mark.anyio
async def test_an_earlier_server_cannot_collect_while_a_copy_of_its_catalog_is_read(outdated):
    server = sa.create_engine(f"sqlite:///{outdated / 'data/catalog.db'}", isolation_level="AUTOCOMMIT")
    with server.connect() as db:
        lease = f"collect:{db.scalar(sa.text('SELECT project FROM blobs'))}"
        async with read_storage(StorageSettings(data_dir=outdated / "data")):
            assert leases.is_held(db, lease)
        assert not leases.is_held(db, lease)
    server.dispose()


@pytest.mark.services
def test_an_outdated_catalog_in_postgresql_is_refused_with_the_way_to_upgrade(postgres, tmp_path):
    import psycopg

    with psycopg.connect(url := postgres.database()) as db:
        db.execute("CREATE TABLE alembic_version AS SELECT '0008' AS version_num")
    done = CliRunner().invoke(command_line, ["check", "--data-dir", str(tmp_path)], env={"SKILLYARD_DATABASE_URL": url})
    assert done.exit_code != 0 and "skillyard storage init" in done.output


@pytest.mark.slow
def test_a_data_folder_opens_whole(frozen, start_server, model_server, tmp_path):
    facts = json.loads((frozen / "facts.json").read_text())
    server = start_server(data_dir=shutil.copytree(frozen / "data", tmp_path / "data"), **model_server.settings)
    server.admin("check")
    api = Api(server, facts["key"])
    assert [path for path, old in facts["answers"].items() if not holds(answer(api, path), old)] == []

    *_trials, conversation, story = api.get("/sessions")["data"]
    assert (conversation["title"], conversation["status"]) == ("Héllo.", None)
    assert (story["title"], story["status"]) == ("Add up the sales.", "completed")
    assert story["model"] and story["usage"]["total_tokens"]
    assert api.get("/sessions", status="completed", search="stamp")["data"] == [story]

    box = Box(api, facts["container_id"])
    assert box.run(r"""./link; cat $'\xff'; ls -d empty; test -n "$INLINE" """) == "ran\nodd\nempty\n"
    assert_goes_on(api, model_server, facts["last_response_id"])
    for container in api.get("/containers")["data"]:
        assert api.post(f"/containers/{container['id']}/prune")["kept_captures"] == 1
    assert_goes_on(api, model_server, facts["last_response_id"])
    api.delete(f"/containers/{api.get('/containers', order='asc')['first_id']}")
    assert_goes_on(api, model_server, facts["last_response_id"])

    skill = f"/skills/{api.get('/skills', order='asc')['first_id']}"
    assert api.http.put(f"{skill}/labels/kept", json={"version": "default"}).is_success
    again = {"files": ("skill.zip", api.http.get(f"{skill}/versions/kept/content").content)}
    api.post(f"{skill}/versions", files=again, data={"source": "example.com/skills"})
    assert {"labelled", "source_set"} <= {entry["action"] for entry in api.get(f"{skill}/history")["data"]}
    assert any(counts["commands"] for counts in api.get(f"{skill}/usage")["data"])
    api.close()
    server.admin("check")


def test_an_archive_verifies_and_can_be_continued(frozen, server, model_server):
    for archive in [frozen / "session.tar", *frozen.glob("session-*.tar")]:
        skillyard("sessions", "verify", archive)
        api = server.project()
        imported = api.post("/sessions/import", content=archive.read_bytes())
        assert_goes_on(api, model_server, imported["last_response_id"])

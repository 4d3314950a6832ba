import json
import secrets
import threading

import pytest

from skillyard.storage import refs
from tests.rigs.containers import Box
from tests.rigs.model_server import HOSTED_SHELL, shell
from tests.rigs.packages import skill_zip
from tests.rigs.service import Api, skillyard


def provision(server, model_server):
    """Something of every kind. Returns a function that asserts that a server still has it all."""
    api = server.project("team")
    skill = api.post("/skills", files={"files": skill_zip(files={"fact.txt": "报告"})})
    file = api.post("/files", files={"file": ("a.bin", bytes(range(256)))}, data={"purpose": "user_data"})
    box = Box.create(api, skills=[{"type": "skill_reference", "skill_id": "demo"}])
    box.run("echo kept > note.txt; seq 400000 > large; seq 20 | split -l 1; sha256sum large x* > sums")
    script = model_server.script(shell("echo 42 > answer.txt"), "Done.")
    response = api.post("/responses", {"model": script.name, "input": "Go.", "tools": [HOSTED_SHELL], "store": True})
    paths = [f"/skills/{skill['id']}", "/skills/demo/content", f"/files/{file['id']}/content"]
    paths += [f"/responses/{response['id']}", f"/artifacts/{response['artifacts'][0]['digest']}"]
    before = [api.http.get(path).raise_for_status().content for path in paths]

    def assert_kept(other):
        again = Api(other, api.key, "team")
        assert [again.http.get(path).content for path in paths] == before
        reading = "sha256sum --check --quiet sums && cat note.txt /skills/demo/fact.txt"
        done = again.post(f"/containers/{box.id}/exec", {"commands": [reading]})
        assert done["output"][0]["stdout"] == "kept\n报告"
        again.close()

    return assert_kept


@pytest.mark.slow
def test_a_backup_taken_beside_uploads_and_collection_can_be_served(start_server, model_server, tmp_path):
    server = start_server(gc_interval_seconds=0.05, **model_server.settings)
    assert_kept, finished = provision(server, model_server), threading.Event()

    def churn():
        while not finished.is_set():
            server.api.post("/skills", files={"files": skill_zip(files={"n": secrets.token_hex()})})
            if len(server.api.get("/skills")["data"]) > 2:
                server.api.delete("/skills/demo")

    (worker := threading.Thread(target=churn)).start()
    try:
        report = json.loads(server.admin("storage", "backup", tmp_path / "backup", "--json").stdout)
    finally:
        finished.set()
        worker.join()
    server.stop()
    assert report["ok"]
    assert (tmp_path / "backup/secret-key").read_text() == (server.data_dir / "secret-key").read_text()
    assert_kept(start_server(data_dir=tmp_path / "backup"))


@pytest.mark.services
def test_an_installation_moves_to_postgresql_and_s3_and_is_restored_from_a_backup_of_them(
    start_server, model_server, postgres, minio, tmp_path
):
    def move(data_dir, settings, **options):
        env = minio.environment | {f"SKILLYARD_{name.upper()}": value for name, value in settings.items()}
        return skillyard("storage", "migrate", "--data-dir", data_dir, "--json", env=env, **options)

    def new_home():
        return {"database_url": postgres.database(), "blob_url": f"s3://new-{secrets.token_hex(4)}/yard"}

    embedded, home = start_server(**model_server.settings), new_home()
    assert_kept = provision(embedded, model_server)
    assert "Stop it first" in move(embedded.data_dir, home, check=False).stderr
    embedded.stop()
    first, second = (json.loads(move(embedded.data_dir, home).stdout) for _ in range(2))
    assert first["ok"] and first["blobs"] > first["copied_blobs"] > 0
    assert (second["ok"], second["copied_rows"], second["copied_blobs"]) == (True, 0, 0)

    key = (embedded.data_dir / "secret-key").read_text().strip()
    moved = start_server(env=minio.environment, secret_key=key, **home)
    assert_kept(moved)
    assert "already holds other data" in move(embedded.data_dir, home, check=False).stderr

    moved.admin("storage", "backup", tmp_path / "backup")
    moved.stop()
    move(tmp_path / "backup", home := new_home())
    assert_kept(start_server(env=minio.environment, secret_key=key, **home))


@pytest.mark.services
@pytest.mark.anyio
async def test_the_blobs_and_the_catalog_can_move_one_after_the_other(storage, postgres, minio):
    async with storage.blobs.pinned("p") as pins:
        blob = await pins.put(b"content")
        await storage.catalog.write(lambda db: refs.hold(db, "p", "owner", blobs=[blob.digest]))
    env, copied = dict(minio.environment), []
    for name, url in (
        ("SKILLYARD_BLOB_URL", f"s3://{minio.bucket()}"),
        ("SKILLYARD_DATABASE_URL", postgres.database()),
    ):
        env[name] = url
        report = json.loads(skillyard("storage", "migrate", "--data-dir", storage.data_dir, "--json", env=env).stdout)
        copied.append((report["copied_blobs"], report["copied_rows"], report["refs"], report["ok"]))
    # The rows are the blob, its ref, and the candidate for collection that its pin left behind.
    assert copied == [(1, 0, 1, True), (0, 3, 1, True)]


@pytest.mark.anyio
async def test_a_backup_of_a_damaged_store_fails_and_names_the_damage(storage, tmp_path):
    async with storage.blobs.pinned("p") as pins:
        blob = await pins.put(b"content")
        await storage.catalog.write(lambda db: refs.hold(db, "p", "owner", blobs=[blob.digest]))
    next(storage.data_dir.rglob(blob.digest.removeprefix("sha256:"))).write_bytes(b"contenu")
    done = skillyard("storage", "backup", tmp_path / "backup", "--data-dir", storage.data_dir, check=False)
    assert done.returncode == 1
    assert f"missing {blob.digest}" in done.stdout
    again = skillyard("storage", "backup", tmp_path / "backup", "--data-dir", storage.data_dir, check=False)
    assert "not empty" in again.stderr

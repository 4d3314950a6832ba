import io
import json
import random
import secrets
import socket

import pytest

from skillyard.errors import Unavailable
from skillyard.storage.digests import digest_of
from tests.rigs.containers import Box
from tests.rigs.packages import skill_zip, unzipped
from tests.rigs.seaweedfs import BUCKET
from tests.rigs.service import skillyard
from tests.rigs.stores import Meter, holds, write_small_files
from tests.storage.blobstore_contract import BlobStoreContract, put, read

pytestmark = pytest.mark.services


@pytest.fixture
def open_store(monkeypatch):
    from skillyard.storage.s3 import S3Store

    def open_(environment, bucket):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return S3Store(f"s3://{bucket}/{secrets.token_hex(4)}/blobs")

    return open_


def objects(minio, bucket):
    client = minio.client()
    return {
        found.object_name: client.get_object(bucket, found.object_name).data
        for found in client.list_objects(bucket, recursive=True)
    }


class S3Contract(BlobStoreContract):
    def test_a_file_too_large_for_one_request_goes_in_parts(self, store, tmp_path):
        from skillyard.storage.s3 import MULTIPART_BYTES

        content = random.Random(1).randbytes(1 << 20) * (MULTIPART_BYTES >> 20) + b"and more"
        (tmp_path / "large").write_bytes(content)
        store.put("p", digest_of(content), tmp_path / "large")
        assert digest_of(read(store, digest_of(content))) == digest_of(content)

    def test_reading_past_the_end_gives_nothing(self, store):
        assert read(store, put(store, b"short"), start=9) == b""


class TestMinio(S3Contract):
    @pytest.fixture
    def store(self, minio, open_store):
        return open_store(minio.environment, minio.bucket())

    def test_putting_again_mends_a_damaged_copy(self, store, minio):
        """MinIO refuses bytes that are not their digest's, so the damage is done with its own client."""
        put(store, b"right")
        (key,) = objects(minio, store.bucket)
        minio.client().put_object(store.bucket, key, io.BytesIO(b"wrong"), 5)
        assert read(store, put(store, b"right")) == b"right"

    def test_bytes_that_changed_on_the_way_are_not_stored(self, store, minio):
        with pytest.raises(Unavailable, match="ChecksumMismatch"):
            store.put("p", digest_of(b"right"), b"wrong")
        assert objects(minio, store.bucket) == {}


class TestSeaweedFS(S3Contract):
    @pytest.fixture
    def store(self, seaweedfs, open_store):
        store = open_store(seaweedfs, BUCKET)
        store.prepare()
        return store


def test_init_makes_a_bucket_once_and_leaves_it_empty(minio, tmp_path):
    bucket = f"new-{secrets.token_hex(4)}"
    env = minio.environment | {"SKILLYARD_BLOB_URL": f"s3://{bucket}"}
    made = [json.loads(skillyard("storage", "init", "--json", env=env, cwd=tmp_path).stdout) for _ in range(2)]
    assert [each["bucket"]["created"] for each in made] == [True, False]
    assert objects(minio, bucket) == {}


def test_init_notices_a_bucket_that_would_keep_erased_data(minio, open_store):
    from minio.versioningconfig import VersioningConfig

    bucket = minio.bucket()
    assert open_store(minio.environment, bucket).prepare().warnings == []
    for status in ("Enabled", "Suspended"):
        minio.client().set_bucket_versioning(bucket, VersioningConfig(status))
        assert open_store(minio.environment, bucket).prepare().versioned


def test_a_missing_bucket_and_a_wrong_key_are_named(minio, open_store):
    with pytest.raises(Unavailable, match="skillyard storage init"):
        open_store(minio.environment, "absent").open("p", digest_of(b""))
    with pytest.raises(Unavailable, match="SignatureDoesNotMatch"):
        open_store(minio.environment | {"AWS_SECRET_ACCESS_KEY": "wrong"}, minio.bucket()).ping()


def test_a_store_that_never_answers_is_given_up_on(minio, open_store):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(Unavailable, match="ReadTimeout"):
            open_store(minio.environment | {"AWS_ENDPOINT_URL": endpoint}, "any").ping()


def test_a_server_keeps_skills_in_the_bucket_and_rides_out_an_outage(minio, start_server):
    bucket = minio.bucket()
    server = start_server(env=minio.environment, blob_url=f"s3://{bucket}/yard")
    api, second = server.api, {"files": skill_zip(files={"a": "second"})}
    api.post("/skills", files={"files": skill_zip(files={"a": "first"})})
    stored = objects(minio, bucket)
    assert b"first" in stored.values()
    for key, content in stored.items():
        name = digest_of(content).removeprefix("sha256:")
        assert key == f"yard/default/sha256/{name[:2]}/{name}"

    minio.stop()
    try:
        replies = [api.http.post("/skills/demo/versions", files=second), api.http.get("/skills/demo/content")]
        assert {(each.status_code, each.json()["error"]["code"]) for each in replies} == {
            (503, "blob_store_unavailable")
        }
        assert api.http.get(f"{server.url}/readyz").status_code == 503
        assert api.get("/skills/demo")["latest_version"] == "1"
    finally:
        minio.start()

    assert api.post("/skills/demo/versions", files=second)["version"] == "2"
    assert unzipped(api.http.get("/skills/demo/versions/2/content").content)["demo/a"] == b"second"
    assert "no damage" in server.admin("check").stdout


def test_many_files_take_few_requests_a_rename_uploads_none_and_an_erase_empties_their_packs(minio, start_server):
    def stored(text):
        return any(holds(content, text.encode()) for content in objects(minio, bucket).values())

    bucket, sums = minio.bucket(), "find . -type f | sort | xargs cat | sha256sum"
    with Meter(minio) as meter:
        server = start_server(env=meter.environment, blob_url=f"s3://{bucket}")
        box = Box.create(server.api)
        writing = f"{write_small_files('new', 2000)}; seq 400000 > new/large; yes a-secret | head -99 > new/secret"
        assert len(meter.during(box.run, writing)) <= 30
        box.run("head -c 900000 /dev/urandom > new/loose")
        assert sum(sent for *_, sent in meter.during(box.run, "mv new renamed")) < 300_000
        expected = box.run(f"rm renamed/secret; {sums}")
        snapshot = server.api.post(f"/containers/{box.id}/snapshots")["digest"]

        server.restart()
        assert len(meter.during(box.run, "true")) <= 30
        fork = Box.create(server.api, snapshot=snapshot)
        assert stored("a-secret")
        server.api.delete(f"/containers/{box.id}")
        assert not stored("a-secret")
        server.restart()
        assert fork.run(sums) == expected
        assert "no damage" in server.admin("check").stdout

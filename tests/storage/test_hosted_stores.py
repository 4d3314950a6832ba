"""Where hosted stores differ from S3. Each is a stand-in on loopback that follows its provider's docs or reports."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from skillyard.errors import Unavailable
from skillyard.storage.digests import digest_of
from tests.rigs.service import skillyard
from tests.storage.blobstore_contract import put, read

pytestmark = pytest.mark.slow


class Bucket(ThreadingHTTPServer):
    """`refuse(request)` may return a status and an error code."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.objects, self.parts, self.seen, self.lock = {}, {}, [], threading.Lock()
        self.refuse, self.versioning, self.reply_headers = lambda request: None, "", {}
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "AWS_ACCESS_KEY_ID": "id",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        bucket, url = self.server, urlsplit(self.path)
        self.key, self.query = url.path.removeprefix("/bucket").lstrip("/"), parse_qs(url.query, keep_blank_values=True)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        with bucket.lock:
            bucket.seen.append(self.command)
            status, content = error(*refusal) if (refusal := bucket.refuse(self)) else self.carry_out(bucket, body)
        self.send_response(status)
        for name, value in {"content-length": len(content), "etag": '"tag"', **bucket.reply_headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = answer  # noqa: N815

    def carry_out(self, bucket, body):
        match self.command:
            case "GET" if "versioning" in self.query:
                return xml(f"<Status>{bucket.versioning}</Status>" if bucket.versioning else "")
            case "GET" if "list-type" in self.query:
                found = [item for item in bucket.objects.items() if item[0].startswith(self.query["prefix"][0])]
                return xml("".join(f"<Contents><Key>{k}</Key><Size>{len(v)}</Size></Contents>" for k, v in found))
            case "GET":
                return (200, bucket.objects[self.key]) if self.key in bucket.objects else error(404, "NoSuchKey")
            case "POST" if "uploads" in self.query:
                return xml("<UploadId>1</UploadId>")
            case "POST":
                bucket.objects[self.key] = bucket.parts.pop(self.key)
                return xml("")
            case "PUT":
                (bucket.parts if "uploadId" in self.query else bucket.objects)[self.key] = body
                return 200, b""
            case "DELETE":
                bucket.objects.pop(self.key, None)
                return 204, b""

    def log_message(self, *_):
        pass


def xml(inside):
    return 200, f"<Result>{inside}</Result>".encode()


def error(status, code):
    return status, f"<Error><Code>{code}</Code><Message>Refused.</Message></Error>".encode()


@pytest.fixture
def bucket():
    with Bucket() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def store(bucket, monkeypatch):
    from skillyard.storage import s3, s3_throttling

    for name, value in (bucket.environment | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(s3_throttling, "_DELAYS", (0.001,) * 5)
    return s3.S3Store("s3://bucket/yard")


def test_a_404_for_deleting_a_missing_key_is_no_error_but_a_missing_bucket_is(bucket, store):
    digest = put(store, b"here")
    bucket.refuse = lambda request: request.key not in bucket.objects and (404, "NoSuchKey")
    store.delete("p", [digest_of(b"gone"), digest])
    assert bucket.objects == {}
    bucket.refuse = lambda request: (404, "NoSuchBucket")
    with pytest.raises(Unavailable, match="storage init"):
        store.delete("p", [digest])


def test_writers_of_the_same_bytes_all_succeed_where_a_key_takes_one_write(bucket, store):
    bucket.refuse = lambda request: (
        request.command == "PUT" and request.key in bucket.objects and (429, "TooManyRequests")
    )
    with ThreadPoolExecutor(8) as pool:
        (digest,) = set(pool.map(lambda _: put(store, b"same"), range(16)))
    assert read(store, digest) == b"same"
    assert bucket.seen.count("PUT") == 16


def test_a_throttled_write_still_mends_a_damaged_copy(bucket, store):
    store.put("p", digest_of(b"right"), b"wrong")
    refusals = iter([(429, "TooManyRequests")] * 3)
    bucket.refuse = lambda request: request.command == "PUT" and next(refusals, None)
    assert read(store, put(store, b"right")) == b"right"


@pytest.mark.parametrize("refusal", [(429, "TooManyRequests"), (503, "SlowDown")])
def test_every_kind_of_request_backs_off_and_in_the_end_gives_up(bucket, store, refusal):
    bucket.refuse = lambda request: bucket.seen.count(request.command) % 4 and refusal
    digest = put(store, b"patient")
    assert read(store, digest) == b"patient"
    assert [blob.digest for blob in store.list("p")] == [digest]
    store.delete("p", [digest])
    assert bucket.objects == {}

    bucket.refuse = lambda request: request.command in ("PUT", "DELETE") and refusal
    for request in (lambda: put(store, b"patient"), lambda: store.delete("p", [digest])):
        with pytest.raises(Unavailable, match=refusal[1]):
            request()


@pytest.mark.parametrize("refusal", [(400, "InvalidArgument"), (501, "NotImplemented")])
def test_a_store_that_refuses_checksums_is_sent_one_only_once(bucket, store, refusal):
    bucket.refuse = lambda request: any("checksum" in name.lower() for name in request.headers) and refusal
    digests = [put(store, b"first"), put(store, b"second")]
    assert bucket.seen == ["PUT"] * 3
    assert [read(store, digest) for digest in digests] == [b"first", b"second"]


def test_a_checksum_that_does_not_match_is_never_dropped(bucket, store):
    bucket.refuse = lambda request: "x-amz-checksum-sha256" in request.headers and (400, "BadDigest")
    with pytest.raises(Unavailable, match="BadDigest"):
        put(store, b"changed on the way")
    assert bucket.objects == {}


@pytest.mark.parametrize(
    ("trait", "value", "warning"),
    [
        ("versioning", "Enabled", "keeps old versions"),
        ("versioning", "Suspended", "versioning suspended"),
        ("refuse", lambda request: "versioning" in request.query and (403, "AccessDenied"), "would not say"),
        ("reply_headers", {"X-GUploader-UploadID": "1"}, "soft delete"),
        ("refuse", lambda request: "x-amz-checksum-sha256" in request.headers and (400, "InvalidArgument"), "SHA-256"),
        ("refuse", lambda request: "uploads" in request.query and (403, "AccessDenied"), "fail for files over 64 MiB"),
    ],
)
def test_preparing_a_bucket_warns_of_what_would_go_wrong_later(bucket, store, trait, value, warning):
    assert store.prepare().warnings == []
    setattr(bucket, trait, value)
    (given,) = store.prepare().warnings
    assert warning in given
    assert bucket.objects == {}


def test_init_shows_the_warnings(bucket, tmp_path):
    bucket.versioning = "Suspended"
    done = skillyard(
        "storage", "init", "--json", env=bucket.environment | {"SKILLYARD_BLOB_URL": "s3://bucket"}, cwd=tmp_path
    )
    assert "versioning suspended" in done.stderr
    assert json.loads(done.stdout)["bucket"]["versioned"]

"""Blobs in an S3 bucket, laid out as in a folder: `<prefix>/<project>/sha256/<first two digits>/<hex>`."""

import base64
import io
import secrets
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boto3
import urllib3
from boto3.exceptions import S3UploadFailedError
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.response import StreamingBody
from msgspec import Struct

from skillyard.errors import InvalidRequest, Unavailable
from skillyard.storage import s3_throttling
from skillyard.storage.blobstore import Reader, holds
from skillyard.storage.digests import Blob, digest_of, hex_of, is_digest

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

MULTIPART_BYTES = 64 << 20
_SMALL_BYTES = 1 << 20
_PARALLEL_DELETES = 8
# No project can have this name.
_PROBE = ".probe"
_NO_SUCH_KEY = ("404", "NoSuchKey")
# How a store says that it does not know a header. Bytes that do not match their checksum get other codes.
_UNSUPPORTED = ("InvalidArgument", "InvalidRequest", "NotImplemented")
_VERSIONING_WARNINGS = {
    "Enabled": "keeps old versions of objects, so erased data will remain in it.",
    "Suspended": "has versioning suspended. The versions that it already holds will remain after an erase.",
    None: "would not say whether it keeps old versions of objects. If it does, erased data will remain in it.",
}
_CONFIG = Config(
    # A caller should hear of an outage within seconds; the SDKs retry a 503 by themselves.
    connect_timeout=2,
    read_timeout=4,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=64,
    # Many S3 servers reject the trailing checksums that boto3 adds by default. A blob's digest replaces them.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class BucketStatus(Struct, frozen=True, kw_only=True):
    """`versioned` is None when the store would not say."""

    bucket: str
    created: bool
    versioned: bool | None
    warnings: list[str]


class S3Store:
    parallel_reads = 8
    remote = True

    def __init__(self, url: str) -> None:
        self.bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".removeprefix("/")
        self._takes_checksums = True
        try:
            session = boto3.Session()
            self._client = session.client("s3", config=_CONFIG)
            # A store may take a while to make a large object durable, or to list a large bucket.
            self._slow_client = session.client("s3", config=_CONFIG.merge(Config(read_timeout=60)))
        except (BotoCoreError, ValueError) as error:
            raise InvalidRequest(f"The AWS_* settings are not usable: {error}", code="invalid_s3_settings") from None
        for client in (self._client, self._slow_client):
            client.meta.events.register_first("needs-retry.s3", s3_throttling.retry_delay)  # type: ignore[arg-type]

    def put(self, project: str, digest: str, content: bytes | Path) -> None:
        """Writes even if the key exists, which repairs a damaged copy, unless the store asks us to slow down."""
        key = self._key(project, digest)
        with _outages():
            size = len(content) if isinstance(content, bytes) else content.stat().st_size
            client = self._client if size <= _SMALL_BYTES else self._slow_client
            if isinstance(content, Path) and size > MULTIPART_BYTES:
                transfer = TransferConfig(multipart_chunksize=16 << 20, max_concurrency=4)
                client.upload_file(str(content), self.bucket, key, Config=transfer)
                return
            for attempt in count(1):
                try:
                    self._put_object(client, key, digest, content)
                    return
                except ClientError as error:
                    if not s3_throttling.is_throttled(error.response):
                        raise
                    # R2 takes one write a second to a key, and every writer of a key has the same bytes.
                    if holds(self, project, digest):
                        return
                    if (delay := s3_throttling.delay_after(attempt)) is None:
                        raise
                time.sleep(delay)

    def mend(self, project: str, digest: str, content: bytes) -> None:
        if not holds(self, project, digest):
            self.put(project, digest, content)

    def _put_object(self, client: "S3Client", key: str, digest: str, content: bytes | Path) -> None:
        def send(**checksum: Any) -> None:
            with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as body:
                client.put_object(Bucket=self.bucket, Key=key, Body=body, **checksum)

        if self._takes_checksums:
            try:
                send(ChecksumSHA256=base64.b64encode(bytes.fromhex(hex_of(digest))).decode())
                return
            except ClientError as error:
                if _code(error) not in _UNSUPPORTED:
                    raise
        send()
        self._takes_checksums = False

    def open(self, project: str, digest: str, start: int = 0, length: int | None = None) -> Reader | None:
        key = self._key(project, digest)
        with _outages():
            try:
                if start or length:
                    span = f"bytes={start}-{start + length - 1 if length else ''}"
                    reply = self._client.get_object(Bucket=self.bucket, Key=key, Range=span)
                else:
                    reply = self._client.get_object(Bucket=self.bucket, Key=key)
            except ClientError as error:
                if _code(error) == "NoSuchKey":
                    return None
                if _code(error) == "InvalidRange":
                    return _Download(io.BytesIO())
                raise
        return _Download(reply["Body"])

    def size(self, project: str, digest: str) -> int | None:
        with _outages():
            try:
                return self._client.head_object(Bucket=self.bucket, Key=self._key(project, digest))["ContentLength"]
            except ClientError as error:
                if _code(error) in _NO_SUCH_KEY:
                    return None
                raise

    def delete(self, project: str, digests: Iterable[str]) -> None:
        # One by one: S3 servers disagree on which checksum a bulk delete must carry.
        def delete(digest: str) -> None:
            try:
                self._client.delete_object(Bucket=self.bucket, Key=self._key(project, digest))
            except ClientError as error:
                if _code(error) not in _NO_SUCH_KEY:  # S3 accepts a missing key; Google Cloud Storage answers 404.
                    raise

        with _outages(), ThreadPoolExecutor(_PARALLEL_DELETES) as pool:
            tuple(pool.map(delete, digests))

    def list(self, project: str) -> Iterator[Blob]:
        pages = self._slow_client.get_paginator("list_objects_v2")
        with _outages():
            for page in pages.paginate(Bucket=self.bucket, Prefix=f"{self._prefix}{project}/sha256/"):
                for found in page.get("Contents", []):
                    if is_digest(digest := "sha256:" + found["Key"].rpartition("/")[2]):
                        yield Blob(digest, found["Size"])

    def ping(self) -> None:
        with _outages():
            self._client.list_objects_v2(Bucket=self.bucket, Prefix=f"{self._prefix}{_PROBE}/", MaxKeys=1)

    def prepare(self) -> BucketStatus:
        """Make the bucket if there is none, and prove that these credentials can write, read, list and delete."""
        created = self._make_bucket()
        content = secrets.token_bytes(32)
        digest = digest_of(content)
        key = self._key(_PROBE, digest)
        with _outages():  # A new bucket's first write can be slow: SeaweedFS makes its volumes then.
            self._put_object(self._slow_client, key, digest, content)
        try:
            probe = Blob(digest, len(content))
            read_back = holds(self, _PROBE, digest) and probe in self.list(_PROBE)
        finally:
            self.delete(_PROBE, [digest])
        if not read_back:
            raise Unavailable(
                f"Bucket '{self.bucket}' did not give back an object that was just written.",
                code="blob_store_inconsistent",
            )
        versioning = self._versioning()
        with _outages():
            warnings = [f"Bucket {self.bucket} {warning}" for warning in self._warnings(versioning)]
        versioned = None if versioning is None else versioning in ("Enabled", "Suspended")
        return BucketStatus(bucket=self.bucket, created=created, versioned=versioned, warnings=warnings)

    def _warnings(self, versioning: str | None) -> Iterator[str]:
        if versioning in _VERSIONING_WARNINGS:
            yield _VERSIONING_WARNINGS[versioning]
        listing = self._client.list_objects_v2(Bucket=self.bucket, Prefix=f"{self._prefix}{_PROBE}/", MaxKeys=1)
        if any(name.startswith(("x-goog-", "x-guploader-")) for name in listing["ResponseMetadata"]["HTTPHeaders"]):
            yield (
                "is on Google Cloud Storage, whose soft delete keeps erased data for 7 days by default. "
                "The S3 API does not show whether it is on, so check the bucket's soft delete policy."
            )
        if not self._takes_checksums:
            yield "refuses SHA-256 checksums, so uploads go without them. Blobs are still verified when they are read."
        content = secrets.token_bytes(32)
        digest, in_parts = digest_of(content), TransferConfig(multipart_threshold=1)
        try:
            self._slow_client.upload_fileobj(
                io.BytesIO(content), self.bucket, self._key(_PROBE, digest), Config=in_parts
            )
        except ClientError as error:
            yield (
                f"refused a multipart upload ({_code(error)}), so `storage migrate` will fail for files over "
                f"{MULTIPART_BYTES >> 20} MiB that release 0.1 stored."
            )
        else:
            self.delete(_PROBE, [digest])

    def _make_bucket(self) -> bool:
        with _outages():
            try:
                self._client.list_objects_v2(Bucket=self.bucket, Prefix=self._prefix, MaxKeys=1)
                return False
            except ClientError as error:
                if _code(error) != "NoSuchBucket":
                    raise
            region: Any = self._client.meta.region_name
            # S3 rejects a LocationConstraint that names the default region.
            if region in ("us-east-1", "aws-global", "auto"):
                self._slow_client.create_bucket(Bucket=self.bucket)
            else:
                self._slow_client.create_bucket(
                    Bucket=self.bucket, CreateBucketConfiguration={"LocationConstraint": region}
                )
        return True

    def _versioning(self) -> str | None:
        with _outages():
            try:
                return self._client.get_bucket_versioning(Bucket=self.bucket).get("Status", "")
            except ClientError:
                return None

    def _key(self, project: str, digest: str) -> str:
        name = hex_of(digest)
        return f"{self._prefix}{project}/sha256/{name[:2]}/{name}"


class _Download:
    def __init__(self, body: StreamingBody | io.BytesIO) -> None:
        self._body = body

    def read(self, size: int, /) -> bytes:
        with _outages():
            return self._body.read(size)

    def read_ready(self, size: int, /) -> bytes:
        return b""

    def close(self) -> None:
        self._body.close()


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def _outages() -> Iterator[None]:
    """Messages reach API callers, so they name the kind of failure and not the endpoint or the key."""
    try:
        yield
    except ClientError as error:
        if _code(error) == "NoSuchBucket":
            raise Unavailable(
                "The blob store's bucket does not exist. Run `skillyard storage init`.", code="bucket_missing"
            ) from error
        raise _unavailable(f"it answered {_code(error)}") from error
    except NoCredentialsError as error:
        raise _unavailable("no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY") from error
    except (BotoCoreError, S3UploadFailedError, urllib3.exceptions.HTTPError, OSError) as error:
        raise _unavailable(type(error).__name__) from error


def _unavailable(reason: str) -> Unavailable:
    return Unavailable(
        f"The blob store is unavailable ({reason}). Nothing was stored; try again later.", code="blob_store_unavailable"
    )

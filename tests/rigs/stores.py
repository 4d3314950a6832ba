"""Looking into a blob store from outside, with none of the service's code."""

import re
import socket
import socketserver
import sqlite3
import threading
from contextlib import closing, suppress
from itertools import takewhile

import zstandard


def holds(stored, *wanted):
    """Whether a stored object has any of these. In a pack every compressed frame is searched, in the index or not."""
    return any(each in content for content in _contents(stored) for each in wanted)


def _contents(stored):
    yield stored
    if stored.startswith(b"skillyard-pack "):
        for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), stored):
            with suppress(zstandard.ZstdError):  # Those four bytes may also stand in an uncompressed chunk.
                yield zstandard.decompress(memoryview(stored)[frame.start() :])


def packs_in(data_dir, project):
    return sorted(data_dir.glob(f"blobs/{project}/packs/sha256/*/*"))


def place_of(data_dir, project, digest, chunk=0):
    """The file that holds a blob, or one of its first chunks, and the offset there."""
    with closing(sqlite3.connect(data_dir / "catalog.db", timeout=60)) as db:
        query = (
            "SELECT pack, chunks.start FROM chunk_lists JOIN chunks USING (project) WHERE project = ? AND blob = ? "
            "AND chunk_lists.start = 0 AND id = lower(hex(substr(chunk_lists.chunks, ?, 20)))"
        )
        name, start = db.execute(query, [project, digest, 20 * chunk + 1]).fetchone() or (digest, 0)
    (path,) = (data_dir / "blobs" / project).rglob(name.removeprefix("sha256:"))
    return path, start


def flip_byte(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        flipped = bytes([file.read(1)[0] ^ 1])
        file.seek(offset)
        file.write(flipped)


class Meter(socketserver.ThreadingTCPServer):
    """A relay on loopback in front of a `Minio`. It notes each request's method, path and number of bytes sent."""

    daemon_threads = True

    def __init__(self, minio):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self._requests = minio.address.split(":"), []
        self.environment = minio.environment | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_address[1]}"}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def note(self, *request):
        self._requests.append(request)

    def during(self, work, *arguments):
        self._requests = []
        work(*arguments)
        return list(self._requests)


class _Relay(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            threading.Thread(target=self._reply, args=[upstream], daemon=True).start()
            while head := b"".join(takewhile(bytes.strip, self.rfile)):
                length = int(found[1]) if (found := re.search(rb"(?im)^content-length: (\d+)", head)) else 0
                self.server.note(*head.decode().split()[:2], length)
                upstream.sendall(head + b"\r\n")
                upstream.sendall(self.rfile.read(length))
            upstream.shutdown(socket.SHUT_RDWR)

    def _reply(self, upstream):
        with suppress(OSError):
            while piece := upstream.recv(1 << 20):
                self.request.sendall(piece)


def write_small_files(folder, count):
    """A command that fills a new folder with files of up to 8 KB that were never stored before, ten to a subfolder."""
    return f"""python3 -I -S -c '
import os
for n in range({count}):
    os.makedirs(path := f"{folder}/{{n // 200}}/{{n // 10}}", exist_ok=True)
    with open(f"{{path}}/{{n}}.txt", "w") as file:
        file.write(os.urandom(20 + n * 7919 % 4000).hex())'"""

"""A real PostgreSQL server on loopback."""

import os
import secrets
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.rigs import programs
from tests.rigs.service import eventually

# PostgreSQL will not run as root. In a user namespace it has another uid, and can still read root's files.
_UNPRIVILEGED = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []


class Postgres:
    def __init__(self, folder):
        self.bin = programs.conda("postgres", "postgresql").parent
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        initdb = [self.bin / "initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C"]
        programs.run(*_UNPRIVILEGED, *initdb, folder / "data")

    def start(self):
        options = ["-D", self.folder / "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "200"]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([*_UNPRIVILEGED, self.bin / "postgres", *options], stdout=log, stderr=log)
        eventually(self._answers, 60)

    def stop(self):
        """Cut every connection and shut down."""
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def database(self):
        """The URL of a new, empty database."""
        import psycopg

        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return subprocess.run([self.bin / "pg_isready", "-q", "-d", self._url("postgres")]).returncode == 0


@contextmanager
def running_postgres(folder):
    server = Postgres(folder)
    server.start()
    try:
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """Shared: a test that stops it must start it again."""
    with running_postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.services)])
def any_storage(request, tmp_path):
    """Runs a test once on each catalog database."""
    from skillyard.storage.settings import StorageSettings
    from skillyard.storage.storage import open_storage

    url = request.getfixturevalue("postgres").database() if request.param == "postgresql" else None
    with open_storage(StorageSettings(data_dir=tmp_path / "data", database_url=url)) as opened:
        yield opened

"""A real PostgreSQL server on loopback, and a real PgBouncer in front of it."""

import os
import secrets
import signal
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.rigs import programs
from tests.rigs.service import eventually

# PostgreSQL will not run as root. In a user namespace it has another uid, and can still read root's files.
_UNPRIVILEGED = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []

# Every test has a database, and so a pool, of its own. The idle timeout frees their connections for later tests.
_PGBOUNCER = """
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {users}
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
server_idle_timeout = 2
server_login_retry = 1
"""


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

    def stop(self, how=signal.SIGINT):
        """Cut every connection and shut down."""
        self.process.send_signal(how)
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
        server.stop(signal.SIGQUIT)  # Skips the last checkpoint, which would flush every test's database.


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """Shared: a test that stops it must start it again."""
    with running_postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


class PgBouncer:
    """In transaction mode. Sessions take turns, so whatever relies on keeping one fails soon."""

    def __init__(self, postgres, folder):
        root = programs.unpacked("pgbouncer")
        self._postgres, self._log = postgres, folder / "log"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "users").write_text('"test" ""\n')
        (folder / "pgbouncer.ini").write_text(
            _PGBOUNCER.format(server_port=postgres.port, port=self.port, users=folder / "users")
        )
        command = [*_UNPRIVILEGED, root / "usr/sbin/pgbouncer", folder / "pgbouncer.ini"]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(command, env=programs.environment(root), stdout=log, stderr=log)
        eventually(self._listens, 60)

    def database(self):
        """The URL of a new, empty database."""
        return self._postgres.database().replace(f":{self._postgres.port}/", f":{self.port}/")

    def close(self):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        assert self._process.poll() is None, self._log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="session")
def pgbouncer(postgres, tmp_path_factory):
    with closing(PgBouncer(postgres, tmp_path_factory.mktemp("pgbouncer"))) as pooler:
        yield pooler


@pytest.fixture(
    params=[
        pytest.param(None, id="sqlite"),
        pytest.param("postgres", id="postgresql", marks=pytest.mark.services),
        pytest.param("pgbouncer", marks=pytest.mark.services),
    ]
)
def any_storage(request, new_storage, tmp_path):
    """Runs a test on each catalog database, and through a pooler."""
    url = request.getfixturevalue(request.param).database() if request.param else None
    with new_storage(tmp_path / "data", url) as opened:
        yield opened

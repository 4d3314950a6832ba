"""Real server processes, and clients for them."""

import asyncio
import json
import os
import secrets
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from tests.rigs.forking import ForkedServer

START_SECONDS = 120


def clean_environment():
    """This process's variables, less any that would configure Skillyard or point a client at another host."""
    foreign = ("SKILLYARD_", "OPENAI_", "ANTHROPIC_", "AWS_", "OTEL_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(foreign) and not k.lower().endswith("_proxy")}
    # By default a server would build from the index that this machine's pip uses.
    return kept | {"AWS_EC2_METADATA_DISABLED": "true", "SKILLYARD_DEPENDENCIES": "off"}


def skillyard(*arguments, env=None, check=True, **options):
    """Run the command line."""
    command = [sys.executable, "-m", "skillyard", *map(str, arguments)]
    options.setdefault("text", True)
    done = subprocess.run(command, env=clean_environment() | (env or {}), capture_output=True, timeout=280, **options)
    assert not check or done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def eventually(condition, seconds=30):
    """The first true value of `condition()`."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause := min(2 * pause, 0.05))
    return value


class Api:
    """One key's view of a server."""

    def __init__(self, server, key, project="default"):
        self.server, self.key, self.project = server, key, project
        self.url = server.url
        self.http = httpx.Client(
            base_url=f"{self.url}/v1", headers={"authorization": f"Bearer {key}"}, timeout=120, verify=False
        )

    @cached_property
    def openai(self):
        import openai

        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=self.key, max_retries=0, timeout=120, _strict_response_validation=True
        )

    def get(self, path, **params):
        return self._json(self.http.get(path, params=params or None))

    def post(self, path, json=None, **options):
        return self._json(self.http.post(path, json=json, **options))

    def delete(self, path, **params):
        return self._json(self.http.delete(path, params=params or None))

    def cli(self, *arguments, env=None, **options):
        return skillyard(
            *arguments, env={"SKILLYARD_URL": self.url, "SKILLYARD_API_KEY": self.key} | (env or {}), **options
        )

    def close(self):
        self.http.close()
        if "openai" in self.__dict__:
            self.openai.close()

    def _json(self, reply):
        if reply.status_code != 200:
            logged = [line for line in self.server.log.splitlines() if reply.headers["x-request-id"] in line]
            raise AssertionError("\n".join([f"{reply.status_code}: {reply.text}", *logged]).replace("\\n", "\n"))
        return reply.json()


class Server:
    """`skillyard serve` in `folder`. Keyword arguments are settings; `env` adds other variables.

    `python` may have an older release installed, which would refuse the variables in `unknown`.
    `forked` saves the imports at each start. It is not for a test that measures the process.
    """

    def __init__(self, folder, env=None, python=sys.executable, unknown=(), forked=False, **settings):
        self.folder, self._python, self._unknown, self._forked = Path(folder), python, unknown, forked
        self.data_dir = Path(settings.pop("data_dir", self.folder / "data"))
        self.log_path = self.folder / "server.log"
        self.env = env or {}
        self.settings = {"api_key": f"sk-test-{secrets.token_hex(8)}", "port": 0, "drain_seconds": 5} | settings
        self.process = None
        self._clients = []

    @property
    def environment(self):
        """The variables that configure this server."""
        settings = {name: value for name, value in self.settings.items() if value is not None}
        return self.env | {
            f"SKILLYARD_{name.upper()}": str(value) if isinstance(value, str | Path) else json.dumps(value)
            for name, value in (settings | {"data_dir": self.data_dir}).items()
        }

    def start(self):
        variables = clean_environment() | self.environment
        endings = ("_INDEX_URL", "_REGISTRY_URL", "_REGISTRY")
        indexes = [value for name, value in variables.items() if name.upper().endswith(endings)]
        on_loopback = [url for url in indexes if urlsplit(url).hostname in ("127.0.0.1", "localhost")]
        builds = variables["SKILLYARD_DEPENDENCIES"] != "off"
        assert not builds or len(on_loopback) >= 2, "A server that builds needs both of its indexes on loopback."
        self.process = self._launch({name: value for name, value in variables.items() if name not in self._unknown})
        ready = select.select([self.process.stdout], [], [], START_SECONDS)[0]
        line = self.process.stdout.readline() if ready else ""
        if "listening on" not in line:
            self.kill()
            pytest.fail(f"The server did not start:\n{self.log[-6000:]}")
        self.url = line.split()[-1]
        self.settings["port"] = int(self.url.rpartition(":")[2])  # A restart keeps the address.
        return self

    def _launch(self, env):
        with self.log_path.open("ab") as log:
            if self._forked:
                return ForkedServer(env, self.folder, self.log_path)
            return subprocess.Popen(
                [self._python, "-m", "skillyard", "serve"],
                env=env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.kill()
            pytest.fail(f"The server did not stop:\n{self.log[-6000:]}")
        finally:
            self.process.stdout.close()

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, **settings):
        """Stop, unless it is dead already, and start again with these changes."""
        self.stop()
        self.settings |= settings
        return self.start()

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @cached_property
    def api(self):
        """The operator's key, on the default project."""
        return self._client(self.settings["api_key"] or (self.data_dir / "api-key").read_text().strip(), "default")

    def project(self, name=None, scopes=("admin",)):
        """A new key, by default on a new, empty project."""
        from concurrent.futures import ThreadPoolExecutor

        from skillyard.projects.keys import Keys
        from skillyard.storage.catalog import Catalog

        name = name or f"test-{secrets.token_hex(4)}"
        catalog = Catalog(self.settings.get("database_url") or f"sqlite:///{self.data_dir / 'catalog.db'}")
        with ThreadPoolExecutor(1) as thread:  # The test may be running an event loop of its own.
            _, secret = thread.submit(asyncio.run, Keys(catalog).create(name, scopes)).result()
        catalog.close()
        return self._client(secret, name)

    def admin(self, *arguments, **options):
        """Run an admin command, such as `check`, with this server's settings."""
        return skillyard(*arguments, env=self.environment, cwd=self.folder, **options)

    def _client(self, key, project):
        self._clients.append(Api(self, key, project))
        return self._clients[-1]

    def close(self):
        for client in self._clients:
            client.close()
        self.stop()


@contextmanager
def servers(tmp_path_factory):
    """A function that starts servers, all of which stop when the block ends. For fixtures of any scope.

    They are forked, unless they have variables or a Python of their own, which may matter before the imports.
    """
    with ExitStack() as stack:

        def start(**settings):
            settings.setdefault("forked", not settings.keys() & {"env", "python"})
            server = Server(tmp_path_factory.mktemp("server"), **settings).start()
            stack.callback(server.close)
            return server

        yield start


@pytest.fixture
def start_server(tmp_path_factory):
    with servers(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def start_module_server(tmp_path_factory):
    with servers(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def server(tmp_path_factory, model_server, all_sites):
    """One server on the scripted model, shared by every test that does not stop it."""
    hosts = {"hooks.test:80": f"127.0.0.1:{all_sites.http_port}"}  # So that a webhook has somewhere to go.
    with servers(tmp_path_factory) as start:
        yield start(**model_server.settings, egress_hosts=hosts, forked=False)


@pytest.fixture
def api(server):
    client = server.project()
    yield client
    client.close()


@pytest.fixture(scope="session")
def new_storage(tmp_path_factory):
    """A function that opens a new installation. It copies a migrated data folder, which is quicker than migrating."""
    from skillyard.storage.settings import StorageSettings
    from skillyard.storage.storage import open_storage

    with open_storage(StorageSettings(data_dir=tmp_path_factory.mktemp("blank") / "data")) as blank:
        template = blank.data_dir

    def new(data_dir, database_url=None):
        if not database_url:
            shutil.copytree(template, data_dir)
        return open_storage(StorageSettings(data_dir=data_dir, database_url=database_url))

    return new


@pytest.fixture
def storage(new_storage, tmp_path):
    with new_storage(tmp_path / "data") as opened:
        yield opened

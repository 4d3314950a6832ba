"""A container, driven through a server's API."""

import json
import os
import stat
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


class Box:
    def __init__(self, api, id):
        self.api, self.id = api, id
        self.path = f"/containers/{id}"

    @classmethod
    def create(cls, api, name="box", **fields):
        return cls(api, api.post("/containers", {"name": name, **fields})["id"])

    def through(self, api):
        """The same container, reached by another client or server."""
        return Box(api, self.id)

    @property
    def status(self):
        return self.api.get(self.path)["status"]

    def exec(self, *commands, **options):
        return self.api.post(f"{self.path}/exec", {"commands": commands, **options})

    def run(self, command, **options):
        """The standard output of a command that must succeed."""
        (output,) = self.exec(command, **options)["output"]
        assert output["outcome"] == {"type": "exit", "exit_code": 0}, output
        return output["stdout"]

    @contextmanager
    def stream(self, *commands, **options):
        """An iterator of events. Leaving the block hangs up."""
        request = {"commands": commands, "stream": True, **options}
        with self.api.http.stream("POST", f"{self.path}/exec", json=request) as reply:
            assert reply.status_code == 200, reply.read()
            yield (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))

    def put(self, name, content):
        return self.api.post(f"{self.path}/files", files={"file": (name, content)})

    def files(self):
        """The listed files by their paths below /mnt/data."""
        found, after = {}, {}
        while True:
            page = self.api.get(f"{self.path}/files", limit=100, **after)
            found |= {file["path"].removeprefix("/mnt/data/"): file for file in page["data"]}
            if not page["has_more"]:
                return found
            after = {"after": page["last_id"]}

    def has_content(self, name):
        """A listing may capture a file that a running command has opened and not yet written."""
        return self.files().get(name, {}).get("bytes", 0) > 0

    def download(self, digest):
        reply = self.api.http.get(f"/artifacts/{digest}")
        assert reply.status_code == 200, reply.text
        return reply.content

    def events(self):
        return self.api.get(f"{self.path}/events", order="asc", limit=100)["data"]

    def snapshot(self):
        return self.api.post(f"{self.path}/snapshots")["digest"]

    def fork(self, **fields):
        return Box.create(self.api, "fork", snapshot=self.snapshot(), **fields)


def made(result):
    """The paths of a result's artifacts, below /mnt/data."""
    return [artifact["path"].removeprefix("/mnt/data/") for artifact in result["artifacts"]]


def until(path):
    """A command that waits for a file."""
    return f"until [ -e {path} ]; do sleep 0.02; done"


def processes_named(name):
    """The host's view of what a command started with `exec -a NAME`."""
    import psutil

    return [process for process in psutil.process_iter(["cmdline"]) if (process.info["cmdline"] or [""])[0] == name]


def refusal(reply):
    return reply.status_code, reply.json()["error"]["code"]


def traces_of(marker, server):
    """The files of a server's data folder, and its log, that hold `marker` in their names or contents."""
    found = []
    for folder, _, names in os.walk(server.data_dir):
        for path in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):
                if marker in path.name or (stat.S_ISREG(path.lstat().st_mode) and _holds(path, marker)):
                    found.append(path)
    return found + [server.log_path] * (marker in server.log)


def _holds(path, marker):
    with path.open("rb") as file:  # Bounded, since other tests leave sparse giants in their containers.
        return marker.encode() in file.read(256 << 20)


@pytest.fixture(
    scope="module",
    params=["bubblewrap", pytest.param("docker", marks=[pytest.mark.services, pytest.mark.timeout(1200)])],
)
def any_runtime(request, start_module_server, model_server):
    """A server on each runtime."""
    if request.param == "bubblewrap":
        return request.getfixturevalue("server")
    engine, image = request.getfixturevalue("engine"), request.getfixturevalue("base_image")
    return start_module_server(
        **model_server.settings, runtime="docker", docker_url=engine.url, images={"default": image}
    )


@pytest.fixture
def box(api):
    box = Box.create(api)
    yield box
    api.http.delete(box.path)

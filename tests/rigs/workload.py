"""Clients that do a bit of everything, and remember what the server acknowledged."""

import hashlib
import json
import random
import re
from itertools import count

from tests.rigs.model_server import HOSTED_SHELL, shell
from tests.rigs.packages import skill_zip, unzipped
from tests.rigs.service import eventually

_BATCH_ROWS = 50


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=4, help="how often the crash test kills the server")
    parser.addoption("--soak-seconds", type=float, default=20, help="how long the soak goes on after warming up")
    parser.addoption("--soak-clients", type=int, default=8, help="how many clients the soak has")
    parser.addoption("--workload-seed", type=int, default=1, help="what those two tests draw their choices from")


def obedient(model_server):
    """A model that runs the command between backticks in its input, once."""
    return model_server.script(
        lambda request: "Done." if request.results else shell(re.search(r"Run `(.*?)`", request.text)[1])
    )


class Refused(Exception):
    """The server answered, and said no. `status` is 200 for a run or a command that failed."""

    def __init__(self, status, code, message):
        super().__init__(status, code, message)
        self.status, self.code, self.message = status, code, message


class Client:
    """`kept` has a check for each thing whose making was acknowledged, and `gone` the acknowledged deletions.

    A thing whose deletion was sent and not acknowledged is in neither. Contents come from a small pool, so that an
    upload often needs a blob that the collector is about to delete.
    """

    def __init__(self, api, script, seed):
        self.api, self.kept, self.gone = api, {}, []
        self._model, self._chance = script.name, random.Random(seed)
        self._names = (f"{seed}-{n}" for n in count())
        self._container = self._skill = None
        self._lines, self._batches, self._loaded = [], [], False
        self.actions = {self.upload: 4, self.publish: 3, self.command: 8, self.load: 1, self.append: 1}
        self.actions |= {self.run: 2, self.background: 1, self.erase: 4}

    def step(self):
        (action,) = self._chance.choices(list(self.actions), weights=self.actions.values())
        (self.erase if len(self.kept) > 12 else action)()

    def upload(self):
        content = self._content()
        file = self._call("POST", "/files", files={"file": ("f.bin", content)}, data={"purpose": "user_data"}).json()
        path = f"/files/{file['id']}"
        self.kept[path] = lambda: self._call("GET", f"{path}/content").content == content

    def publish(self):
        name, content = f"skill-{next(self._names)}", self._content()
        skill = self._call("POST", "/skills", files={"files": ("s.zip", skill_zip(name, {"f.bin": content}))}).json()
        path = f"/skills/{skill['id']}"
        self.kept[path] = lambda: content in unzipped(self._call("GET", f"{path}/content").content).values()

    def command(self):
        line = next(self._names)
        self._exec(f"echo {line} >> lines && sha256sum lines > lines.sum")
        self._lines.append(line)

    def load(self):
        if not self._skill:
            package = skill_zip("loaded", {"fact": "known"})
            self._skill = self._call("POST", "/skills", files={"files": ("s.zip", package)}).json()["id"]
        self._loaded = False
        for skills in ([], [{"type": "skill_reference", "skill_id": self._skill}]):
            self._call("POST", f"{self._box()}/skills", json={"skills": skills})
        self._loaded = True

    def append(self):
        batch = f"b{next(self._names)}"
        rows = "batch,n\n" + "".join(f"{batch},{n}\n" for n in range(_BATCH_ROWS))
        self._call("POST", f"{self._box()}/tables", files={"file": ("t.csv", rows)}, data={"if_exists": "append"})
        self._batches.append(batch)

    def run(self):
        text = f"result {self._chance.randrange(5)}"
        response = self._respond(f"printf '{text}' > result.txt")
        if response["status"] != "completed":
            raise Refused(200, response["error"]["code"], response["error"]["message"])
        digest = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
        self.kept[f"/sessions/{response['session_id']}"] = lambda: (
            self._call("GET", f"/responses/{response['id']}").json()["output"] == response["output"]
            and self._call("GET", f"/artifacts/{digest}").text == text
            and self._call("GET", f"/sessions/{response['session_id']}/export").content
        )

    def background(self):
        """Once acknowledged, it must complete, whatever happens to the server, and run its command at most once."""
        started = self._respond("echo once >> count.txt; cat count.txt", background=True)

        def ended():
            response = self._call("GET", f"/responses/{started['id']}").json()
            return response["status"] not in ("queued", "in_progress") and response

        def check():
            response = eventually(ended, 120)
            assert response["status"] == "completed", response["error"]
            ((output,),) = (item["output"] for item in response["output"] if item["type"] == "shell_call_output")
            hindered = re.search("Interrupted|No space left", output["stderr"])
            assert output["stdout"] == "once\n" or (hindered and not output["stdout"]), output
            return True

        self.kept[f"/sessions/{started['session_id']}"] = check

    def erase(self):
        if self.kept:
            path = self._chance.choice(list(self.kept))
            del self.kept[path]
            self._call("DELETE", path)
            self.gone.append(path)

    def verify(self):
        for path, check in self.kept.items():
            assert check(), f"{path} has changed"
        for path in self.gone:
            assert self.api.http.get(path).status_code == 404, f"{path} is back"
        if self._container:
            lines = self._exec("touch lines; cat lines").split()
            assert len(lines) == len(set(lines)), "a command ran twice"
            assert set(self._lines) <= set(lines), "a command's work is lost"
        if self._loaded:
            assert self._exec("cat /skills/loaded/fact") == "known", "a loaded skill is lost"
        if self._batches:
            query = {"sql": "SELECT batch, count(*) FROM t GROUP BY 1", "max_rows": 100_000}
            sizes = dict(self._call("POST", f"{self._container}/query", json=query).json()["rows"])
            assert set(self._batches) <= set(sizes), "an import is lost"
            assert set(sizes.values()) == {_BATCH_ROWS}, "an import is there in part"

    def clear(self):
        while self.kept:
            self.erase()
        if self._container:
            self._call("DELETE", self._container)
        if self._skill:
            self._call("DELETE", f"/skills/{self._skill}")
        self._container = self._skill = None
        self._lines, self._batches, self._loaded, self.gone = [], [], False, []

    def _content(self):
        return random.Random(self._chance.randrange(4)).randbytes(self._chance.choice([10, 5000, 300_000]))

    def _box(self):
        if not self._container:
            self._container = "/containers/" + self._call("POST", "/containers", json={"name": "work"}).json()["id"]
        return self._container

    def _exec(self, command):
        (output,) = self._call("POST", f"{self._box()}/exec", json={"commands": [command]}).json()["output"]
        if output["outcome"].get("exit_code") != 0:
            raise Refused(200, json.dumps(output["outcome"]), output["stderr"])
        return output["stdout"]

    def _respond(self, command, **fields):
        request = {"model": self._model, "input": f"Run `{command}`", "tools": [HOSTED_SHELL], "store": True}
        return self._call("POST", "/responses", json=request | fields).json()

    def _call(self, method, path, **options):
        reply = self.api.http.request(method, path, **options)
        if reply.status_code != 200:
            error = reply.json()["error"]
            raise Refused(reply.status_code, error["code"], f"{method} {path}: {error['message']}")
        return reply

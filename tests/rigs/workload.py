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

    def upload(self, content=None):
        content = content or self._content()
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

    def _exec(self, command, container=None):
        request = {"commands": [command], "max_output_length": 1_000_000}  # `lines` grows with every kill.
        (output,) = self._call("POST", f"{container or self._box()}/exec", json=request).json()["output"]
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


class StoringClient(Client):
    """Also makes chunks and packs that several owners share, and frees parts of them.

    `erased` has a text from each container whose erasure was acknowledged.
    """

    def __init__(self, api, script, seed):
        super().__init__(api, script, seed)
        self.erased, self._summed = [], False
        self.actions |= {self.upload_large: 2, self.publish_many: 2, self.change_files: 3}
        self.actions |= {self.prune: 2, self.erase_container: 2}

    def upload_large(self):
        self.upload(b"".join(random.Random(self._chance.randrange(4)).randbytes(600_000) for _ in range(3)))

    def publish_many(self):
        files = {f"{n}.txt": b"%d\n" % n * 100 for n in self._chance.sample(range(100), 20)}
        package = skill_zip(name := f"skill-{next(self._names)}", files)
        path = "/skills/" + self._call("POST", "/skills", files={"files": ("s.zip", package)}).json()["id"]
        wanted = {f"{name}/{file}": content for file, content in files.items()}
        self.kept[path] = lambda: wanted.items() <= unzipped(self._call("GET", f"{path}/content").content).items()

    def change_files(self):
        line = next(self._names)
        self._exec(f"{self._writing(line)} && sha256sum large many/* > sums && echo {line} >> lines")
        self._lines.append(line)
        self._summed = True

    def prune(self):
        self._call("POST", f"{self._box()}/prune", json={"keep": self._chance.randint(1, 3)})

    def erase_container(self):
        path = "/containers/" + self._call("POST", "/containers", json={"name": "brief"}).json()["id"]
        self._exec(self._writing(text := f"secret-{next(self._names)}-end"), path)
        self._call("DELETE", path)
        self.gone.append(path)
        self.erased.append(text)

    def verify(self):
        super().verify()
        if self._summed:
            self._exec("sha256sum --check --quiet sums >&2")

    def _writing(self, text):
        """A command that puts `text` in a large file and in ten small ones, beside content that others have too."""
        first = self._chance.randrange(100)
        return (
            f"mkdir -p many && for n in $(seq 10); do echo {text} $n > many/own$n; "
            f"yes $((n + {first})) | head -100 > many/common$n; done && "
            f"{{ test -f large || seq 250000 > large; }} && echo {text} >> large"
        )

"""The demo: the main job from end to end, through the public API of a server started for it."""

import os
import secrets
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import msgspec
from msgspec import Struct

from skillyard import Client, examples
from skillyard.cli.output import Failure, say, size
from skillyard.client.sync.containers import Container
from skillyard.client.types.base import Json
from skillyard.client.types.files import Artifact
from skillyard.models.settings import ModelSettings
from skillyard.server.configuration import PREFIX, SECTIONS, Configuration
from skillyard.server.settings import ServerSettings
from skillyard.storage.settings import StorageSettings

_SKILL = examples.SKILLS / "sales-report"
_WORKBOOK = "/mnt/data/sales-report.xlsx"
_TASK = f"Use the sales-report skill to make a report from the table `sales`. Save it as {_WORKBOOK}."
_QUERY = "SELECT product, sum(units * unit_price) AS revenue FROM sales GROUP BY 1 ORDER BY 2 DESC LIMIT 3"


class DemoResult(Struct):
    """`model` is null if the skill's script was run without one."""

    path: str
    digest: str
    bytes: int
    model: str | None


class Demo:
    def __init__(self, client: Client, configuration: Configuration, *, quiet: bool) -> None:
        self._client, self._quiet = client, quiet
        self._models = configuration[ModelSettings]
        self._steps = count(1)

    def run(self, out: Path) -> DemoResult:
        self._note(f"Started a server at {self._client.base_url}, with a temporary data folder.", indent="")
        skill_id = self._upload()
        container, skill_path = self._load(skill_id)
        self._import(container)
        model = self._models.model if self._models.all_upstreams() else None
        artifacts = self._ask(model, container) if model else self._exec(container, skill_path)
        workbooks = [artifact for artifact in artifacts if artifact.path.endswith(".xlsx")]
        if not workbooks:
            raise Failure("The model made no workbook. Try a more capable one, or unset SKILLYARD_MODEL.")
        self._step("Download the workbook by its digest")
        target, digest = out.absolute(), workbooks[-1].digest
        self._client.artifacts.download(digest, target)
        self._note(f"{digest}\n{size(workbooks[-1].bytes)}; the hash of the downloaded bytes matches.")
        self._note(f"\nThe report is at {target}", indent="")
        return DemoResult(str(target), digest, workbooks[-1].bytes, model)

    def _upload(self) -> str:
        self._step("Upload a skill")
        (skill,) = self._client.skills.publish(_SKILL, source="", revision="", note="")
        self._note(f"{skill.name}, version {skill.default_version}, from {_SKILL}\n{skill.digest}")
        return str(skill.skill_id)

    def _load(self, skill_id: str) -> tuple[Container, str]:
        self._step("Load it into a new container. This catalogue is all that a model is told of it")
        container = self._client.containers.create("demo")
        loaded = container.load_skills([skill_id])
        self._note(loaded.context, dim=True)
        return container, loaded.skills[0].path

    def _import(self, container: Container) -> None:
        self._step(f"Import {examples.SALES.name} as a table, and query it")
        (table,) = container.tables.import_(examples.SALES).tables
        columns = ", ".join(f"{column.name} {column.type}" for column in table.columns)
        self._note(f"{table.name}: {table.rows} rows of {columns}\n> {_QUERY}")
        for product, revenue in container.tables.query(_QUERY).rows:
            self._note(f"{product:<16}{revenue:>12,.2f}", dim=True)

    def _exec(self, container: Container, skill_path: str) -> list[Artifact]:
        self._step("Run the skill")
        missing = "SKILLYARD_MODEL" if self._models.all_upstreams() else "SKILLYARD_MODEL_BASE_URL and SKILLYARD_MODEL"
        self._note("No model is configured, so the demo runs the skill's script through exec.")
        self._note(f"Set {missing} to have a model do the work.")
        command = f"{skill_path}/scripts/report.py workspace.db --table sales --out {_WORKBOOK}"
        self._note(f"$ {command}")
        result = container.exec(command)
        self._note(result.stdout, dim=True)
        return result.artifacts

    def _ask(self, model: str, container: Container) -> list[Artifact]:
        self._step(f"Ask {model} to do the work")
        self._note(f"> {_TASK}")
        response = self._client.run(_TASK, model=model, container=container, on_event=self._show, check=False)
        if response.error:
            raise Failure(f"The run failed: {response.error.message}", status=502)
        return response.artifacts

    def _show(self, event: Json) -> None:
        if event["type"] != "response.output_item.done":
            return
        item = event["item"]
        if item["type"] == "shell_call":
            self._note("\n".join(f"$ {command}" for command in item["action"]["commands"]))
        elif item["type"] == "shell_call_output":
            lines = "".join(output["stdout"] + output["stderr"] for output in item["output"]).splitlines()
            self._note("\n".join([*lines[:6], "…"] if len(lines) > 6 else lines), dim=True)
        elif item["type"] == "message":
            self._note("".join(part.get("text", "") for part in item["content"]))

    def _step(self, title: str) -> None:
        if not self._quiet:
            say(f"\n{next(self._steps)}. {title}", fg="green")

    def _note(self, text: str, *, indent: str = "   ", dim: bool | None = None) -> None:
        if not self._quiet:
            say(textwrap.indent(text.rstrip(), indent), dim=dim)


@contextmanager
def temporary_server(configuration: Configuration) -> Iterator[Client]:
    key = f"sk-demo-{secrets.token_hex(16)}"
    # The demo's skill needs no package, and the demo needs no network.
    own = {f"{PREFIX}API_KEY": key, f"{PREFIX}DRAIN_SECONDS": "2", f"{PREFIX}DEPENDENCIES": "off"}
    with tempfile.TemporaryDirectory(prefix="skillyard-demo-") as folder, tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "skillyard", "serve", "--port", "0", "--data-dir", "data"],
            cwd=folder,
            env=_environment(configuration) | own,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,  # Ctrl-C must reach it once, from here: a second signal would skip its clean-up.
        )
        with server:
            try:
                url = next((line.split()[-1] for line in server.stdout or () if "listening on" in line), None)
                if url is None:
                    server.wait()
                    log.seek(0)
                    raise Failure(
                        f"The server did not start. Try `skillyard doctor`.\n{log.read()[-2000:]}", status=503
                    )
                with Client(url, key) as client:
                    yield client
            finally:
                server.terminate()


def _environment(configuration: Configuration) -> dict[str, str]:
    """The user's settings, except storage and server ones: the demo must not touch a real installation."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    for section in set(SECTIONS) - {StorageSettings, ServerSettings}:
        defaults = section()
        for name in section.__struct_fields__:
            if (value := getattr(configuration[section], name)) != getattr(defaults, name):
                plain = msgspec.to_builtins(value, enc_hook=lambda path: str(Path(path).absolute()))
                environment[PREFIX + name.upper()] = (
                    plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
                )
    return environment

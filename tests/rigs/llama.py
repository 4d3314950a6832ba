"""Real llama.cpp servers: a very small model proves the three protocols, and a larger one is for benchmarks."""

import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from tests.rigs import programs
from tests.rigs.model_server import APIS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
WINDOW = 768
_TEMPLATES = Path(__file__).parent / "smollm"


@dataclass
class Llama:
    url: str

    @property
    def settings(self):
        """For `start_server(**settings)`. A protocol's name is the model that uses it. The window is not declared."""
        return {
            "upstreams": {api: {"api": api, "base_url": self.url} for api in APIS},
            "models": [{"name": api, "upstream": api} for api in APIS],
        }


def _build(model, folder):
    from huggingface_hub import snapshot_download

    from tests.rigs.smollm.convert import convert

    programs.announce(f"downloading {model} into {folder}")
    with tempfile.TemporaryDirectory(dir=folder) as checkpoint:
        snapshot_download(
            model, local_dir=checkpoint, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]
        )
        convert(Path(checkpoint), folder / "model.gguf")


def model_file(model=MODEL):
    return programs.cached("smollm", partial(_build, model), key=(model, "Q8_0")) / "model.gguf"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serving(command, health_url, log, env=None):
    """Run a model server while the block lasts, which begins once it answers."""
    import httpx

    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env=env) as process:
        try:
            deadline = time.monotonic() + 120
            while process.poll() is None and time.monotonic() < deadline:
                try:
                    httpx.get(health_url).raise_for_status()
                    break
                except httpx.HTTPError:
                    time.sleep(0.2)
            else:
                pytest.fail(f"{command[0]} did not start:\n{log.read_text()[-4000:]}", pytrace=False)
            yield
        finally:
            process.terminate()  # Not killed at once, so that Ollama ends its runner.
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


@contextmanager
def _llama_server(model, template, options, log):
    program, port = programs.conda("llama-server", "llama.cpp=*=cpu*"), free_port()
    options = f"--host 127.0.0.1 --port {port} --parallel 1 --temp 0 --offline --jinja {options}"
    command = [program, "--model", model_file(model), "--chat-template-file", _TEMPLATES / template, *options.split()]
    with serving(command, f"http://127.0.0.1:{port}/health", log):
        yield f"http://127.0.0.1:{port}/v1"


def larger(log, threads):
    """A context manager that gives the address."""
    return _llama_server(LARGER, "functions.jinja", f"--threads {threads} --ctx-size 8192 --n-predict 200", log)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    options, log = f"--threads 1 --ctx-size {WINDOW} --n-predict 64", tmp_path_factory.mktemp("llama") / "log"
    with _llama_server(MODEL, "template.jinja", options, log) as url:
        yield Llama(url)

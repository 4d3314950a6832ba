"""A real llama.cpp server with a very small model. It proves the three protocols, not an agent's skill."""

import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.rigs import programs
from tests.rigs.model_server import APIS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 768
_TEMPLATE = Path(__file__).parent / "smollm" / "template.jinja"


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


def _build(folder):
    from huggingface_hub import snapshot_download

    from tests.rigs.smollm.convert import convert

    programs.announce(f"downloading {MODEL} into {folder}")
    with tempfile.TemporaryDirectory(dir=folder) as checkpoint:
        snapshot_download(
            MODEL, local_dir=checkpoint, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]
        )
        convert(Path(checkpoint), folder / "model.gguf")


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    import httpx

    program = programs.conda("llama-server", "llama.cpp=*=cpu*")
    model = programs.cached("smollm", _build, key=(MODEL, "Q8_0")) / "model.gguf"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads 1 --ctx-size {WINDOW} --parallel 1 --temp 0 --n-predict 64"
    command = [program, "--model", model, "--offline", "--jinja", "--chat-template-file", _TEMPLATE, *options.split()]
    log = tmp_path_factory.mktemp("llama") / "log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 120
            while process.poll() is None and time.monotonic() < deadline:
                try:
                    httpx.get(f"http://127.0.0.1:{port}/health").raise_for_status()
                    break
                except httpx.HTTPError:
                    time.sleep(0.2)
            else:
                pytest.fail(f"llama-server did not start:\n{log.read_text()[-4000:]}", pytrace=False)
            yield Llama(f"http://127.0.0.1:{port}/v1")
        finally:
            process.kill()

"""A real Ollama with the very small model of `llama.py`, and a window that a few messages fill."""

import os

import pytest

from tests.rigs import programs
from tests.rigs.llama import free_port, model_file, serving

MODEL = "smol"
WINDOW = 768

# The model was never taught to call tools, so the template gives it worked examples.
_EXAMPLE = """<|im_start|>user
Run: {0}<|im_end|>
<|im_start|>assistant
<tool_call>
{{"name": "shell", "arguments": {{"commands": ["{0}"]}}}}
</tool_call><|im_end|>
<|im_start|>user
Result:
[exit code 0]
{1}<|im_end|>
<|im_start|>assistant
It printed {1}.<|im_end|>
"""
_SHOWN = [("uname", "Linux"), ("echo red", "red"), ("cat pet", "dog"), ("echo seven", "seven")]
_SYSTEM = """<|im_start|>system
{{ .System }}<|im_end|>
"""
_TURNS = """{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ if eq .Role "tool" }}user
Result:{{ else }}{{ .Role }}{{ end }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
_TEMPLATE = _SYSTEM + "{{ if .Tools }}" + "".join(_EXAMPLE.format(*pair) for pair in _SHOWN) + "{{ end }}" + _TURNS


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    """Its base URL."""
    program, home = programs.conda("ollama", "ollama=*=cpu*"), tmp_path_factory.mktemp("ollama")
    address = f"127.0.0.1:{free_port()}"
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    # Not a temperature of 0: Ollama's OpenAI API replaces that with 1 when a request has none.
    parameters = {"top_k": 1, "num_thread": 1, "num_predict": 48, "stop": "<|im_end|>"}
    lines = [
        f"FROM {model_file()}",
        f'TEMPLATE """{_TEMPLATE}"""',
        *(f"PARAMETER {k} {v}" for k, v in parameters.items()),
    ]
    (home / "Modelfile").write_text("\n".join(lines))
    with serving([program, "serve"], f"http://{address}/", home / "log", env | {"OLLAMA_CONTEXT_LENGTH": str(WINDOW)}):
        programs.run(program, "create", MODEL, "--file", home / "Modelfile", env=env)
        yield f"http://{address}/v1"

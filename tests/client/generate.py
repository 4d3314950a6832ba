"""Writes the sync client from the async one: `./run client`."""

import re
import subprocess
import sys
from pathlib import Path

CLIENT = Path(__file__).parents[2] / "service/skillyard/client"
HEADER = "# Generated from ../aio/{} by `./run client`. Do not edit.\n"

# Patterns and their replacements, in order. A line that ends in `# sync: CODE` becomes that code.
RULES = {
    r"(?m)^( *).*  # sync: (.*)$": r"\1\2",
    r"\basync (def|for|with) ": r"\1 ",
    r"\bawait ": "",
    r"\b(Abstract)?Async(?=[A-Z])": r"\1",
    r"\ba(close|closing|read|iter_bytes|next)\b": r"\1",
    r"__a(enter|exit|iter|next)__": r"__\1__",
    r"\basynccontextmanager\b": "contextmanager",
    r"\benter_async_context\b": "enter_context",
    r"\bhandle_async_request\b": "handle_request",
    r"\bpush_async_callback\b": "callback",
    r"(?m)^import asyncio$": "import operator\nimport time",
    r"\basyncio\.to_thread\b": "operator.call",
    r"\basyncio\.sleep\b": "time.sleep",
    r"\bclient\.aio\b": "client.sync",
}


def generated():
    """The text of each file of `sync`, by its name. The async package's docstring is not carried over."""
    sources = [path for path in sorted((CLIENT / "aio").glob("*.py")) if path.name != "__init__.py"]
    return {"__init__.py": ""} | {path.name: _convert(path) for path in sources}


def _convert(source):
    text = source.read_text()
    for pattern, replacement in RULES.items():
        text = re.sub(pattern, replacement, text)
    for arguments in (["check", "--fix-only", "--select", "F401,I"], ["format"]):
        ruff = [Path(sys.executable).with_name("ruff"), *arguments, "--quiet", "--stdin-filename", source]
        text = subprocess.run(ruff, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    return HEADER.format(source.name) + text


if __name__ == "__main__":
    files = generated()
    (CLIENT / "sync").mkdir(exist_ok=True)
    for path in (CLIENT / "sync").glob("*.py"):
        path.unlink()
    for name, text in files.items():
        (CLIENT / "sync" / name).write_text(text)

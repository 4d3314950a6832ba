"""Writes the generated pages and the OpenAPI spec: `./run docs`."""

import ast
import re
import tempfile
from collections import defaultdict
from pathlib import Path

import click
import httpx
import msgspec

from skillyard import errors
from skillyard.api import failures
from skillyard.cli.main import skillyard
from skillyard.models import model
from skillyard.server.configuration import SECTIONS
from tests.rigs.service import Server

ROOT = Path(__file__).parents[2]
NOTICE = "<!-- Generated from the source by `./run docs`. -->"


def cell(text):
    return " ".join(str(text).split()).replace("|", "\\|")


def settings_page():
    lines = [
        NOTICE,
        "# Settings\n",
        "Each is a key of `skillyard.toml`, and the variable `SKILLYARD_` plus its name in upper case.",
        "[operations.md](../operations.md#settings) says how they are read.",
    ]
    for section in SECTIONS:
        lines += [f"\n## {section.__doc__.splitlines()[0]}\n", "| Setting | Default | Meaning |", "|---|---|---|"]
        for field, typed in zip(
            msgspec.structs.fields(section), msgspec.inspect.type_info(section).fields, strict=True
        ):
            default = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
            shown = "" if default is None else f"`{msgspec.json.encode(default, enc_hook=str).decode()}`"
            lines.append(f"| `{field.name}` | {cell(shown)} | {cell(typed.type.extra_json_schema['description'])} |")
    return "\n".join(lines) + "\n"


def cli_page():
    def describe(command, parent):
        context = click.Context(command, parent, command.name, terminal_width=100, **command.context_settings)
        if parent is None or not isinstance(command, click.Group):
            yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
        if isinstance(command, click.Group):
            for name in command.list_commands(context):
                if not (child := command.get_command(context, name)).hidden:
                    yield from describe(child, context)

    completion = (
        'For completion in bash, add `eval "$(_SKILLYARD_COMPLETE=bash_source skillyard)"` to `~/.bashrc`;\n'
        "`zsh_source` and `fish_source` do the same for those shells.\n"
    )
    return "\n".join([NOTICE, "# Command line\n", completion, *describe(skillyard, None)])


def errors_page():
    kinds = {
        name: kind
        for module in (errors, failures, model)
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, errors.SkillyardError)
    }
    found = defaultdict(list)
    in_client = set((ROOT / "service/skillyard/client").rglob("*.py"))  # No server sends its own errors.
    for path in sorted(set((ROOT / "service").rglob("*.py")) - in_client):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in kinds:
                code = next((keyword.value for keyword in node.keywords if keyword.arg == "code"), None)
                if isinstance(code, ast.Constant):
                    found[kinds[node.func.id].status, code.value].append(_wording(node.args[0]))
    lines = [
        NOTICE,
        "# Error codes\n",
        "Every failure has the body `{error: {message, type, param, code}}`. Programs should match on `code`: messages",
        "name the particulars, and may be reworded. The faults of a skill package are in [skills.md](../skills.md).\n",
        "| Status | Code | A message with this code |",
        "|---|---|---|",
    ]
    for (status, code), messages in sorted(found.items()):
        lines.append(f"| {status} | `{code}` | {cell(max(messages, key=len)).replace('<', '&lt;')} |")
    return "\n".join(lines) + "\n"


def _wording(node):
    match node:
        case ast.Constant():
            return str(node.value)
        case ast.JoinedStr():
            return re.sub("…+", "…", "".join(map(_wording, node.values)))
        case ast.BinOp():
            return _wording(node.left) + _wording(node.right)
    return "…"


def generate(server):
    return {
        "docs/reference/cli.md": cli_page(),
        "docs/reference/errors.md": errors_page(),
        "docs/reference/settings.md": settings_page(),
        "openapi/openapi.json": httpx.get(f"{server.url}/openapi.json", timeout=120).raise_for_status().text,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder).start()
        try:
            for name, text in generate(server).items():
                (ROOT / name).parent.mkdir(exist_ok=True)
                (ROOT / name).write_text(text)
        finally:
            server.close()

"""What holds for every command. They run in this process, and `Wire` stands in for the network."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import click
import httpx
import pytest
from click.testing import CliRunner

from skillyard.cli.main import skillyard
from tests.rigs.service import clean_environment

ESCAPES = "a\x1b]0;title\x07\x9b2J\u202e"
DIGEST = f"sha256:{hashlib.sha256(b'bytes').hexdigest()}"
CONTAINER = {"id": "cntr_1", "name": "box", "status": "running", "created_at": 0, "last_active_at": 0}
SAMPLES = {
    "folder": "skills",
    "digest": DIGEST,
    "artifact": DIGEST,
    "source": "sess_1",
    "sources": "a.txt",
    "target": "box:",
}


def walk(command=skillyard, path=()):
    if not isinstance(command, click.Group):
        yield path, command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from walk(command.get_command(context, name), (*path, name))


def flags(command):
    return {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}


COMMANDS = dict(walk())
# These two read a valid local package before they ask anything.
CLIENTS = [
    path
    for path, command in COMMANDS.items()
    if "--url" in flags(command) and path not in [("skills", "publish"), ("sessions", "import")]
]


def filled(path, name=None):
    """The command with all that it requires. `name` is given as its first argument."""
    words = []
    for parameter in COMMANDS[path].params:
        if isinstance(parameter, click.Argument) and parameter.required:
            words.append(SAMPLES.get(parameter.name, "a.txt"))
    if name is not None:
        words[:1] = [name]
    options = {("secrets", "set"): ["--domain", "a.test"], ("sessions", "retain"): ["--forever"]}
    return [*path, *words, *options.get(path, [])]


class Wire:
    def __init__(self):
        self.requests = []
        self.answer = lambda request: httpx.Response(500)

    def handle(self, request):
        request.read()
        self.requests.append(request)
        return self.answer(request)

    def refuse(self, status, message="No."):
        body = {"error": {"message": message, "code": "no"}}
        self.answer = lambda request: httpx.Response(status, json=body, headers={"retry-after": "0"})


@pytest.fixture
def wire(monkeypatch, tmp_path):
    wire = Wire()
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda _, request: wire.handle(request))
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("SKILLYARD_API_KEY", "key")
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("a")
    return wire


def run(*words):
    """An exception that would have been a traceback fails the test."""
    return CliRunner().invoke(skillyard, words, input="value", catch_exceptions=False, color=True)


def test_every_command_has_help_json_and_the_common_verbs():
    assert [path for path, command in COMMANDS.items() if not command.help] == []
    assert [path for path, command in COMMANDS.items() if "--json" not in flags(command)] == [("serve",)]
    for *group, verb in COMMANDS:
        assert verb not in ("ls", "rm", "new", "info")
        assert verb != "remove" or (*group, "delete") in COMMANDS


def test_help_imports_nothing_heavy():
    script = """
import sys
before = set(sys.modules)
from skillyard.cli.main import skillyard
skillyard(["--help"], standalone_mode=False)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert sorted(done.stderr.split()) == ["click", "skillyard"]


def test_the_shell_completes_every_command():
    for path in COMMANDS:
        line = {"COMP_WORDS": " ".join(["skillyard", *path]), "COMP_CWORD": str(len(path))}
        done = CliRunner().invoke(skillyard, env=line | {"_SKILLYARD_COMPLETE": "bash_complete"})
        assert f"plain,{path[-1]}" in done.stdout.split()


@pytest.mark.parametrize(("status", "code"), [(400, 1), (404, 3), (401, 4), (503, 5)])
def test_a_refusal_has_its_exit_code_and_stays_text(wire, status, code):
    wire.refuse(status, ESCAPES)
    for path in CLIENTS:
        done = run(*filled(path), "--json")
        assert (path, done.exit_code, done.stdout) == (path, code, "")
        assert done.stderr == "Error: a\\x1b]0;title\\x07\\x9b2J\\u202e\n"


def test_a_malformed_url_is_bad_usage(wire):
    for path in CLIENTS:
        assert (path, run(*path, "--url", "http://127.0.0.1:port", *filled(path)[len(path) :]).exit_code) == (path, 2)


def test_another_kind_of_server_is_unavailable(wire):
    wire.answer = lambda request: httpx.Response(200, json={})
    assert run("containers", "list").exit_code == 5


@pytest.mark.parametrize("name", ["", "..", "caf\udce9"], ids=["empty", "dots", "latin-1"])
def test_an_odd_name_gets_a_message_and_leads_to_no_other_route(wire, name):
    wire.refuse(404)
    for path in CLIENTS:
        assert run(*filled(path, name)).exit_code in (1, 2, 3), path
    paths = {request.url.path for request in wire.requests}
    assert {path for path in paths if path.endswith("/") or "//" in path or path.count("/") < 2} == set()


def test_a_usage_error_quotes_a_file_name_as_text(wire):
    done = run("skills", "lint", ".", ESCAPES)
    assert (done.exit_code, "\x1b" in done.stderr, "title" in done.stderr) == (2, False, True)


@pytest.mark.parametrize(
    ("words", "script", "timeout_ms"),
    [
        (["du", "-h", "."], "du -h .", None),
        (["ls", "--help"], "ls --help", None),
        (["curl", "--url", "http://a.test"], "curl --url http://a.test", None),
        (["git", "log", "--", "a"], "git log -- a", None),
        (["--timeout", "2", "wget", "--timeout", "9", "a"], "wget --timeout 9 a", 2000),
        (["sleep", "9", "--timeout", "1", "--json"], "sleep 9", 1000),
        (["ls | wc", "--timeout", "1"], "ls | wc", 1000),
        (["--", "npm", "ls", "--json"], "npm ls --json", None),
    ],
)
def test_exec_leaves_a_program_its_options(wire, words, script, timeout_ms):
    wire.answer = lambda request: httpx.Response(200 if request.method == "GET" else 400, json=CONTAINER)
    run("containers", "exec", "cntr_1", *words)
    body = json.loads(wire.requests[-1].content)
    assert (body["commands"], body.get("timeout_ms")) == ([script], timeout_ms)
    assert {request.url.host for request in wire.requests} == {"127.0.0.1"}


def test_json_output_is_what_the_server_sent(wire):
    newer = CONTAINER | {"status": "paused", "region": {"name": "north"}}
    wire.answer = lambda request: httpx.Response(200, json={"data": [newer]})
    assert json.loads(run("containers", "list", "--json").stdout) == [newer]


def test_a_timeout_must_be_a_number(wire):
    assert run("containers", "exec", "box", "--timeout", "nan", "true").exit_code == 2


def test_cp_sends_nothing_if_one_file_would_replace_another(wire):
    wire.answer = lambda request: httpx.Response(200, json=CONTAINER)
    Path("other").mkdir()
    Path("other/a.txt").write_text("b")
    done = run("containers", "cp", "a.txt", "other/a.txt", "cntr_1:")
    assert (done.exit_code, "would both be /mnt/data/a.txt" in done.stderr) == (1, True)
    assert [request.method for request in wire.requests] == ["GET"]


def test_an_output_path_with_a_slash_is_a_folder(wire):
    wire.answer = lambda request: httpx.Response(200, content=b"bytes")
    run("artifacts", "get", DIGEST, "-o", "new/")
    assert [path.read_bytes() for path in Path("new").iterdir()] == [b"bytes"]


@pytest.mark.slow
def test_a_key_is_revoked_by_a_name_that_only_it_has(wire):
    made = [run("keys", "create", "--scope", "read", "--name", "twin", "--json") for _ in range(2)]
    first, second = (json.loads(done.stdout)["id"] for done in made)
    assert "2 keys are named 'twin'" in run("keys", "revoke", "twin").stderr
    run("keys", "revoke", first)
    assert second in run("keys", "revoke", "twin").stdout


@pytest.mark.slow
def test_a_damaged_catalog_gets_a_message(wire):
    Path("catalog.db").write_text("This is not a database.")
    done = run("check", "--data-dir", ".")
    assert (done.exit_code, "is damaged" in done.stderr) == (5, True)

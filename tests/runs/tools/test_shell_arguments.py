import json
import subprocess

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillyard.runs.tools.shell_arguments import ShellArguments, commands_so_far, quote
from tests.rigs.model_server import call
from tests.rigs.responses import respond, results

MEANT = [
    (
        {"commands": ["sqlite3", "x.db", "SELECT * FROM t WHERE a = 'b'"]},
        ['''sqlite3 x.db "SELECT * FROM t WHERE a = 'b'"'''],
    ),
    ({"commands": ["bash", "-lc", "ls | wc -l"]}, ["ls | wc -l"]),
    ({"commands": ["/bin/sh", "-c", "echo $HOME"]}, ["echo $HOME"]),
    ({"commands": ["bash -lc", "cd a && ls"]}, ["cd a && ls"]),
    ({"commands": ["python3 -c", "print(1)"]}, ["python3 -c 'print(1)'"]),
    ({"commands": ["bash", "run.sh"]}, ["bash run.sh"]),
    ({"commands": ["git", "status"]}, ["git status"]),
    ({"commands": ["ls", "/mnt/data"]}, ["ls /mnt/data"]),
    ({"commands": ["ls", "*.csv", "|", "wc", "-l"]}, ["ls *.csv | wc -l"]),
    ({"commands": ["find", ".", "-name", "*.py"]}, ["find . -name '*.py'"]),
    ({"commands": ["cut", "-d", "|", "-f", 2, "my file.txt"]}, ["cut -d '|' -f 2 'my file.txt'"]),
    ({"commands": ["/skills/a/scripts/run.py", "in.csv"]}, ["/skills/a/scripts/run.py in.csv"]),
    ({"commands": ["echo", "a b >> out/c.txt"]}, ["echo a b >> out/c.txt"]),
    ({"commands": ["echo", "2 > 1.5"]}, ["echo '2 > 1.5'"]),
    ({"commands": [["ls", "-l"], ["pwd"]]}, ["ls -l", "pwd"]),
    ({"commands": '["echo a", "echo b"]'}, ["echo a", "echo b"]),
    ({"commands": "[ -e a ] && echo yes"}, ["[ -e a ] && echo yes"]),
    ({"command": "ls -l"}, ["ls -l"]),
    ({"cmd": ["bash", "-lc", "ls -l"]}, ["ls -l"]),
]
REAL_LISTS = [
    ["ls", "pwd"],
    ["pwd", "ls -la"],
    ["date", "whoami", "env"],
    ["ls", "cat a.txt"],
    ["make", "./a.out"],
    ["./a.sh", "./b.sh"],
    ["true", "/usr/bin/env"],
    ["ls", "/skills/a/scripts/run.py"],
    ["bash", "echo hi"],
    ["git", "git status"],
    ["A=1", "env"],
    ["python3 -V", "node -v"],
    ["echo a", "echo b"],
]


def commands(arguments):
    return msgspec.convert(arguments, ShellArguments, strict=False).action().commands


@pytest.mark.parametrize(("arguments", "meant"), [*MEANT, *(({"commands": real}, real) for real in REAL_LISTS)])
def test_a_call_runs_as_it_was_meant_and_nothing_else_is_streamed(arguments, meant):
    assert commands(arguments) == meant
    text = json.dumps(arguments)
    for end in range(len(text) + 1):
        streamed = commands_so_far(text[:end])
        assert len(streamed) <= len(meant) and all(map(str.startswith, meant, streamed))


@given(st.lists(st.text("ab '\"$`\\!*;\né", max_size=8), min_size=1, max_size=30))
def test_quoted_words_reach_the_program_unchanged(words):
    script = "printf '%s\\0' " + " ".join(map(quote, words))
    assert subprocess.check_output(["bash", "-c", script]).decode().split("\0")[:-1] == words


def test_the_client_sees_the_commands_that_ran(api, model_server):
    script = model_server.script(call("shell", {"command": ["echo", "a  b"]}), "Done.")
    events = list(respond(api, script, stream=True))
    response = events[-1].response

    assert response.output[0].action.commands == ["echo 'a  b'"]
    assert "".join(e.delta for e in events if e.type == "response.shell_call_command.delta") == "echo 'a  b'"
    assert results(response)[0].stdout == "a  b\n"
    assert "Programs include python3" in json.dumps(script.requests[0].body["tools"][0])

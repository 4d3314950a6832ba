"""Reads the arguments of a shell call as the model meant them.

`commands` is a list of command lines. Models that were trained on other tools send one program's argument list
instead, or name the field `command` or `cmd`. A list is taken for an argument list only on evidence, so a real list of
commands runs as it is written.
"""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Annotated

import jiter
import msgspec
from msgspec import Meta, Struct

from skillyard.runs.loop.tool import BadCall
from skillyard.sessions.items import ShellAction

_Limit = Annotated[int, Meta(ge=0, le=2**31 - 1)] | None
_Word = str | int
_Commands = Annotated[list[_Word | list[_Word]], Meta(min_length=1)] | str | None

_WORD = re.compile(r"[\w./+~-]+")
_SHELL = re.compile(r"(/usr)?(/bin/)?(ba|z)?sh")
_RUNS_NEXT_WORD = re.compile(r"(\S*sh -l?c|python3? -c|node -e) *")
# Programs that do nothing useful without arguments, so that nobody lists one as a command of its own.
_NEEDS_ARGUMENTS = re.compile(
    r"awk|cat|cd|chmod|cp|curl|cut|diff|echo|file|git|grep|head|jq|mkdir|mv|node|npm|npx|pip3?|printf|python[\d.]*|rg"
    r"|rm|sed|sleep|sort|sqlite3|stat|tail|tar|touch|unzip|uv|wc|which|zip|read-skill|view-file|query-tables"
)
_PATH = re.compile(r"\.\.?|/[^\s;|&]*|[^\s;|&=]*(/|\*|\.[A-Za-z]\w*)")
_PROGRAM_PATH = re.compile(r"\./.+[^/*]|.*/s?bin/.+|.*/.*\.(sh|py|js)")
_OPERATORS = {"|", "||", "&&", "<", ">", ">>", "2>&1"}
_DELIMITER_OPTIONS = {"-d", "-F", "-t", "-separator", "--delimiter"}
_TAKES_GLOBS = {"cat", "cp", "du", "head", "ls", "mv", "rm", "tail", "wc"}
_PRINTS = {"cat", "echo", "head", "ls", "printf", "sort", "tail", "wc"}
_ENDS_IN_REDIRECTION = re.compile(r" >>? [\w./-]+\.[A-Za-z]\w*$")
_GLOB = re.compile(r"[\w./*?-]+")


class ShellArguments(Struct, frozen=True, kw_only=True):
    commands: _Commands = None
    command: _Commands = None
    cmd: _Commands = None
    timeout_ms: _Limit = None
    max_output_length: _Limit = None
    yield_ms: _Limit = None

    @property
    def given(self) -> _Commands:
        return next((value for value in (self.commands, self.command, self.cmd) if value is not None), None)

    def action(self) -> ShellAction:
        """Models often write 0 for "the default"."""
        if self.given is None:
            raise BadCall('The call has no `commands`. Call it again, like this: {"commands": ["ls -l"]}')
        return ShellAction(
            commands=_command_lines(self.given),
            timeout_ms=self.timeout_ms or None,
            max_output_length=self.max_output_length or None,
        )


def commands_so_far(arguments: str) -> list[str]:
    """Of a call that the model is still writing. Empty until it is certain that the commands will run as written."""
    with suppress(ValueError, msgspec.ValidationError):
        partial = jiter.from_json(arguments.encode(), partial_mode="trailing-strings")
        given = msgspec.convert(partial, ShellArguments, strict=False).given
        if isinstance(given, str):
            return [] if given.lstrip()[:1] in ("", "[") else [given]
        if given and _is_command_line(given[0]):
            return _command_lines(given)
    return []


def quote(word: str) -> str:
    """Like `shlex.quote`, but text with single quotes, such as SQL, stays readable."""
    return f'"{word}"' if "'" in word and not re.search(r'["$`\\!]', word) else shlex.quote(word)


def _is_command_line(first: _Word | list[_Word]) -> bool:
    """Whether the unfinished first entry of a list rules out an argument list. `bash -` may yet become `bash -c`."""
    if not isinstance(first, str) or " " not in first:
        return False
    return not re.fullmatch(r"(\S*sh|python3?|node) (-\w* *)?", first)


def _command_lines(given: Sequence[_Word | list[_Word]] | str) -> list[str]:
    if isinstance(given, str):
        with suppress(msgspec.DecodeError):  # Some models write the list's JSON into a string.
            return _command_lines(msgspec.json.decode(given, type=Annotated[list[str], Meta(min_length=1)]))
        return [given]
    entries = [_join([str(word) for word in one]) if isinstance(one, list) else str(one) for one in given]
    if len(entries) == 1 or any(isinstance(one, list) for one in given[:1]):
        return entries
    if _RUNS_NEXT_WORD.fullmatch(entries[0]):
        return [_join([*entries[0].split(), *entries[1:]])]
    return [_join(entries)] if _is_argument_list(entries) else entries


def _is_argument_list(entries: list[str]) -> bool:
    program, second, *_ = entries
    if not _WORD.fullmatch(program):
        return False
    if any(entry.startswith("-") or entry in _OPERATORS for entry in entries):
        return True  # No command begins like that.
    if _SHELL.fullmatch(program):
        return bool(_PATH.fullmatch(second))
    if _NEEDS_ARGUMENTS.fullmatch(program.rpartition("/")[2]):
        return not second.startswith(f"{program} ")
    return bool(_PATH.fullmatch(second)) and not _PROGRAM_PATH.fullmatch(second)


def _join(words: list[str]) -> str:
    match words:
        # A login shell would also lose the container's PATH.
        case [shell, "-c" | "-lc" | "-cl", script] | [shell, "-l", "-c", script] if _SHELL.fullmatch(shell):
            return script
        case [line]:
            return line
        case [program, rest] if program in _PRINTS and _ENDS_IN_REDIRECTION.search(rest):
            return f"{program} {rest}"  # Quoted, it would succeed and write no file.

    def written(before: str, word: str) -> str:
        if word in _OPERATORS and before not in _DELIMITER_OPTIONS:
            return word
        return word if words[0] in _TAKES_GLOBS and _GLOB.fullmatch(word) else quote(word)

    return " ".join(written(before, word) for before, word in pairwise(["", *words]))

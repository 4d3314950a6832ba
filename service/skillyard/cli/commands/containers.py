from __future__ import annotations

import math
import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TextIO

import click

from skillyard.cli import container_files
from skillyard.cli.connection import with_client
from skillyard.cli.output import Failure, json_option, plain, print_json, print_table, say, size, warn, warn_of, when

if TYPE_CHECKING:
    from skillyard import Client
    from skillyard.client.types.containers import ContainerInfo, ExecResult

_TIMED_OUT = 124
_EXEC_OPTIONS_WITH_VALUES = ("--cwd", "--env", "--timeout", "--url")
_INTERRUPTED = 125


@click.group("containers")
def command() -> None:
    """Make containers, run commands in them, and copy, delete, snapshot and fork their files.

    CONTAINER is an id or a name.
    """


command.add_command(container_files.list_files)
command.add_command(container_files.delete_files)


@command.command()
@click.argument("name", default="container")
@click.option("--skill", "skills", multiple=True, metavar="NAME[@VERSION]", help="A skill to attach.")
@click.option("--library", is_flag=True, help="Attach all of the project's skills.")
@click.option("--file", "files", multiple=True, type=click.Path(exists=True, path_type=Path), help="A file or folder.")
@click.option("--image", help="One of the server's named images.")
@click.option("--memory", type=click.Choice(["1g", "4g", "16g", "64g"]), help="The memory limit.")
@click.option("--allow-domain", "domains", multiple=True, metavar="DOMAIN", help="A domain that commands may reach.")
@click.option("--snapshot", metavar="DIGEST", help="Start with this snapshot's files.")
@click.option("--expires-after", type=click.IntRange(1), metavar="MINUTES", help="Erase it after this long idle.")
@json_option
@with_client
def create(
    client: Client,
    name: str,
    skills: tuple[str, ...],
    library: bool,
    files: tuple[Path, ...],
    image: str | None,
    memory: Literal["1g", "4g", "16g", "64g"] | None,
    domains: tuple[str, ...],
    snapshot: str | None,
    expires_after: int | None,
    as_json: bool,
) -> None:
    """Start a container and print its id."""
    container = client.containers.create(
        name,
        skills=[*skills, *([{"type": "skill_library"}] if library else [])],
        files=files,
        image=image,
        memory_limit=memory,
        allow_domains=domains,
        snapshot=snapshot,
        expires_after_minutes=expires_after,
    )
    _show(container.info, as_json)


@command.command("list")
@json_option
@with_client
def list_containers(client: Client, as_json: bool) -> None:
    """List containers, newest first."""
    found = [container.info for container in client.containers.list()]
    if as_json:
        print_json(found)
    else:
        rows = ([each.id, each.status, when(each.last_active_at), each.name] for each in found)
        print_table(["ID", "STATUS", "LAST ACTIVE", "NAME"], rows)


class _Exec(click.Command):
    """Leaves a program its own options, so that `du -h` runs, and `curl --url` does not say where the key goes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        positions = [
            at
            for at, word in enumerate(args)
            if not word.startswith("-") and not (at and args[at - 1] in _EXEC_OPTIONS_WITH_VALUES)
        ]
        if len(positions) > 1:
            start, end = positions[1], len(args)
            is_script = len(args[start].split()) > 1
            if not is_script and "--" not in args[:start]:
                while width := _last_option(args[start + 1 : end]):
                    end -= width
                args = [*args[:start], *args[end:], "--", *args[start:end]]
        return super().parse_args(ctx, args)


def _last_option(words: list[str]) -> int:
    """How many words at the end are --json or --timeout."""
    if words and (words[-1] == "--json" or words[-1].startswith("--timeout=")):
        return 1
    return 2 if words[-2:-1] == ["--timeout"] else 0


@command.command("exec", cls=_Exec, context_settings={"ignore_unknown_options": True})
@click.argument("container")
@click.argument("words", nargs=-1, required=True, metavar="[--] COMMAND...", type=click.UNPROCESSED)
@click.option("--cwd", metavar="FOLDER", help="Where it starts: absolute, or relative to /mnt/data, the default.")
@click.option("--env", "variables", multiple=True, metavar="NAME[=VALUE]", help="A variable. Default value: yours.")
@click.option("--stdin", "with_input", is_flag=True, help="Read standard input to its end, and pass the text on.")
@click.option("--timeout", type=click.FloatRange(0.001, 1e9), metavar="SECONDS", help="Default: 120.")
@json_option
@with_client
def execute(
    client: Client,
    container: str,
    words: tuple[str, ...],
    cwd: str | None,
    variables: tuple[str, ...],
    with_input: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Run a command, showing its output as it comes. The files that it changed are listed on stderr.

    One argument is a shell script; several are a program and its arguments. The exit code is the command's, 124
    after a timeout, or 125 if it was interrupted. Options after a program are its own, except --json and --timeout
    at the very end; after `--`, all are.
    """
    if timeout and math.isnan(timeout):
        raise click.BadParameter("Give a number of seconds.", param_hint="--timeout")
    result = client.containers.get(container).exec(
        words[0] if len(words) == 1 else shlex.join(words),
        cwd=cwd,
        env=dict(map(_variable, variables)),
        stdin=_standard_input() if with_input else None,
        timeout=timeout,
        on_stdout=None if as_json else partial(_write, sys.stdout),
        on_stderr=None if as_json else partial(_write, sys.stderr),
        check=False,
    )
    (print_json if as_json else _report)(result)
    unfinished = _INTERRUPTED if result.status == "interrupted" else _TIMED_OUT
    sys.exit(unfinished if result.exit_code is None else result.exit_code)


@command.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("target")
@json_option
@with_client
def cp(client: Client, sources: tuple[str, ...], target: str, as_json: bool) -> None:
    """Copy files or folders to or from CONTAINER:PATH. Downloads are checked against their digests.

    PATH is relative to /mnt/data: `cp sales.csv box:`, `cp box:out/report.xlsx .`
    """
    copied = []
    remote_sources = [remote for source in sources if (remote := _remote(source))]
    if (remote := _remote(target)) and not remote_sources:
        for file in client.containers.get(remote[0]).files.upload(sources, remote[1]):
            copied.append(file.to_dict())
            _note(file.path, file.bytes, as_json)
    elif not remote and len(remote_sources) == len(sources):
        local = os.path.join(target, "") if len(sources) > 1 else target
        for container, source in remote_sources:
            for path, file in client.containers.get(container).files.download(source, local).items():
                copied.append(file.to_dict() | {"saved_as": str(path)})
                _note(str(path), file.bytes, as_json)
    else:
        raise click.UsageError("Either the target or all of the sources must be CONTAINER:PATH.")
    if as_json:
        print_json(copied)


@command.command()
@click.argument("container")
@json_option
@with_client
def snapshot(client: Client, container: str, as_json: bool) -> None:
    """Capture /mnt/data and $HOME, and print the snapshot's digest."""
    taken = client.containers.get(container).snapshot()
    if as_json:
        print_json(taken)
    else:
        say(taken.digest)


@command.command()
@click.argument("container")
@click.option("--keep", type=click.IntRange(1), default=1, show_default=True, help="How many captures stay.")
@json_option
@with_client
def prune(client: Client, container: str, keep: int, as_json: bool) -> None:
    """Forget earlier captures, and delete the file versions that only they held.

    Explicit snapshots, and what stored sessions hold, stay. It works for a project that is over its quota.
    """
    done = client.containers.get(container).prune(keep=keep)
    warn_of(done.warnings)
    if as_json:
        print_json(done)
    else:
        say(f"Captures: {done.pruned_captures:,} pruned, {done.kept_captures:,} kept. Freed {size(done.freed_bytes)}.")


@command.command()
@click.argument("container")
@click.option("--name", help="Default: the original's, with `-fork`.")
@json_option
@with_client
def fork(client: Client, container: str, name: str | None, as_json: bool) -> None:
    """Start a copy of a container, with its files, skills, packages, image and memory limit, and print its id.

    The copy has no network access.
    """
    _show(client.containers.get(container).fork(name).info, as_json)


@command.command()
@click.argument("containers", nargs=-1, required=True, metavar="CONTAINER...")
@json_option
@with_client
def delete(client: Client, containers: tuple[str, ...], as_json: bool) -> None:
    """Erase containers, with their files, snapshots and logs.

    Uploads, forks and stored sessions keep their own copies.
    """
    by_id = {found.id: found for found in map(client.containers.get, containers)}
    deleted = [container.delete() for container in by_id.values()]
    for session in dict.fromkeys(filter(None, (container.info.session_id for container in by_id.values()))):
        warn(f"Its session keeps the files of its responses. To erase those: skillyard sessions delete {session}")
    if as_json:
        print_json(deleted)
    else:
        say("\n".join(f"Deleted {each.id}" for each in deleted))


def _variable(argument: str) -> tuple[str, str]:
    name, has_value, value = argument.partition("=")
    if not has_value and name not in os.environ:
        raise click.BadParameter(f"{name} is not set here. Write {name}=VALUE.", param_hint="--env")
    return name, value if has_value else os.environ[name]


def _standard_input() -> str:
    try:
        return sys.stdin.buffer.read().decode()
    except UnicodeError:
        raise Failure("Standard input is not UTF-8 text. Copy other data with `skillyard containers cp`.") from None


def _write(stream: TextIO, text: str) -> None:
    stream.write(plain(text) if stream.isatty() else text)
    stream.flush()


def _report(result: ExecResult) -> None:
    warn_of(result.warnings)
    if result.exit_code is None and result.status == "completed":
        warn("The command timed out, and was ended. --timeout gives it longer.")
    for artifact in result.artifacts:
        say(f"{artifact.digest}  {artifact.path}", err=True, dim=True)


def _remote(argument: str) -> tuple[str, str] | None:
    """As with scp, a local path that holds a colon is written with a slash before it: ./a:b"""
    container, colon, path = argument.partition(":")
    local = not (colon and container) or "/" in container or os.path.splitdrive(argument)[0]
    return None if local else (container, path)


def _note(path: str, count: int, as_json: bool) -> None:
    if not as_json:
        say(f"{path} ({size(count)})")


def _show(container: ContainerInfo, as_json: bool) -> None:
    warn_of(container.warnings)
    if as_json:
        print_json(container)
    else:
        say(container.id)

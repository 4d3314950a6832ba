from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skillyard.cli.connection import with_client
from skillyard.cli.output import Failure, json_option, print_json, say, size, warn_of
from skillyard.cli.run_printer import RunPrinter
from skillyard.errors import SkillyardError
from skillyard.text import decode_strictly

if TYPE_CHECKING:
    from skillyard import Client
    from skillyard.cli.session_writer import SessionWriter
    from skillyard.client.requests import SkillList
    from skillyard.client.types.base import Json
    from skillyard.client.types.responses import Response

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("run")
@click.argument("prompt")
@click.option("--skill", "skills", multiple=True, metavar="NAME[@VERSION]", help="A skill to attach.")
@click.option("--library", is_flag=True, help="Attach all of the project's skills.")
@click.option("--file", "files", multiple=True, type=click.Path(exists=True, path_type=Path), help="A file or folder.")
@click.option("--out", type=_FOLDER, help="Download the artifacts to this folder.")
@click.option("--model", help="Default: the server's default model.")
@click.option("--instructions", help="The system prompt.")
@click.option("--session", type=_FOLDER, help="Keep the record in this folder, and go on from what it holds.")
@click.option("--store", is_flag=True, help="Have the server store the session.")
@click.option("--previous", metavar="RESPONSE", help="Go on from this stored response. --skill replaces its skills.")
@click.option("--image", help="One of the server's named images.")
@click.option("--allow-domain", "domains", multiple=True, metavar="DOMAIN", help="A domain that commands may reach.")
@click.option(
    "--secret",
    "secrets",
    multiple=True,
    metavar="NAME[@DOMAIN]",
    help="A secret for commands to send: with a domain, your variable NAME if it is set; else the project's secret.",
)
@click.option("--search", is_flag=True, help="Let the model search the web.")
@click.option("--subagents", is_flag=True, help="Let the model start subagents.")
@json_option
@with_client
def command(
    client: Client,
    prompt: str,
    skills: tuple[str, ...],
    library: bool,
    files: tuple[Path, ...],
    out: Path | None,
    model: str | None,
    instructions: str | None,
    session: Path | None,
    store: bool,
    previous: str | None,
    image: str | None,
    domains: tuple[str, ...],
    secrets: tuple[str, ...],
    search: bool,
    subagents: bool,
    as_json: bool,
) -> None:
    """Give a model a container and a task, and watch it work. A PROMPT of - is read from standard input.

    The model's words go to standard output, and its commands to standard error. The exit code is 1 unless the
    response is completed.
    """
    from skillyard.client.errors import RunFailed
    from skillyard.client.requests import network_policy, shell_tool

    store = store or previous is not None
    if session and store:
        raise click.UsageError("--session keeps the record here, and --store and --previous on the server. Choose one.")
    if not all(skill.partition("@")[0] for skill in skills):
        raise click.UsageError("--skill needs a name.")
    policy, text = network_policy(domains, _granted(client, secrets)), _text(prompt)
    with ExitStack() as stack:
        writer = _session_writer(client, session, stack) if session else None
        file_ids = stack.enter_context(client.files.for_run(files, keep=store))
        attached: SkillList = [*skills, *([{"type": "skill_library"}] if library else [])]
        shell = shell_tool(skills=attached, image=image, policy=policy, file_ids=file_ids)
        request = {
            "model": model,
            "instructions": instructions,
            "input": [{"role": "user", "content": text}],
            "tools": [shell, *([{"type": "web_search"}] if search else [])],
            "multi_agent": {"enabled": True} if subagents else None,
            "store": store,
            "previous_response_id": previous,
        }
        if writer:
            writer.continue_in(request)
        response = _follow(client, request, writer, RunPrinter(text_to_stderr=as_json))
    _report(client, response, out)
    if as_json:
        print_json({name: value for name, value in response.to_dict().items() if name != "events"})
    if response.status != "completed":
        raise RunFailed(response)


def _text(prompt: str) -> str:
    content = sys.stdin.buffer.read() if prompt == "-" else os.fsencode(prompt)
    try:
        text = decode_strictly(content)
    except UnicodeError:
        raise Failure("The prompt is not UTF-8 text. Attach other data with --file.") from None
    if not text.strip():
        raise click.UsageError("The prompt is empty.")
    return text


def _granted(client: Client, secrets: Sequence[str]) -> list[Json]:
    """Values never come from arguments, which other users can read."""
    granted = []
    for name, _, domain in (secret.partition("@") for secret in secrets):
        if not name:
            raise click.UsageError("--secret needs a name.")
        if "=" in name + domain:
            raise click.UsageError("--secret takes no value. Put it in the variable NAME, and give NAME@DOMAIN.")
        if domain:
            granted.append({"name": name, "domain": domain, "value": os.environ.get(name)})
        else:
            granted += [{"name": name, "domain": its} for its in client.secrets.get(name).domains]
    return granted


def _session_writer(client: Client, path: Path, stack: ExitStack) -> SessionWriter:
    from skillyard.cli.session_writer import SessionWriter
    from skillyard.portability.archive.folder import session_folder

    return SessionWriter(client, stack.enter_context(session_folder(path)))


def _follow(client: Client, request: Json, writer: SessionWriter | None, printer: RunPrinter) -> Response:
    def on_event(event: Json) -> None:
        printer.show(event)
        if writer and event["type"] == "skillyard:event":
            writer.add_event(event["event"])

    try:
        response = client.responses.create(request, on_event=on_event)
    except BaseException:
        if writer:
            with suppress(SkillyardError):  # What cut the run short is the failure to report.
                writer.finish()
        raise
    finally:
        printer.end_line()
    if writer:
        writer.finish()
    return response


def _report(client: Client, response: Response, out: Path | None) -> None:
    warn_of(response.warnings)
    for artifact in response.artifacts:
        where = client.artifacts.download_all([artifact], out)[0] if out else artifact.path
        say(f"{where} ({size(artifact.bytes)})  {artifact.digest}", err=True, fg="green")
    if response.artifacts and not out:
        say("Download a file with `skillyard artifacts get DIGEST`, or all with --out DIR.", err=True, dim=True)
    if response.session_id:
        say(f"Stored as {response.session_id}. Go on with --previous {response.id}", err=True, dim=True)

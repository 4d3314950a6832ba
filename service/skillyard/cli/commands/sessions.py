from __future__ import annotations

import math
import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skillyard.cli.connection import connect, url_option, with_client
from skillyard.cli.output import Failure, json_option, print_json, print_table, say, size, warn, warn_of, when

if TYPE_CHECKING:
    from skillyard import Client
    from skillyard.client.types.sessions import Copy, ExportFormat
    from skillyard.portability.record import Record

_FORMATS = ["archive", "responses", "chat", "anthropic", "atif", "markdown"]
_STATUSES = ["in_progress", "completed", "incomplete", "failed", "cancelled"]
_HOLDERS_SHOWN = 2
_REASONS = {
    "not_owned": "the session used it, and did not make it",
    "not_asked": "an uploaded file: --files erases it",
    "shared": "needed by",
    "being_written": "another request is storing the same bytes",
}

_ARCHIVE = click.Path(exists=True, path_type=Path)
_head_option = click.option("--head", metavar="EVENT", help="Only the branch that ends at this event.")


@click.group("sessions")
def command() -> None:
    """Inspect, export, import, replay, audit and erase sessions.

    SESSION is a stored session's id. ARCHIVE is a tar file or a folder. SOURCE is either, and an archive needs no
    server.
    """


@command.command("list")
@click.option("--status", type=click.Choice(_STATUSES), help="Only those whose latest response has this status.")
@click.option("--search", metavar="WORDS", help="Only those whose user messages hold all of these words.")
@click.option("--artifact", metavar="DIGEST", help="Only those in which a command wrote these bytes.")
@click.option("--skill", help="Only those with this skill: a name, an id or a digest.")
@click.option("--key", metavar="KEY_ID", help="Only those that this key began.")
@click.option("--since", type=click.DateTime(), help="Only those begun at or after this local time.")
@click.option("--until", type=click.DateTime(), help="Only those begun at or before this local time.")
@json_option
@with_client
def list_(client: Client, since: datetime | None, until: datetime | None, as_json: bool, **filters: Any) -> None:
    """List stored sessions, newest first."""
    found = list(client.sessions.list(since=_seconds(since), until=_seconds(until), **filters))
    if as_json:
        return print_json(found)
    rows = (
        [
            one.id,
            *map(when, (one.created_at, one.updated_at, one.expires_at)),
            one.status,
            one.model,
            one.usage and one.usage.total_tokens,
            one.title,
        ]
        for one in found
    )
    return print_table(["ID", "CREATED", "UPDATED", "EXPIRES", "STATUS", "MODEL", "TOKENS", "TITLE"], rows)


@command.command()
@click.argument("source")
@click.option("--step", type=click.IntRange(1), help="Print the exact context of this model call.")
@_head_option
@json_option
@url_option
def show(source: str, step: int | None, head: str | None, as_json: bool, url: str | None) -> None:
    """Print all that the model saw and did."""
    from skillyard.cli import records
    from skillyard.portability.timeline import timeline

    record = _record(source, url, head)
    if step:
        if any(event.erased for event in record.events):
            warn("Some events have been erased, so the model may have seen more than this.")
        (print_json if as_json else records.print_prompt)(record.prompt_at(step))
    else:
        (print_json if as_json else records.print_timeline)(timeline(record))


@command.command()
@click.argument("source")
@click.option("--format", "format_", type=click.Choice(_FORMATS), default="archive", show_default=True)
@click.option(
    "-o",
    "--out",
    "--output",
    "target",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="A file, or - for standard output. Default: NAME.tar for an archive, else standard output.",
)
@click.option("--history/--no-history", default=True, help="With --no-history, only the files needed to go on.")
@_head_option
@json_option
@url_option
def export(
    source: str,
    format_: ExportFormat,
    target: Path | None,
    history: bool,
    head: str | None,
    as_json: bool,
    url: str | None,
) -> None:
    """Save a session as a self-contained archive, a transcript, or a request for another provider."""
    from skillyard.cli.records import exported, save

    target = target or Path(f"{Path(source).resolve().name}.tar" if format_ == "archive" else "-")
    if Path(source).exists():
        save(exported(Path(source), format_, head, history=history), target)
    else:
        with _server(source, url) as client:
            save(client.sessions.stream_export(source, format=format_, head=head, history=history), target)
    if str(target) != "-" and as_json:
        print_json({"path": str(target), "bytes": target.stat().st_size})
    elif str(target) != "-":
        say(f"{target} ({size(target.stat().st_size)})")


@command.command()
@click.argument("archive", type=_ARCHIVE)
@click.option("--head", metavar="EVENT", help="Also require this head, which you noted when the archive was made.")
@json_option
def verify(archive: Path, head: str | None, as_json: bool) -> None:
    """Check an archive's chain and every blob, offline. Names the first fault, and then exits with 1."""
    from skillyard.cli.records import verified
    from skillyard.errors import InvalidRequest

    try:
        with verified(archive) as found:
            record, blobs = found.record, found.blobs
        if head is not None and f"sha256:{head.removeprefix('sha256:')}" != found.head:
            raise InvalidRequest(f"The archive is whole, but its head is {found.head}.", code="unexpected_head")
    except InvalidRequest as error:
        if as_json:
            print_json({"valid": False, "fault": error.message})
        raise
    erased = sum(event.erased for event in record.events)
    if as_json:
        counts = {"events": len(record.events), "erased": erased, "blobs": len(blobs), "bytes": sum(blobs.values())}
        return print_json({"valid": True, "head": found.head, "history": not record.omitted, **counts})
    tombstones = f" ({erased} erased)" if erased else ""
    say(f"Valid: {len(record.events)} events{tombstones}, {len(blobs)} blobs ({size(sum(blobs.values()))}).")
    if record.omitted:
        say("It was exported without history: earlier snapshots, earlier file versions and full output are left out.")
    return say(f"Head: {found.head}")


@command.command("import")
@click.argument("archive", type=_ARCHIVE)
@click.option("--store/--no-store", default=True, help="With --no-store, restore only the workspace and the skills.")
@json_option
@with_client
def import_(client: Client, archive: Path, store: bool, as_json: bool) -> None:
    """Bring an archive to this server, to go on with it."""
    from skillyard.cli.records import send, verified

    with verified(archive) as found:
        imported = send(client, found, store=store)
    if as_json:
        return print_json(imported)
    warn_of(imported.warnings)
    ids = {"session": imported.id, "container": imported.container_id, "last response": imported.last_response_id}
    for label, id in ids.items():
        if id:
            say(f"{label}: {id}")
    return None


@command.command()
@click.argument("source")
@json_option
@with_client
def replay(client: Client, source: str, as_json: bool) -> None:
    """Run the recorded commands again in a fresh container, with no model and no network.

    Reports which outputs and artifacts came out the same, and exits with 1 if any did not.
    """
    from skillyard.cli import replaying
    from skillyard.cli.records import verified

    with tempfile.TemporaryDirectory(prefix="skillyard-") as folder:
        if not (path := Path(source)).exists():
            path = client.sessions.export(source, Path(folder, "session.tar"))
        with verified(path) as archive:
            same = replaying.report(replaying.replay(client, archive), as_json)
    sys.exit(0 if same else 1)


@command.command()
@click.argument("artifact", metavar="DIGEST|FILE")
@click.option("--archive", type=_ARCHIVE, help="Look in this archive, and ask no server.")
@json_option
@url_option
def audit(artifact: str, archive: Path | None, as_json: bool, url: str | None) -> None:
    """Find the session, step and commands that wrote a file, and the skill versions that were present."""
    import msgspec

    from skillyard.client.types.base import parse
    from skillyard.client.types.sessions import Origin
    from skillyard.portability.audit import origins
    from skillyard.storage.digests import describe, is_digest

    digest = (
        describe(Path(artifact)).digest if Path(artifact).is_file() else f"sha256:{artifact.removeprefix('sha256:')}"
    )
    if not is_digest(digest):
        raise Failure(f"{artifact!r} is neither a file nor a digest (`sha256:` and 64 hexadecimal digits).")
    if archive:
        found = parse(list[Origin], msgspec.to_builtins(origins(_record(str(archive), None, None), digest)))
    else:
        with connect(url) as client:
            oldest_first = reversed(list(client.sessions.list(artifact=digest)))
            found = [one for session in oldest_first for one in client.sessions.artifacts(session.id, digest=digest)]
    if not found:
        raise Failure(f"No command in {archive or 'a stored session'} wrote {digest}.", status=404)
    if as_json:
        print_json(found)
    for origin in [] if as_json else found:
        say(f"{origin.path}  {origin.time}", fg="blue")
        say(f"  session {origin.session_id or archive}, step {origin.step}, model {origin.model}")
        for line in [f"$ {text}" for text in origin.commands] or ["written by a job, after the last command"]:
            say(f"  {line}")
        for skill in origin.skills:
            say(f"  skill {skill.name}, version {skill.version or 'inline'}, {skill.digest}")


@command.command()
@click.argument("session")
@json_option
@with_client
def copies(client: Client, session: str, as_json: bool) -> None:
    """List all that the server holds of a session, and what an erase would leave."""
    found = list(client.sessions.copies(session))
    if as_json:
        print_json(found)
    else:
        print_table(["KIND", "ID", "AN ERASE"], ([one.kind, one.id, _effect(one)] for one in found))


@command.command()
@click.argument("session")
@click.option("--files", is_flag=True, help="Also erase the uploaded files that no other session uses.")
@json_option
@with_client
def delete(client: Client, session: str, files: bool, as_json: bool) -> None:
    """Erase a session from the server at once, and print the receipt."""
    receipt = client.sessions.delete(session, files=files)
    if as_json:
        return print_json(receipt)
    counts = Counter(one.kind for one in receipt.erased)
    say(f"Erased {session}: " + ", ".join(f"{n} {kind}{'' if n == 1 else 's'}" for kind, n in counts.items()) + ".")
    if receipt.kept:
        print_table(["KIND", "ID", "THE ERASE"], ([one.kind, one.id, _effect(one)] for one in receipt.kept))
    return None


@command.command()
@click.argument("session")
@click.option(
    "--days", type=click.FloatRange(0, 36_500, min_open=True), help="Erase it this long after its last change."
)
@click.option("--forever", is_flag=True, help="Keep it until it is deleted.")
@json_option
@with_client
def retain(client: Client, session: str, days: float | None, forever: bool, as_json: bool) -> None:
    """Set how long a session is kept."""
    if forever == (days is not None):
        raise click.UsageError("Give either --days or --forever.")
    if days is not None and math.isnan(days):
        raise click.BadParameter("nan is not a number of days.", param_hint="--days")
    kept = client.sessions.retain(session, None if days is None else max(1, round(days * 86_400)))
    if as_json:
        print_json(kept)
    else:
        say(f"{session} is kept until {when(kept.expires_at) or 'it is deleted'}.")


def _effect(copy: Copy) -> str:
    if copy.reason is None:
        return "removes it"
    holders = ", ".join(copy.held_by[:_HOLDERS_SHOWN]) if copy.reason == "shared" else ""
    if holders and len(copy.held_by) > _HOLDERS_SHOWN:
        holders += " and others (see --json)"
    return f"leaves it: {_REASONS.get(copy.reason, copy.reason)} {holders}"


def _server(source: str, url: str | None) -> Client:
    if not source.startswith(("sess_", "conv_")):
        raise Failure(f"{source} is neither a file, a folder nor a session's id.", status=404)
    return connect(url)


def _seconds(time: datetime | None) -> int | None:
    # `timestamp` fails at both ends of the calendar. The bounds are leap years, so any day fits.
    return None if time is None else int(time.replace(year=min(max(time.year, 1972), 9996)).timestamp())


def _record(source: str, url: str | None, head: str | None) -> Record:
    from skillyard.cli import records

    if Path(source).exists():
        record = records.from_disk(Path(source))
    else:
        with _server(source, url) as client:
            record = records.from_server(client, source)
    return record.up_to(head) if head else record

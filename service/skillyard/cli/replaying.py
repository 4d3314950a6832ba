"""Runs an archive's commands again, through a server and with no model."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from skillyard import Client
from skillyard.cli.output import print_json, say, warn_of
from skillyard.cli.records import send
from skillyard.client.sync.containers import Container
from skillyard.portability.archive.verify import Verified
from skillyard.portability.replay import ArtifactReport, CommandReport, Segment, compare_artifacts, compare_call, plan
from skillyard.workspaces.calls import ShellResult

# The verdicts that do not count as a difference, and their colours.
_HARMLESS = {"same": "green", "unfinished": "yellow"}


def replay(client: Client, archive: Verified) -> Iterator[CommandReport | ArtifactReport]:
    for segment in plan(archive.record):
        restored = send(client, archive, store=False, part=archive.record.up_to(segment.start))
        warn_of(restored.warnings)
        with client.containers.get(str(restored.container_id)) as container:
            yield from _run(container, segment)


def report(findings: Iterable[CommandReport | ArtifactReport], as_json: bool) -> bool:
    """Prints each finding as it comes, and says whether nothing differed."""
    commands, artifacts, same = [], [], True
    for finding in findings:
        if isinstance(finding, CommandReport):
            commands.append(finding)
            where = f"  ({', '.join(finding.differences)})" if finding.differences else ""
            what = f"step {finding.step}: $ {' '.join(finding.command.split())[:100]}{where}"
        else:
            artifacts.append(finding)
            what = finding.path
        same = same and finding.verdict in _HARMLESS
        if not as_json:
            say(f"{finding.verdict:<10}  {what}", fg=_HARMLESS.get(finding.verdict, "red"))
    if as_json:
        print_json({"same": same, "commands": commands, "artifacts": artifacts})
    else:
        say(f"{_same_of_total(commands)} commands and {_same_of_total(artifacts)} artifacts came out the same.")
    return same


def _same_of_total(findings: Sequence[CommandReport | ArtifactReport]) -> str:
    return f"{sum(finding.verdict == 'same' for finding in findings)} of {len(findings)}"


def _run(container: Container, segment: Segment) -> Iterator[CommandReport | ArtifactReport]:
    written: dict[str, str] = {}
    for call in segment.calls:
        # Nobody knows how far an interrupted call got, and it may be one that never ends.
        if call.ran.status == "interrupted":
            yield from compare_call(call, [])
            continue
        result = msgspec.convert(container.exec_request(call.exec_request()).to_dict(), ShellResult)
        written |= {artifact.path: artifact.digest for artifact in result.artifacts}
        yield from compare_call(call, result.output)
    yield from compare_artifacts(segment.artifacts, written, segment.unfinished)

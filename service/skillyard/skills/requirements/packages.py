"""Hands a package to the reader."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from skillyard.errors import InvalidRequest
from skillyard.skills import paths
from skillyard.skills.collector import File, Link
from skillyard.skills.frontmatter import Manifest, read_manifest
from skillyard.skills.package import Package
from skillyard.skills.requirements.layout import kind_of
from skillyard.skills.requirements.records import Dependencies, Requirements
from skillyard.skills.requirements.sources import Sources, select
from skillyard.subprocesses import run_parser

SECONDS = 30
_READER = Path(__file__).with_name("reader.py")
_HINTS = re.compile(r"install|\badd |npm i |bun i |--with|requires|requirements|dependencies|compatibility")


def package_sources(package: Package) -> Sources:
    contents = {path: member.content for path, member in package.members.items() if isinstance(member, File)}
    links = {path: member.target for path, member in package.members.items() if isinstance(member, Link)}
    return gather_sources({path: len(content) for path, content in contents.items()}, links, contents.__getitem__)[1]


def gather_sources(
    sizes: Mapping[str, int], links: Mapping[str, str], read: Callable[[str], bytes]
) -> tuple[Manifest, Sources]:
    targets = file_targets(sizes, links)
    manifest = find_manifest(targets, read)
    readable = {paths.printable(path, 1024): target for path, target in targets.items()}
    sizes = {path: sizes[target] for path, target in readable.items()}
    return manifest, select(manifest.fields, manifest.body, sizes, lambda path: read(readable[path]))


def file_targets(files: Collection[str], links: Mapping[str, str]) -> dict[str, str]:
    """The file that each file or link leads to."""
    targets = {path: path for path in files}
    for link in links:
        with suppress(InvalidRequest):
            if (target := paths.follow(link, links)) in files:
                targets[link] = target
    return targets


def find_manifest(targets: Mapping[str, str], read: Callable[[str], bytes]) -> Manifest:
    """The tree of an imported session was never checked as a package, so it may have no usable manifest."""
    manifest = Manifest({}, {}, "", ())
    for path in targets:
        if "/" not in path and paths.is_manifest(path):
            with suppress(InvalidRequest):
                manifest = read_manifest(read(targets[path]), path)
    return manifest


async def read_isolated(sources: Sources) -> Requirements:
    """Runs the reader in a parser process. If that is ended by a limit, the result says so."""
    if not _may_need_something(sources):
        return Requirements()
    with suppress(TimeoutError):
        done = await run_parser(_READER, msgspec.json.encode(sources), seconds=SECONDS)
        if done.returncode == 0:
            return msgspec.json.decode(done.stdout, type=Requirements)
    unread = Dependencies(unknown=[f"(the skill's files cannot be read in {SECONDS} seconds and 1 GiB of memory)"])
    return Requirements(dependencies=unread, declared=unread)


def _may_need_something(sources: Sources) -> bool:
    """Most skills are only text, and need not wait for a process to start."""
    has_code = any(kind_of(path, text) not in (None, "text") for path, text in sources.files.items())
    return has_code or bool(sources.too_large or _HINTS.search(sources.body) or _HINTS.search(str(sources.fields)))

"""The two ways in which unpacked skills get into a sandbox. They are the service's own files, so paths are trusted."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from pathlib import Path

from skillyard_workers.channel.messages import Entry, File, Folder, Link
from skillyard_workers.guest import wire


def link(folder: Path, keep: Collection[str], trees: Mapping[str, Path]) -> None:
    """Makes `folder`, which the sandbox sees read-only, hold `keep` and `trees`. The time does not depend on sizes."""
    for slug in os.listdir(folder):
        if slug not in keep:
            shutil.rmtree(folder / slug)
    for slug, tree in trees.items():
        _link_tree(str(tree), f"{folder}/{slug}")


def _link_tree(source: str, target: str) -> None:
    os.mkdir(target)
    os.chmod(target, 0o755)
    with os.scandir(source) as entries:
        for entry in entries:
            path = f"{target}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                _link_tree(entry.path, path)
                continue
            try:
                os.link(entry.path, path, follow_symlinks=False)
            except OSError:
                # The cache is on another file system, or the file has as many links as it can have.
                shutil.copy(entry.path, path, follow_symlinks=False)


async def stream(trees: Mapping[str, Path]) -> AsyncIterator[Entry]:
    for slug, tree in trees.items():
        for entry in await asyncio.to_thread(list, _entries(tree, slug)):
            yield entry


def _entries(path: Path, name: str) -> Iterator[Entry]:
    if path.is_symlink():
        yield Link(name, os.readlink(path))
    elif path.is_dir():
        yield Folder(name)
        for child in path.iterdir():
            yield from _entries(child, f"{name}/{child.name}")
    else:
        yield File(name, _chunks(path), executable=bool(path.stat().st_mode & 0o100))


async def _chunks(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, wire.WINDOW):
            yield chunk

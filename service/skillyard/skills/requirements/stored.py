"""Hands a stored tree to the reader."""

import asyncio

from skillyard.skills.frontmatter import Manifest
from skillyard.skills.requirements.packages import file_targets, find_manifest, gather_sources
from skillyard.skills.requirements.sources import Sources
from skillyard.storage.storage import Storage


async def stored_sources(storage: Storage, project: str, digest: str) -> tuple[Manifest, Sources]:
    entries = await storage.trees.walk(project, digest)
    sizes = {path: entry.size for path, entry in entries.items() if entry.kind == "file"}
    links = {path: entry.target for path, entry in entries.items() if entry.kind == "link"}
    return await asyncio.to_thread(
        gather_sources, sizes, links, lambda path: storage.blobs.read_blocking(project, entries[path].digest)
    )


async def stored_manifest(storage: Storage, project: str, digest: str) -> Manifest:
    entries = await storage.trees.walk(project, digest)
    files = [path for path, entry in entries.items() if entry.kind == "file"]
    links = {path: entry.target for path, entry in entries.items() if entry.kind == "link"}
    return await asyncio.to_thread(
        find_manifest,
        file_targets(files, links),
        lambda path: storage.blobs.read_blocking(project, entries[path].digest),
    )

"""Verifies an installation: every ref leads to whole blobs, and every stored blob is what its digest says."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import sqlalchemy as sa
from msgspec import Struct

from skillyard.errors import Damaged
from skillyard.storage import refs, schema
from skillyard.storage.blobs import Blobs
from skillyard.storage.blobstore import describe_rest
from skillyard.storage.check_index import check_index
from skillyard.storage.digests import Blob
from skillyard.storage.packs.check import PackProblem, check_packs
from skillyard.storage.storage import Storage
from skillyard.storage.tree_format import EMPTY, raw

Problem = (
    Literal["missing", "altered", "not_a_tree", "unrecorded", "broken_index", "broken_log", "broken_catalog"]
    | PackProblem
)

PARALLEL_READS = 8
_BATCH = 1000
_USES_NAMED = 20


class Use(Struct, frozen=True):
    """An owner that needs a blob, and the blob's path in the owner's tree. The path is empty for a direct ref."""

    owner: str
    path: str


class Fault(Struct, frozen=True, kw_only=True):
    problem: Problem
    project: str | None
    digest: str | None = None
    message: str
    used_by: list[Use] = []


class Report(Struct, kw_only=True):
    refs: int = 0
    blobs: int = 0
    bytes: int = 0
    logs: int = 0
    faults: list[Fault] = []


_MESSAGES: dict[Problem, str] = {
    "missing": "It is missing from the blob store.",
    "altered": "Its stored bytes do not match its digest.",
    "not_a_tree": "It is held as a folder, and is not one.",
    "unrecorded": "It is in the blob store, and the catalog does not list it.",
}


async def check(storage: Storage, on_blob: Callable[[], object] = lambda: None) -> Report:
    """Reads everything and changes nothing. Safe beside a live server."""
    report = Report()
    if storage.catalog.embedded:
        for (verdict,) in await storage.catalog.rows(sa.text("PRAGMA integrity_check")):
            if verdict != "ok":
                report.faults.append(Fault(problem="broken_catalog", project=None, message=verdict))
    for project in await storage.projects():
        await asyncio.to_thread(_check_project, storage, project, report, on_blob)
        for digest, message in sorted((await check_index(storage, project)).items()):
            report.faults.append(Fault(problem="broken_index", project=project, digest=digest, message=message))
    return report


def _check_project(storage: Storage, project: str, report: Report, on_blob: Callable[[], object]) -> None:
    graph = _Graph(storage, project)
    report.refs += graph.ref_count
    examine_blob = partial(_examine, storage.blobs, project)
    digests = sorted(graph.needed | graph.recorded)
    suspects = list(graph.unreadable)
    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        for start in range(0, len(digests), _BATCH):
            batch = digests[start : start + _BATCH]
            for digest, found in zip(batch, pool.map(examine_blob, batch), strict=True):
                on_blob()
                if isinstance(found, Blob):
                    report.blobs += 1
                    report.bytes += found.size
                if graph.problem_of(digest, found):
                    suspects.append(digest)
    if suspects:
        # A blob may have been released and collected meanwhile, so each fault is checked again.
        graph = _Graph(storage, project)
        for digest in sorted(set(suspects)):
            if problem := graph.problem_of(digest, examine_blob(digest)):
                uses = list(dict.fromkeys(graph.uses(digest)))[:_USES_NAMED]
                report.faults.append(
                    Fault(problem=problem, project=project, digest=digest, message=_MESSAGES[problem], used_by=uses)
                )
    report.faults += [
        Fault(problem=fault.problem, project=project, digest=fault.digest, message=fault.message)
        for fault in check_packs(storage.blobs.packs(project))
    ]


def _examine(blobs: Blobs, project: str, digest: str) -> Blob | Problem:
    """The blob, if it is whole."""
    try:
        found = describe_rest(blobs.open(project, digest))
    except Damaged as error:
        return "missing" if error.code == "blob_missing" else "altered"
    return found if found.digest == digest else "altered"


class _Graph:
    """What a project's refs reach at one moment, with the way back from each blob to its owners."""

    def __init__(self, storage: Storage, project: str) -> None:
        roots = storage.catalog.transact(lambda db: refs.find(db, project), writes=False)
        query = sa.select(schema.blobs.c.digest).where(schema.blobs.c.project == project, ~schema.blobs.c.condemned)
        self.recorded: set[str] = storage.catalog.transact(lambda db: set(db.scalars(query)), writes=False)
        self.ref_count = len(roots)
        self.unreadable: set[str] = set()
        self._owners = defaultdict(list)
        self._parents: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for ref in roots:
            self._owners[ref.digest].append(ref.owner)
        trees = {ref.digest for ref in roots if ref.is_tree}
        pending = list(trees)
        while pending:
            tree = pending.pop()
            try:
                entries = storage.trees.read_blocking(project, tree)
            except Damaged:
                self.unreadable.add(tree)
                continue
            for name, entry in entries.items():
                if entry.kind != "link" and len(self._parents[entry.digest]) < _USES_NAMED:
                    self._parents[entry.digest].append((tree, name))
                if entry.kind == "folder" and entry.digest not in trees:
                    trees.add(entry.digest)
                    pending.append(entry.digest)
        # The empty folder is known without being read.
        self.needed = (self._owners.keys() | self._parents.keys()) - {EMPTY}

    def problem_of(self, digest: str, found: Blob | Problem) -> Problem | None:
        if found == "altered":
            return "altered"
        if digest not in self.needed:  # A row is written before its blob, so a row alone is no fault.
            return None
        if found == "missing":
            return "missing"
        if digest in self.unreadable:
            return "not_a_tree"
        return None if digest in self.recorded else "unrecorded"

    def uses(self, digest: str) -> Iterator[Use]:
        pending, seen = deque([(digest, "")]), {digest}
        while pending:
            digest, path = pending.popleft()
            yield from (Use(owner, path) for owner in self._owners.get(digest, ()))
            for tree, name in self._parents.get(digest, ()):
                if tree not in seen:
                    seen.add(tree)
                    name = raw(name).decode(errors="backslashreplace")
                    pending.append((tree, f"{name}/{path}" if path else name))

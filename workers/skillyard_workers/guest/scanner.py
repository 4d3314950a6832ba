"""Finding how a folder differs from its index: by reading the paths that had events, or else by a walk."""

from __future__ import annotations

import os
from time import monotonic

from . import databases
from .folders import ITSELF, WHOLE_FOLDER, listing, lstat
from .index import FOLDER, TOO_DEEP, UNKNOWN, Index, folder_stamp, stamp
from .loop import TimeSlice, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from .index import Differences, Listing
    from .watcher import Watcher

MAX_DEPTH = 100
MAX_PATH_BYTES = 3500

# A walk of fewer paths takes about as long as starting a command.
_MANY_PATHS = 200
_RETRY_SECONDS = 60


class Scanner:
    def __init__(self, index: Index, epoch: Callable[[], int | None], unfinished: Collection[str], watch: bool) -> None:
        """`epoch` is `Container.epoch`. `unfinished` holds the temporary names of files that the host is sending."""
        self.index = index
        self.exclude: Collection[str] = ()
        self._epoch = epoch
        self._unfinished = unfinished
        self._watcher: Watcher | None = None
        self._watch_after = 0 if watch else float("inf")
        self._scanning = False
        self._settled = False
        self._latest: tuple[object, Differences] | None = None

    @property
    def is_slow(self) -> bool:
        return self._watcher is None and self.index.count() > _MANY_PATHS

    async def scan(self) -> Differences:
        """The answer is kept for as long as no process runs and the index stays the same."""
        while self._scanning:
            await sleep(0.002)
        epoch = self._epoch()
        if epoch is not None and self._latest and self._latest[0] == (epoch, self.index.version, self.exclude):
            return self._latest[1]
        self._scanning = True
        try:
            listings = await self._read(self._suspects(running=epoch is None))
        except BaseException:
            self._stop_watching()  # The events that were taken are lost.
            raise
        finally:
            self._scanning = False
        if self._watcher and self._watcher.failed:
            self._stop_watching()
        found = self.index.differences(listings)
        self._settled = epoch is not None and epoch == self._epoch()
        self._latest = (epoch, self.index.version, self.exclude), found
        return found

    def drop_scan(self) -> None:
        """Frees the last scan once no capture is about to use it."""
        self._latest = None

    def _suspects(self, running: bool) -> set[str] | None:
        """The paths to read. None is all."""
        if self.exclude:
            self._stop_watching()
        if self._watcher:
            paths, unconfirmed = self._watcher.take(running=running, settled=self._settled), self.index.unconfirmed
            self.index.unconfirmed = set()
            return None if paths is None or unconfirmed is None else paths | unconfirmed
        if monotonic() >= self._watch_after and self.is_slow:
            from .watcher import Watcher

            try:
                self._watcher, self.index.unconfirmed = Watcher(self.index.root), set()
            except OSError:
                self._stop_watching()
        return None

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher = self.index.unconfirmed = None
        self._watch_after = max(self._watch_after, monotonic() + _RETRY_SECONDS)

    async def _read(self, suspects: set[str] | None) -> list[Listing]:
        """A folder comes before those in it. A suspect that is a folder is read with all that it holds."""
        listings: list[Listing] = []
        pending: list[tuple[str, set[str] | None]] = [("", None)]
        if suspects is not None:
            pending = sorted(_by_folder(suspects, self.index.known).items(), reverse=True)
        time_slice = TimeSlice()
        while pending:
            folder, wanted = pending.pop()
            # A database's stamp depends on its journals.
            whole = wanted is None or WHOLE_FOLDER in wanted or databases.any_journal(self.index.root + folder, wanted)
            only = None if whole else wanted
            stamps, known = self._stamps(folder, only), self.index.known.get(folder, {})
            for name in [name for name, value in stamps.items() if value == FOLDER]:
                path = f"{folder}/{name}"
                if path.count("/") >= MAX_DEPTH or len(os.fsencode(path)) > MAX_PATH_BYTES:
                    stamps[name] = TOO_DEEP
                    self._stop_watching()  # A hard link in there could be written with no event.
                elif wanted is None or name in wanted or known.get(name) != FOLDER:
                    pending.append((path, None))
            listings.append((folder, stamps, only))
            await time_slice.yield_if_due()
        return listings

    def _stamps(self, folder: str, only: set[str] | None) -> dict[str, int]:
        path, names = self.index.root + folder, None if only is None else only - {ITSELF}
        if self._watcher:
            self._watcher.watch(folder, names)
        stamps = listing(path, stamp, names)
        for parent, _, name in (excluded.rpartition("/") for excluded in self.exclude):
            if parent == folder:
                stamps.pop(name, None)
        for name in self._unfinished:
            stamps.pop(name, None)
        databases.fold_journals(path, stamps)
        if folder and (only is None or ITSELF in only):
            try:
                stamps[ITSELF] = folder_stamp(lstat(path))
            except (FileNotFoundError, NotADirectoryError):
                stamps[ITSELF] = UNKNOWN
        return stamps


def _by_folder(paths: set[str], folders: Collection[str]) -> dict[str, set[str]]:
    """The names in each of these folders, less those that are below another of the paths."""
    names: dict[str, set[str]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        names.setdefault(folder, set()).add(name)

    def is_covered(folder: str) -> bool:
        return bool(folder) and (folder in paths or is_covered(folder.rpartition("/")[0]))

    return {folder: each for folder, each in names.items() if folder in folders and not is_covered(folder)}

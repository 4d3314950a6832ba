"""How much a container has written. Measuring means a walk, so it is done only when the answer may have changed."""

from __future__ import annotations

import os
import resource
import stat
from time import monotonic

from . import layout, processes
from .folders import listing
from .loop import TimeSlice, sleep

MAX_FILES = 500_000

_BLOCK = 4096
_REMEASURE_SECONDS = 10


class Disk:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.uncounted: set[str] = set()
        self._volumes = list({os.stat(folder).st_dev: folder for folder in layout.WRITABLE}.values())
        self._free = self._free_bytes()
        self._written = 0
        self._growth = 0
        self._measuring = False
        self._due = monotonic() + _REMEASURE_SECONDS

    @property
    def full(self) -> bool:
        return self.used > self.limit

    def exhausted(self) -> bool:
        """Whether a volume itself has no room left, whatever the limit allows."""
        return any(volume.f_bavail * volume.f_frsize < 1 << 16 for volume in map(os.statvfs, self._volumes))

    def add_written(self, size: int) -> None:
        """Notes what the guest itself has written."""
        self._growth += size

    async def overflowed(self, *, routine: bool = False) -> bool:
        """Whether use is above the limit and has grown since it was last measured."""
        if routine and self._measuring:
            return False
        # Either hint can miss growth: others free space on a shared volume, and not every kernel counts writes.
        free, written = self._free_bytes(), _bytes_written(living=routine)
        self._growth += max(0, self._free - free, written - self._written)
        self._free, self._written = free, max(written, self._written)
        if self.used + self._growth <= self.limit and not (routine and monotonic() > self._due):
            return False
        before = self.used
        await self._remeasure()
        return self.full and self.used > before

    async def _remeasure(self) -> None:
        # A walk that is under way may have passed what grew, and its result must not replace a newer one.
        while self._measuring:
            await sleep(0.01)
        began, counted = monotonic(), self._growth
        self._measuring = True
        try:
            self.used = await self._measure()
        finally:
            self._measuring = False
        self._growth -= counted
        self._due = monotonic() + max(_REMEASURE_SECONDS, 50 * (monotonic() - began))

    def _free_bytes(self) -> int:
        return sum(volume.f_bfree * volume.f_frsize for volume in map(os.statvfs, self._volumes))

    async def _measure(self) -> int:
        total = count = 0
        by_inode = _deleted_but_open()
        pending = list(layout.WRITABLE)
        time_slice = TimeSlice()
        while pending:
            folder = pending.pop()
            try:
                found = listing(folder, _footprint)
            except OSError:
                # A folder too deep to look into could hide any amount.
                total += self.limit
                continue
            count += len(found)
            for name, (size, is_folder, inode) in found.items():
                if inode:
                    by_inode[inode] = size
                else:
                    total += size
                if is_folder and f"{folder}/{name}" not in self.uncounted:
                    pending.append(f"{folder}/{name}")
            await time_slice.yield_if_due()
        return total + sum(by_inode.values()) + (self.limit if count > MAX_FILES else 0)


def _bytes_written(*, living: bool) -> int:
    """Bytes written by the processes that have ended, and with `living` also by those that still run."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock * 512
    return ended + sum(processes.read_field(pid, "io", b"write_bytes:") for pid in (processes.pids() if living else ()))


def _footprint(info: os.stat_result) -> tuple[int, bool, tuple[int, int] | None]:
    is_folder = stat.S_ISDIR(info.st_mode)
    inode = (info.st_dev, info.st_ino) if info.st_nlink > 1 and not is_folder else None
    return max(info.st_blocks * 512, _BLOCK), is_folder, inode


def _deleted_but_open() -> dict[tuple[int, int], int]:
    sizes = {}
    for pid in processes.pids():
        for path in processes.entries(pid, "fd"):
            try:
                info = os.stat(path)
            except OSError:
                continue
            if stat.S_ISREG(info.st_mode) and not info.st_nlink:
                sizes[info.st_dev, info.st_ino] = info.st_blocks * 512
    return sizes

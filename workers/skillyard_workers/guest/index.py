"""What the host is known to have of one folder, and how the folder differs from that.

A file's stamp covers its inode, size and change time. No program can set a change time, so an edit that keeps the size
and the modification time still shows. So does a new mode, time stamp or hard link. A folder's own mode and modification
time are stamped under the name `.` inside it.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import TypeAlias

    # A folder, the stamps of what it holds, and the names that were looked for, unless it was listed whole.
    Listing: TypeAlias = tuple[str, dict[str, int], set[str] | None]
    # Paths with their stamps, or with None if they are gone.
    Differences: TypeAlias = list[tuple[str, int | None]]

FOLDER = 0
TOO_DEEP = 1
# Equal to no real stamp: the host may have anything at this path.
UNKNOWN = -1


def stamp(info: os.stat_result) -> int:
    if info.st_mode & 0o170000 == 0o040000:
        return FOLDER
    return hash((info.st_ino, info.st_ctime_ns, info.st_size))


def folder_stamp(info: os.stat_result) -> int:
    """Leaves out the change time, which moves whenever the guest has to restore its access to the folder."""
    return hash((info.st_mode, info.st_mtime_ns))


class Index:
    def __init__(self, root: str) -> None:
        self.root = root
        # Folder path ("" for the root, else with a leading slash) to name to stamp.
        self.known: dict[str, dict[str, int]] = {"": {}}
        self.version = 0
        # While events are watched: the paths that may differ although no further event will say so.
        self.unconfirmed: set[str] | None = None

    def count(self) -> int:
        return sum(map(len, self.known.values()))

    def differences(self, listings: Iterable[Listing]) -> Differences:
        found: Differences = []
        for folder, stamps, only in listings:
            known = self.known.get(folder, {})
            if only is not None:
                known = {name: known[name] for name in only if name in known}
            if stamps != known:
                found += [(f"{folder}/{name}", None) for name in known.keys() - stamps.keys()]
                found += [(f"{folder}/{name}", value) for name, value in stamps.items() if known.get(name) != value]
        if self.unconfirmed is not None:
            self.unconfirmed.update(path for path, _ in found)
        return found

    def mark_unknown(self, path: str) -> None:
        """`path` is being sent to the host, which may or may not commit it."""
        self._set(path, UNKNOWN)
        for below in self._folders_from(path):
            self.known[below] = dict.fromkeys(self.known[below], UNKNOWN)

    def record(self, path: str, value: int | None) -> None:
        """Notes that the host has `path` as it was with this stamp, or has nothing there."""
        if value == FOLDER:
            self.known.setdefault(path, {})
        else:
            for below in self._folders_from(path):
                del self.known[below]
        self._set(path, value)

    def _set(self, path: str, value: int | None) -> None:
        folder, _, name = path.rpartition("/")
        self.version += 1
        if self.unconfirmed is not None and self.known.get(folder, {}).get(name) != value:
            self.unconfirmed.add(path)
        if value is None:
            self.known.get(folder, {}).pop(name, None)
        else:
            self.known.setdefault(folder, {})[name] = value

    def _folders_from(self, path: str) -> list[str]:
        folders = [path] if path in self.known else []
        for folder in folders:
            folders += [child for child in (f"{folder}/{name}" for name in self.known[folder]) if child in self.known]
        return folders

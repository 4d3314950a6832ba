"""Which paths may have changed, according to inotify. Only a large workspace imports this.

Each file has a watch of its own. A folder's watch is not enough: `ln a/x b/y; echo >> b/y; rm b/y` changes `a/x`, and
gives no event in `a`. A folder with files that got no watch is listed again whenever anything may have happened.
"""

from __future__ import annotations

import ctypes
import errno
import os
import stat
import struct

from . import processes
from .folders import ITSELF, WHOLE_FOLDER, lstat, with_access

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

# A watch keeps about 1 KiB of the container's memory in use.
_MAX_WATCHES = 1 << 16
# Elsewhere, as on gVisor's 9p, FUSE or NFS, two names of one file need not share their events.
_FILE_SYSTEMS = (b"btrfs", b"ext4", b"tmpfs", b"xfs", b"zfs")

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_MOVE_SELF, _OVERFLOW, _IGNORED = 0x800, 0x4000, 0x8000
_ONLY_FOLDER, _DONT_FOLLOW, _IS_FOLDER, _ONE_SHOT = 1 << 24, 1 << 25, 1 << 30, 1 << 31
# A write through a mapping has no event, but the end of the mapping is a close.
_WRITTEN = _MODIFY | _ATTRIB | _CLOSE_WRITE | _DONT_FOLLOW
_FILE_EVENTS = _WRITTEN | _MOVE_SELF | _ONE_SHOT
_FOLDER_EVENTS = _WRITTEN | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _ONLY_FOLDER
_EVENT = struct.Struct("iIII")

_libc = ctypes.CDLL(None, use_errno=True)
_libc.inotify_add_watch.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_uint32]


class Watcher:
    """Paths are below `root`, with a leading slash. Watch a path before reading it, and any later change is told."""

    def __init__(self, root: str) -> None:
        """Raises `OSError` where events are missing or cannot be relied on."""
        if _file_system(root) not in _FILE_SYSTEMS:
            raise OSError("The events of this file system may be incomplete.")
        # For folders, and as many for files. The rest is left to commands, and to other sandboxes of this uid.
        with open("/proc/sys/fs/inotify/max_user_watches", "rb") as limit:
            self._max_watches = min(int(limit.read()) // 4, _MAX_WATCHES)
        self._fd = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._root = root
        self._folders: dict[int, str] = {}
        self._files: dict[int, str] = {}
        self._further_names: dict[int, set[str]] = {}
        self._partly_watched: set[str] = set()
        self.failed = False
        """Some folder has no watch, or the kernel has no more. Close the watcher."""

    def close(self) -> None:
        os.close(self._fd)

    def watch(self, folder: str, names: Collection[str] | None) -> None:
        """Watches these files of a folder that is watched already; with None, the folder and all of its files."""
        path = self._root + folder
        try:
            if names is None:
                self._folders[with_access(lambda path: self._add(path, _FOLDER_EVENTS), path)] = folder
                self.failed = self.failed or len(self._folders) > self._max_watches
        except (FileNotFoundError, NotADirectoryError):
            return  # Its parent has an event for that.
        except OSError:
            self.failed = True
        try:
            watched = self._has_room() and all(self._watch_file(f"{folder}/{name}") for name in _files(path, names))
        except OSError as error:
            watched = False
            self.failed = self.failed or error.errno == errno.ENOSPC
        if not watched:
            self._partly_watched.add(folder)

    def take(self, *, running: bool, settled: bool) -> set[str] | None:
        """The paths that may have changed since they were watched, or None if it could be any.

        `running` says that there are processes, and `settled` that there were none while paths were last read.
        """
        # In this order, a file that is closed meanwhile has its event.
        held = self._held_paths() if running else set()
        paths = self._paths_with_events()
        if held is None or paths is None:
            self.forget()
            return None
        if paths or running or not settled:
            paths.update(f"{folder}/{WHOLE_FOLDER}" for folder in self._partly_watched)
            self._partly_watched.clear()
        return paths | held

    def forget(self) -> None:
        """Call it before everything is watched again. The kernel keeps its watches, and will give the same numbers."""
        self._folders, self._files, self._further_names, self._partly_watched = {}, {}, {}, set()

    def _has_room(self) -> bool:
        return len(self._files) < self._max_watches and not self.failed

    def _add(self, path: str, events: int) -> int:
        return _checked(_libc.inotify_add_watch(self._fd, os.fsencode(path), events))

    def _watch_file(self, path: str) -> bool:
        """Returns whether there is room for another."""
        try:
            watch = self._add(self._root + path, _FILE_EVENTS)
        except FileNotFoundError:
            return True
        if self._files.setdefault(watch, path) != path:
            self._further_names.setdefault(watch, set()).add(path)
        return self._has_room()

    def _take_names(self, watch: int) -> set[str]:
        return {self._files.pop(watch), *self._further_names.pop(watch, ())} if watch in self._files else set()

    def _paths_with_events(self) -> set[str] | None:
        paths: set[str] = set()
        complete = True
        for watch, event, name in self._events():
            # A renamed folder changes the path of all that is watched below it.
            if event & _OVERFLOW or (event & _IS_FOLDER and event & (_MOVED_FROM | _MOVED_TO)):
                complete = False
            paths |= self._take_names(watch)
            folder = self._folders.pop(watch, None) if event & _IGNORED else self._folders.get(watch)
            if folder is not None:
                paths.add(f"{folder}/{ITSELF}")
                # A subfolder reports its own attributes, and naming it here would have all of it read.
                if name and (event & (_CREATE | _DELETE) or not event & _IS_FOLDER):
                    paths.add(f"{folder}/{name}")
        return paths if complete else None

    def _events(self) -> Iterator[tuple[int, int, str]]:
        """Those that are queued now, so that a busy writer cannot keep the guest reading."""
        queued = ctypes.c_int()
        _checked(_libc.ioctl(self._fd, ctypes.c_ulong(0x541B), ctypes.byref(queued)))  # FIONREAD
        data, start = os.read(self._fd, queued.value) if queued.value else b"", 0
        while start < len(data):
            watch, event, _, length = _EVENT.unpack_from(data, start)
            start += _EVENT.size + length
            yield watch, event, os.fsdecode(data[start - length : start].rstrip(b"\0"))

    def _held_paths(self) -> set[str] | None:
        """Every name of the files that a process can write with no event. None if they are not all known."""
        paths = set()
        try:
            for path, inode in processes.writable_files(self._root):
                if lstat(path).st_ino != inode:
                    return None
                paths.add(path[len(self._root) :])
                paths |= self._take_names(self._add(path, _FILE_EVENTS))
        except OSError:
            return None
        return paths


def _files(folder: str, names: Collection[str] | None) -> Iterator[str]:
    """Those of the names, or of all in the folder, that are not folders."""
    if names is None:
        with os.scandir(folder) as entries:
            yield from (entry.name for entry in entries if not entry.is_dir(follow_symlinks=False))
        return
    for name in names:
        try:
            if not stat.S_ISDIR(os.lstat(f"{folder}/{name}").st_mode):
                yield name
        except FileNotFoundError:
            continue


def _file_system(mount_point: str) -> bytes | None:
    with open("/proc/self/mounts", "rb") as mounts:
        return {fields[1]: fields[2] for fields in map(bytes.split, mounts)}.get(os.fsencode(mount_point))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

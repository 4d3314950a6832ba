"""Reading folders that commands control: they may change meanwhile, or have lost their permissions."""

from __future__ import annotations

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import TypeVar

    T = TypeVar("T")

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

# Names that no file has. They stand for a folder's own attributes, and for all the names in it.
ITSELF = "."
WHOLE_FOLDER = ""


def with_access(action: Callable[[str], T], path: str) -> T:
    """Calls `action(path)`, briefly restoring any read permissions on the path that a command removed."""
    try:
        return action(path)
    except PermissionError:
        pass
    changed = []
    try:
        prefix = ""
        for name in path.strip("/").split("/"):
            prefix += "/" + name
            mode = os.lstat(prefix).st_mode
            needed = 0o500 if stat.S_ISDIR(mode) else 0o400
            if mode & needed != needed:
                os.chmod(prefix, stat.S_IMODE(mode) | needed)
                changed.append((prefix, stat.S_IMODE(mode)))
        return action(path)
    finally:
        for prefix, mode in reversed(changed):
            os.chmod(prefix, mode)


def listing(path: str, summarize: Callable[[os.stat_result], T], only: Iterable[str] | None = None) -> dict[str, T]:
    """A summary of each name in a folder, or of those among `only`; nothing if the folder has just gone."""

    def read(path: str) -> dict[str, T]:
        found = {}
        fd = os.open(path, FOLDER_FLAGS)
        try:
            for name in os.listdir(fd) if only is None else only:
                try:
                    found[name] = summarize(os.stat(name, dir_fd=fd, follow_symlinks=False))
                except FileNotFoundError:
                    continue
        finally:
            os.close(fd)
        return found

    try:
        return with_access(read, path)
    except (FileNotFoundError, NotADirectoryError):
        return {}


def lstat(path: str) -> os.stat_result:
    """With the path's true mode: access is restored only to the folders above it."""
    return with_access(lambda _: os.lstat(path), path.rpartition("/")[0])


def is_empty(folder: str) -> bool:
    """False also for a folder that cannot be read."""
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is None
    except OSError:
        return False


def open_file(path: str) -> int:
    """Opens without waiting, even if a FIFO has just taken the file's place."""
    return with_access(lambda path: os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY), path)


def remove(name: str, parent: int | None = None) -> None:
    """Removes a file, a link or a whole folder."""
    try:
        os.unlink(name, dir_fd=parent)
    except IsADirectoryError:
        os.chmod(name, 0o700, dir_fd=parent)
        fd = os.open(name, FOLDER_FLAGS, dir_fd=parent)
        try:
            for child in os.listdir(fd):
                remove(child, fd)
        finally:
            os.close(fd)
        os.rmdir(name, dir_fd=parent)


def write_all(fd: int, data: bytes | memoryview) -> None:
    while data:
        data = data[os.write(fd, data) :]


def create(path: str, data: bytes, mode: int = 0o644) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        write_all(fd, data)
    finally:
        os.close(fd)

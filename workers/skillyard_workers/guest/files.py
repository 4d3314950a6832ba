"""The operations that read, write and remove files for the host."""

from __future__ import annotations

import os
import stat

from . import attributes, codec, layout, wire
from .confinement import AsGuest
from .container import Container
from .folders import FOLDER_FLAGS, ITSELF, remove, write_all
from .index import FOLDER, UNKNOWN, folder_stamp, stamp
from .loop import TimeSlice
from .streams import Refusal, Stream


async def read(_: Container, stream: Stream, path: bytes, max_bytes: int) -> object:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        info = os.fstat(fd)
        if not stat.S_ISREG(info.st_mode):
            raise Refusal("not_a_file", "Not a regular file.")
        if info.st_size > max_bytes:
            raise Refusal("too_large", f"The file is larger than {max_bytes / (1 << 20):g} MiB.")
        # A file that grows is read as far as it went when it was opened.
        for offset in range(0, info.st_size, wire.MAX_PAYLOAD):
            await stream.send(wire.DATA, os.read(fd, min(wire.MAX_PAYLOAD, info.st_size - offset)))
    finally:
        os.close(fd)
    return True


async def delete(container: Container, _: Stream, path: bytes) -> object:
    folder, _slash, name = os.fsdecode(path).rpartition("/")
    container.writes += 1
    parent = _open_folder(folder, create=False)
    try:
        remove(name, parent)
    finally:
        os.close(parent)
    return True


async def write(container: Container, stream: Stream, known: bool) -> object:
    """Writes one file, within the disk limit, and answers with its attributes."""
    writer = _Writer(container, _AsCommandUser(), limited=True)
    await _write_all(container, writer, stream, "", known)
    return writer.last_attributes


async def restore(container: Container, stream: Stream, root: bytes, known: bool) -> object:
    writer = _Writer(container, _AsCommandUser(), limited=False)
    await _write_all(container, writer, stream, os.fsdecode(root).rstrip("/"), known)
    return True


async def _write_all(container: Container, writer: _Writer, stream: Stream, root: str, known: bool) -> None:
    started = (container.processes.any_alive(), container.processes.started)
    written = await writer.write_entries(stream, root)
    # Measured now, a tree above the limit is not blamed on the next command.
    await container.watchdog.disk.overflowed()
    if known and written:
        await container.clock.wait_past(max(changed_ns for _, changed_ns in written.values()))
        # A process could have changed a file within the clock tick of its writing.
        undisturbed = started == (False, container.processes.started)
        for path, (value, _) in written.items():
            _record(container, path, value if undisturbed else UNKNOWN)


async def skills(container: Container, stream: Stream, keep: list[bytes]) -> object:
    with AsGuest():
        folder = os.open(layout.SKILLS, FOLDER_FLAGS)
        try:
            for name in os.listdir(folder):
                if os.fsencode(name) not in keep:
                    remove(name, folder)
        finally:
            os.close(folder)
    await _Writer(container, AsGuest(), limited=False).write_entries(stream, layout.SKILLS)
    return True


class _AsCommandUser:
    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass


class _Writer:
    def __init__(self, container: Container, owner: AsGuest | _AsCommandUser, limited: bool) -> None:
        self._container = container
        self._owner = owner
        self._limited = limited
        self._written: dict[str, tuple[int, int]] = {}
        self._first_names: dict[int, str] = {}
        self.last_attributes: list[int] = []

    async def write_entries(self, stream: Stream, root: str) -> dict[str, tuple[int, int]]:
        """Returns the stamp and change time of each path. Those of a folder are under its name `.`."""
        folders, hard_links = [], []
        time_slice = TimeSlice()
        kind, payload = await stream.receive()
        while kind != wire.END:
            what, relative, detail, wanted = codec.decode(bytes(payload))
            path = f"{root}/{os.fsdecode(relative)}"
            folder, _, name = path.rpartition("/")
            self._container.writes += 1
            with self._owner:
                parent = _open_folder(path if what == "folder" else folder, create=True)
            try:
                if what == "folder":
                    folders.append((path, wanted))
                elif what == "hard_link":
                    self._write_hard_link(parent, name, self._first_names[wanted[2]])
                    hard_links.append((path, self._first_names[wanted[2]]))
                else:
                    if what == "file":
                        kind, payload = await self._write_file(stream, parent, name, detail, wanted)
                    else:
                        self._write_link(parent, name, detail, wanted)
                    self._record_written(path, os.lstat(name, dir_fd=parent), wanted[2] if wanted else 0)
            finally:
                self._container.writes += 1
                os.close(parent)
            if what != "file":
                kind, payload = await stream.receive()
            await time_slice.yield_if_due()
        self._written.update({path: self._written[first] for path, first in hard_links})
        # Last, and from the inside out: writing in a folder moves its time stamp, and its mode may forbid that.
        for path, wanted in reversed(folders):
            self._finish_folder(path, wanted)
            await time_slice.yield_if_due()
        return self._written

    def _record_written(self, path: str, info: os.stat_result, link_id: int = 0) -> None:
        self._written[path] = stamp(info), info.st_ctime_ns
        self.last_attributes = attributes.describe(info)
        if link_id:
            self._first_names[link_id] = path
            self._container.link_ids.remember(info, link_id)

    def _finish_folder(self, path: str, wanted: list[int] | None) -> None:
        self._container.writes += 1
        with self._owner:
            fd = _open_folder(path, create=False)
            try:
                if wanted:
                    attributes.apply(fd, wanted)
                self._written[f"{path}/{ITSELF}"] = folder_stamp(os.fstat(fd)), 0
            finally:
                os.close(fd)

    def _write_link(self, parent: int, name: str, target: bytes, wanted: list[int] | None) -> None:
        temporary = _temporary_name()
        with self._owner:
            os.symlink(target, temporary, dir_fd=parent)
            if wanted:
                os.utime(temporary, ns=(wanted[1], wanted[1]), dir_fd=parent, follow_symlinks=False)
            _move_into_place(temporary, name, parent)

    def _write_hard_link(self, parent: int, name: str, first: str) -> None:
        folder, _, first_name = first.rpartition("/")
        temporary = _temporary_name()
        with self._owner:
            source = _open_folder(folder, create=False)
            try:
                os.link(first_name, temporary, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)
            finally:
                os.close(source)
            _move_into_place(temporary, name, parent)
        # Each new name moves the change time that all of them share.
        self._record_written(first, os.lstat(name, dir_fd=parent))

    async def _write_file(
        self, stream: Stream, parent: int, name: str, executable: bool, wanted: list[int] | None
    ) -> tuple[int, memoryview]:
        """Returns the frame that follows the file's data."""
        temporary = _temporary_name()
        with self._owner:
            fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755 if executable else 0o644, dir_fd=parent)
        self._container.unfinished.add(temporary)
        try:
            kind, payload = await stream.receive()
            while kind == wire.DATA:
                write_all(fd, payload)
                await self._check_room(len(payload))
                kind, payload = await stream.receive()
            if wanted:
                attributes.apply(fd, wanted)
        except BaseException:
            with self._owner:
                _unlink_quietly(temporary, parent)
            raise
        finally:
            self._container.unfinished.remove(temporary)
            os.close(fd)
        with self._owner:
            _move_into_place(temporary, name, parent)
        return kind, payload

    async def _check_room(self, size: int) -> None:
        disk = self._container.watchdog.disk
        disk.add_written(size)
        if self._limited and await disk.overflowed():
            raise Refusal("disk_full", f"The container's disk holds at most {disk.limit >> 20} MiB.")


def _temporary_name() -> str:
    return ".skillyard-" + os.urandom(8).hex()


def _unlink_quietly(name: str, parent: int) -> None:
    try:
        os.unlink(name, dir_fd=parent)
    except OSError:
        return


def _move_into_place(temporary: str, name: str, parent: int) -> None:
    try:
        os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
    except OSError:
        _unlink_quietly(temporary, parent)
        raise


def _open_folder(path: str, *, create: bool) -> int:
    """Opens an absolute path name by name, so that no symlink that a command made is followed."""
    mount = next((mount for mount in (*layout.WRITABLE, layout.SKILLS) if f"{path}/".startswith(f"{mount}/")), None)
    if mount is None:
        raise Refusal("denied", "The path is not in a writable folder.")
    fd = os.open(mount, FOLDER_FLAGS)
    for name in path[len(mount) :].split("/")[1:]:
        try:
            if create and not os.access(name, os.F_OK, dir_fd=fd, follow_symlinks=False):
                os.mkdir(name, dir_fd=fd)
            child = os.open(name, FOLDER_FLAGS, dir_fd=fd)
        finally:
            os.close(fd)
        fd = child
    return fd


def _record(container: Container, path: str, value: int) -> None:
    for root, scanner in container.scanners.items():
        if path.startswith(root + "/"):
            path = path[len(root) :]
            scanner.index.record(path, value)
            while path.count("/") > 1:
                path = path.rpartition("/")[0]
                scanner.index.record(path, FOLDER)
            return

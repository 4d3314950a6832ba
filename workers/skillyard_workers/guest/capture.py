"""Sending the host what has changed in a folder. The host hashes files, so reporting too much is harmless."""

from __future__ import annotations

import os
import stat

from . import databases, layout, processes, wire
from .attributes import describe
from .container import Container
from .execution import launch
from .folders import ITSELF, lstat, open_file, remove, with_access
from .index import FOLDER, TOO_DEEP, UNKNOWN, Index, folder_stamp, stamp
from .loop import Pause, TimeSlice
from .streams import Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .index import Differences

# The holes of a sparse file take no disk space in the container, but would be stored as zeros.
MAX_HOLE_BYTES = 1 << 30

_COPY_TIMEOUT_MS = 240_000


async def capture(container: Container, stream: Stream, root: str, exclude: list[bytes], max_bytes: int) -> object:
    scanner = container.scanners[root]
    scanner.exclude = ["/" + os.fsdecode(path) for path in exclude]
    sent = await _Capture(container, scanner.index, stream, max_bytes).send_changes(await scanner.scan())
    scanner.drop_scan()
    await stream.send(wire.END)
    # The host answers once it has committed, or else cancels.
    await stream.receive()
    for path, value in sent:
        scanner.index.record(path, value)
    return True


class _Capture:
    def __init__(self, container: Container, index: Index, stream: Stream, max_bytes: int) -> None:
        self._container = container
        self._index = index
        self._stream = stream
        self._max_bytes = self._bytes_left = max_bytes
        self._mapped: set[int] | None = None
        self._folder_stamps: dict[str, int] = {}
        # Of the files with several names: the attributes of those sent so far, and those for which `_send` was true.
        self._linked: dict[int, list[int]] = {}
        self._settled_links: set[int] = set()

    async def send_changes(self, differences: Differences) -> Differences:
        """Returns the stamps to remember if the host acknowledges."""
        sent: Differences = []
        files = []
        time_slice = TimeSlice()
        for path, value in differences:
            self._index.mark_unknown(path)
            folder, _, name = path.rpartition("/")
            if name == ITSELF:
                sent.append((path, await self._send_folder(folder)))
                continue
            if value is None or (value != FOLDER and path in self._index.known):
                await self._note("removed", path)
            if value is not None and value not in (FOLDER, TOO_DEEP):
                files.append((self._size(path), path, value))
                continue
            if value == FOLDER:
                await self._send_folder(path)
            elif value == TOO_DEEP:
                await self._note("too_deep", path)
            sent.append((path, value))
        # Smallest first: if not all fit, the fewest are left out.
        for _, path, value in sorted(files):
            sent.append((path, value if await self._send(path) else UNKNOWN))
            await time_slice.yield_if_due()
        return sent

    def _size(self, path: str) -> int:
        try:
            return with_access(os.lstat, self._index.root + path).st_size
        except OSError:
            return 0

    async def _note(self, kind: str, path: str, **details: object) -> None:
        await self._stream.note({"kind": kind, "path": os.fsencode(path[1:]), **details})

    async def _send_folder(self, path: str) -> int:
        """Reports a folder, once in a capture. Returns the stamp of the attributes that were sent."""
        if path not in self._folder_stamps:
            try:
                info = lstat(self._index.root + path)
                self._folder_stamps[path], attributes = folder_stamp(info), describe(info)
            except OSError:
                self._folder_stamps[path], attributes = UNKNOWN, None
            await self._note("folder", path, attributes=attributes)
        return self._folder_stamps[path]

    def _describe(self, info: os.stat_result) -> list[int]:
        return describe(info, self._container.link_ids.of(info))

    async def _send(self, path: str) -> bool:
        """Sends one path. Returns whether any later change to it is sure to change its stamp."""
        full = self._index.root + path
        try:
            info = with_access(os.lstat, full)
            await self._container.clock.wait_past(info.st_ctime_ns)
            if stat.S_ISLNK(info.st_mode):
                target = os.fsencode(with_access(os.readlink, full))
                await self._note("link", path, target=target, attributes=self._describe(info))
                return True
            fd = open_file(full) if stat.S_ISREG(info.st_mode) else None
        except (FileNotFoundError, NotADirectoryError):
            await self._note("removed", path)
            return False
        except OSError:
            await self._note("unreadable", path)
            return False
        if fd is None:
            await self._note("special", path)
            return True
        try:
            return await self._send_file(fd, path) and not self._is_mapped(info.st_ino)
        finally:
            os.close(fd)

    async def _send_file(self, fd: int, path: str) -> bool:
        before = os.fstat(fd)
        if not stat.S_ISREG(before.st_mode):
            await self._note("special", path)
            return False
        attributes = self._describe(before)
        link_id = attributes[2]
        if self._linked.get(link_id) == attributes:
            await self._note("hard_link", path, attributes=attributes)
            return link_id in self._settled_links
        settled = await self._send_content(fd, path, before, attributes)
        if settled and link_id:
            self._settled_links.add(link_id)
        return settled

    async def _send_content(self, fd: int, path: str, before: os.stat_result, attributes: list[int]) -> bool:
        never_fits = before.st_size > self._max_bytes or before.st_size - before.st_blocks * 512 > MAX_HOLE_BYTES
        if never_fits or before.st_size > self._bytes_left:
            await self._note("too_large", path)
            return never_fits
        is_database = databases.is_database(fd)
        in_use = is_database and databases.in_use(fd, self._index.root + path)
        if in_use and await self._send_copy(path, attributes):
            return True
        whole = await self._send_bytes(fd, path, attributes)
        if stamp(os.fstat(fd)) == stamp(before):
            # A main file without its journal is better than nothing, but the next capture should try again.
            return not in_use
        # It was written meanwhile. A later report of a path replaces an earlier one.
        if not (is_database and await self._send_copy(path, attributes)) and not whole:
            await self._send_bytes(fd, path, attributes)
        return False

    async def _send_bytes(self, fd: int, path: str, attributes: list[int]) -> bool:
        """False if the file did not fit, or shrank so that what was announced had to be padded with zeros."""
        first = os.pread(fd, wire.MAX_PAYLOAD, 0)
        size = len(first) if len(first) < wire.MAX_PAYLOAD else max(len(first), os.fstat(fd).st_size)
        if size > self._bytes_left:
            await self._note("too_large", path)
            return False
        self._bytes_left -= size
        mode, _, link_id = attributes
        await self._note("file", path, size=size, executable=bool(mode & stat.S_IXUSR), attributes=attributes)
        if link_id:
            self._linked[link_id] = attributes
        whole = True
        # Not `sendfile`: it passes on the file's pages, which could still change after the stamp has been compared.
        for offset in range(0, size, wire.MAX_PAYLOAD):
            length = min(wire.MAX_PAYLOAD, size - offset)
            chunk = os.pread(fd, length, offset) if offset else first
            whole = whole and len(chunk) == length
            await self._stream.send(wire.DATA, chunk.ljust(length, b"\0"))
        return whole

    async def _send_copy(self, path: str, attributes: list[int]) -> bool:
        """Sends a consistent copy of a database. False if none can be made."""
        source = self._index.root + path
        await self._container.clock.wait_past(max(databases.journal_times(source), default=0))
        try:
            fd = await _copy_database(self._container, source)
        except OSError:
            return False
        try:
            return await self._send_bytes(fd, path, attributes)
        finally:
            os.close(fd)

    def _is_mapped(self, inode: int) -> bool:
        """Writes through a shared mapping move the change time only now and then."""
        if self._mapped is None:
            self._mapped = _writably_mapped() if self._container.processes.any_alive() else set()
        return inode in self._mapped


async def _copy_database(container: Container, source: str) -> int:
    """The copy, open and already unlinked. It does not count against the container's disk."""
    folder = f"{layout.SERVICE}/copy-{os.urandom(8).hex()}"
    os.mkdir(folder, 0o700)
    container.watchdog.disk.uncounted.add(folder)
    try:
        argv: list[str | bytes] = [*container.python, container.programs["copy_database"], source, f"{folder}/copy"]
        run = await launch(container, argv, {}, timeout_ms=_COPY_TIMEOUT_MS, max_output=0)
        run.release()
        try:
            while run.process.code is None:
                await Pause(until=run.deadline)
                run.check_deadline()
        finally:
            if run.process.code is None:
                run.end()
        if run.process.code:
            raise OSError("SQLite could not copy the database.")
        return open_file(f"{folder}/copy")
    finally:
        container.watchdog.disk.uncounted.remove(folder)
        remove(folder)


def _writably_mapped() -> set[int]:
    inodes: set[int] = set()
    for pid in processes.pids():
        try:
            with open(f"/proc/{pid}/maps", "rb") as maps:
                inodes.update(int(line.split()[4]) for line in maps if b" rw-s " in line)
        except OSError:
            continue
    return inodes

"""Starting, finding and ending processes.

Each command gets a tag: a unique soft RLIMIT_LOCKS, which the kernel ignores and every descendant inherits, however it
detaches. That makes clean-up complete, but is no security boundary: a process can change its tag.
"""

from __future__ import annotations

import os
import resource
import stat

from .loop import Pause, Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Iterator, Mapping, Sequence
else:
    # The public module imports enum.
    import _signal as signal

_RLIMIT_LOCKS = 10
_FIRST_TAG = 1 << 62

try:
    resource.setrlimit(_RLIMIT_LOCKS, resource.getrlimit(_RLIMIT_LOCKS))
    _TAG = _RLIMIT_LOCKS
except (ValueError, OSError):
    # gVisor lets few limits be set. As a file size, a tag is never reached.
    _TAG = resource.RLIMIT_FSIZE


class Process:
    def __init__(self, pid: int, tag: int) -> None:
        self.pid = pid
        self.tag = tag
        self.code: int | None = None
        self.cause: str | None = None
        self.watcher = Task.current


class Processes:
    def __init__(self) -> None:
        self.running: dict[int, Process] = {}
        self.started = 0
        # Opened before the guest turns non-dumpable, which hands its /proc files to root.
        self._oom_score = os.open("/proc/self/oom_score_adj", os.O_RDWR)
        self._own_score = os.read(self._oom_score, 16)
        self._untagged = resource.getrlimit(_TAG)

    async def reap_forever(self) -> None:
        wakeups, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        # The kernel drops every signal for which PID 1 has no handler.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        while True:
            await Pause([wakeups])
            os.read(wakeups, 4096)
            self.any_alive()

    def any_alive(self) -> bool:
        """Collects the children that have ended, and tells whether others remain. All processes descend from PID 1."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            process = self.running.pop(pid, None)
            if process:
                process.code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                if process.watcher:
                    process.watcher.wake()

    def spawn(self, argv: Sequence[str | bytes], env: Mapping[bytes, bytes], fds: Sequence[int]) -> Process:
        """`fds` become the child's descriptors 0, 1, 2 and so on."""
        self.started += 1
        tag = _FIRST_TAG + self.started
        # The child inherits its tag, and a score that makes the out-of-memory killer choose it first.
        resource.setrlimit(_TAG, (tag, self._untagged[1]))
        os.pwrite(self._oom_score, b"1000", 0)
        try:
            pid = os.posix_spawn(
                argv[0],
                list(argv),
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(fds)],
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        finally:
            os.pwrite(self._oom_score, self._own_score, 0)
            resource.setrlimit(_TAG, self._untagged)
        self.running[pid] = Process(pid, tag)
        return self.running[pid]

    def end(self, tag: int, cause: str | None = None) -> None:
        """Kills all that one command started."""
        targets = set()
        for process in self.running.values():
            if process.tag == tag:
                process.cause = process.cause or cause
                targets.add(process.pid)
        # All are stopped first: each death would make room for a survivor to fork.
        stopped: set[int] = set()
        for _ in range(100):
            targets.update(by_tag().get(tag, ()))
            if targets == stopped:
                break
            _signal_all(targets - stopped, signal.SIGSTOP)
            stopped |= targets
        _signal_all(targets, signal.SIGKILL)


def pids() -> list[int]:
    """Every process but the guest."""
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def by_tag() -> dict[int, list[int]]:
    groups: dict[int, list[int]] = {}
    for pid in pids():
        try:
            tag = resource.prlimit(pid, _TAG)[0]
        except OSError:
            continue
        groups.setdefault(tag, []).append(pid)
    return groups


def entries(pid: int, folder: str) -> list[str]:
    """The paths in /proc/PID/FOLDER; none for a process that has ended or hides them."""
    try:
        return [f"/proc/{pid}/{folder}/{name}" for name in os.listdir(f"/proc/{pid}/{folder}")]
    except OSError:
        return []


def read_field(pid: int, file: str, field: bytes) -> int:
    """A field of a file such as /proc/PID/status; 0 for a process that has ended or hides it."""
    try:
        with open(f"/proc/{pid}/{file}", "rb") as lines:
            return sum(int(line.split()[1]) for line in lines if line.startswith(field))
    except OSError:
        return 0


def writable_files(folder: str) -> set[tuple[str, int]]:
    """The path and inode of each file below `folder` that is open for writing, or is in a shared mapping.

    Raises `OSError` if a process hides its files, or if new processes keep appearing.
    """
    found: set[tuple[str, int]] = set()
    seen: set[int] = set()
    # A process may leave a file to a new child, and end before it is looked at.
    for _ in range(5):
        new = set(pids()) - seen
        if not new:
            return found
        seen |= new
        for pid in new:
            try:
                # In this order, a file is found even if it is mapped and closed meanwhile.
                found.update(_open_for_writing(pid, folder + "/"), _shared_mappings(pid, folder + "/"))
            except OSError:
                # A process that has ended has no memory, and holds nothing unless other threads go on.
                if read_field(pid, "status", b"VmSize:") or len(entries(pid, "task")) > 1:
                    raise
    raise OSError("Processes start faster than they can be looked at.")


def _open_for_writing(pid: int, prefix: str) -> Iterator[tuple[str, int]]:
    for fd in os.listdir(f"/proc/{pid}/fd"):
        link = f"/proc/{pid}/fd/{fd}"
        try:
            path = os.readlink(link)
            if path.startswith(prefix) and os.lstat(link).st_mode & stat.S_IWUSR:
                info = os.stat(link)
                if info.st_nlink:
                    yield path, info.st_ino
        except FileNotFoundError:
            continue


def _shared_mappings(pid: int, prefix: str) -> Iterator[tuple[str, int]]:
    """Read-only ones too, since they may have been writable a moment ago."""
    wanted = os.fsencode(prefix)
    with open(f"/proc/{pid}/maps", "rb") as maps:
        for fields in (line[:-1].split(None, 5) for line in maps if wanted in line):
            if fields[1].endswith(b"s") and fields[5].startswith(wanted):
                yield os.fsdecode(fields[5]), int(fields[4])


def _signal_all(targets: set[int], number: int) -> None:
    for pid in targets:
        try:
            os.kill(pid, number)
        except OSError:
            continue

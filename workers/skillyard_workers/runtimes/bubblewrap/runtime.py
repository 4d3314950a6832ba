"""Starting and stopping bubblewrap.

A service without privileges gets a user namespace. One that runs as root needs none: the guest turns into a uid of
that sandbox's own before it starts anything, so not even the kernel's counts for each user are shared.
"""

import asyncio
import logging
import os
import secrets
import shutil
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from skillyard_workers.bytestream import ByteStream
from skillyard_workers.channel.boot import guest_command
from skillyard_workers.channel.errors import CannotIsolate
from skillyard_workers.guest import layout, wire
from skillyard_workers.runtimes.bubblewrap import cgroups, mounts
from skillyard_workers.runtimes.bubblewrap.host_folder import HostFolder
from skillyard_workers.runtimes.bubblewrap.remedies import explain
from skillyard_workers.runtimes.bubblewrap.socket_reader import SocketReader
from skillyard_workers.runtimes.protocol import Listed, Spec, Started

log = logging.getLogger(__name__)

_PREFIX = "skillyard-"
_GRACE_SECONDS = 2

# Above the ranges that distributions give to users, subordinate ids and systemd's containers.
_FIRST_UID = 0x7000_0000
_UID_PAIRS = 1 << 26

# Joining the cgroups before `exec` is several times quicker than being moved into them, and leaves no gap.
_JOIN = 'while [ "$1" != -- ]; do echo 0 > "$1" || exit; shift; done; shift; exec "$@"'
_NAMESPACES = ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]


class BubblewrapRuntime:
    name = "bubblewrap"

    def __init__(self, folder: Path, *, hidden: Sequence[Path] = (), use_cgroups: bool = True) -> None:
        """Sandboxes keep their files in `folder`. `hidden` paths stay out of sight even inside a system folder."""
        self._folder = folder.resolve()
        self._hidden = [folder, *hidden]
        self._cgroups = cgroups.discover() if use_cgroups else cgroups.Cgroups()
        self._launched: dict[str, tuple[subprocess.Popen[bytes], socket.socket]] = {}

    async def start(self, spec: Spec) -> Started:
        sandbox_id = _PREFIX + secrets.token_hex(8)
        launching = asyncio.ensure_future(asyncio.to_thread(self._launch, sandbox_id, spec))
        try:
            return await asyncio.shield(launching)
        except BaseException as error:
            await asyncio.wait([launching])
            await self.stop(sandbox_id)
            if isinstance(error, OSError):
                raise CannotIsolate(f"A sandbox could not be prepared: {error}") from error
            raise

    async def attach(self, sandbox_id: str) -> ByteStream:
        with self._launched[sandbox_id][1] as ours:
            return _Attachment(ours.dup(), self._folder / sandbox_id)

    async def stop(self, sandbox_id: str) -> None:
        if not sandbox_id.removeprefix(_PREFIX).isalnum():
            return
        process, ours = self._launched.pop(sandbox_id, (None, None))
        if ours:
            ours.close()

        def remove() -> None:
            HostFolder(self._folder / sandbox_id).remove(_GRACE_SECONDS if process else 0)
            if process:
                process.wait()

        await asyncio.to_thread(remove)

    async def list(self) -> Sequence[Listed]:
        def scan() -> Sequence[Listed]:
            return [Listed(path.name, HostFolder(path).abandoned()) for path in self._folder.glob(f"{_PREFIX}*")]

        return await asyncio.to_thread(scan)

    @cached_property
    def _program(self) -> str:
        if found := shutil.which("bwrap"):
            return found
        raise CannotIsolate("bubblewrap is not installed. Install the package `bubblewrap`, or use another runtime.")

    def _launch(self, sandbox_id: str, spec: Spec) -> Started:
        program, guest = self._program, guest_command(mounts.python(spec.image))
        uid, guest_uid = _choose_uids()
        groups = self._cgroups.groups(sandbox_id)
        folder = HostFolder(self._folder / sandbox_id)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.path.mkdir(mode=0o700)
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):  # Room for a whole window, so that neither end waits for the other to be scheduled.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, wire.WINDOW)
        passed_fds: list[int] = []

        def open_file(path: str | Path) -> int:
            passed_fds.append(os.open(path, os.O_RDONLY))
            return passed_fds[-1]

        with theirs, open(folder.open_log(), "wb") as errors:
            try:
                folder.record_resources([group.path for group in groups])
                for group in groups:
                    group.create(spec.limits)
                mounts.prepare(folder.path, spec.image, uid)
                command = [
                    *("/bin/sh", "-c", _JOIN, "sh", *(str(group.join_file) for group in groups), "--"),
                    *(program, *_NAMESPACES, *_identity(uid), "--as-pid-1", "--hostname", "sandbox", "--chdir", "/"),
                    *mounts.arguments(folder.path, spec.image, groups, self._hidden, open_file),
                    *guest,
                ]
                process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=errors,
                    pass_fds=passed_fds,
                    env={},
                    cwd="/",
                    start_new_session=True,
                )
            except BaseException:
                ours.close()
                raise
            finally:
                for fd in passed_fds:
                    os.close(fd)
        self._launched[sandbox_id] = process, ours
        folder.record_resources([group.path for group in groups], process.pid)
        return Started(
            id=sandbox_id,
            enforcement=self._cgroups.enforcement,
            image_digest=spec.image.digest,
            uid=uid,
            guest_uid=guest_uid,
            skills_folder=mounts.on_host(folder.path, layout.SKILLS),
            env=mounts.environment(spec.image),
        )


def _choose_uids() -> tuple[int, int]:
    """The uid of the commands and that of the guest."""
    if os.geteuid() != 0:
        return 1000, 1000
    if Path("/proc/self/uid_map").read_text().split() != ["0", "0", "4294967295"]:
        # This is root of a container that was given few ids.
        return 65534, 65533
    uid = _FIRST_UID + 2 * secrets.randbelow(_UID_PAIRS)
    return uid, uid + 1


def _identity(uid: int) -> list[str]:
    if os.geteuid() != 0:
        return ["--unshare-user", "--uid", str(uid), "--gid", str(uid)]
    return ["--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP"]


class _Attachment:
    def __init__(self, connection: socket.socket, folder: Path) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._reader = SocketReader(connection)
        self._log = HostFolder(folder).log
        self._greeted = False

    async def receive(self) -> bytes:
        data = b""
        with suppress(ConnectionError):
            data = await self._reader.read(wire.WINDOW)
        if not data:
            stderr = ""
            with suppress(OSError):
                stderr = self._log.read_text(errors="replace")[-2000:]
            if not self._greeted:
                raise CannotIsolate(explain(stderr))
            if stderr:
                log.error("A guest failed: %s", stderr)
        self._greeted = True
        return data

    async def send(self, data: bytes) -> None:
        try:
            await asyncio.get_running_loop().sock_sendall(self._socket, data)
        except OSError:
            # If bubblewrap failed, `receive` is about to say why.
            if self._greeted:
                raise

    async def aclose(self) -> None:
        self._reader.unregister()
        self._socket.close()

"""What a command cannot do. Every target is something that the test itself set up."""

import errno
import os
import socket
import sys

import pytest

from tests.rigs.sandboxes import Box

pytestmark = pytest.mark.anyio


async def test_host_files_are_out_of_sight(box, tmp_path):
    (tmp_path / "planted").write_text("secret")
    (tmp_path / "planted").chmod(0o644)
    for path in (tmp_path / "planted", __file__, sys.prefix + "/pyvenv.cfg"):
        assert await box.out(f"test -e '{path}' || test -e '/proc/1/root/{path}' || echo absent") == "absent"
    assert await box.out("ls /home") == "sandbox"


async def test_the_system_is_read_only(box):
    writable = await box.out("find / /usr /usr/bin /etc /home /mnt /run /dev /skills -maxdepth 0 -writable")
    assert writable == ""


async def test_the_services_environment_is_out_of_sight(sandboxes, monkeypatch):
    monkeypatch.setenv("PLANTED", "swordfish")
    box = Box(await sandboxes.acquire())
    ran = await box.sh("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")
    await box.sandbox.stop()
    assert b"HOME=/home/sandbox" in ran.stdout
    assert b"swordfish" not in ran.stdout
    assert b"KUBERNETES" not in ran.stdout


async def test_containers_share_no_files_processes_or_ports(take_box):
    first, second = await take_box(), await take_box()
    listen = "import socket, time; s = socket.create_server(('127.0.0.1', 8123)); open('up', 'w'); time.sleep(99)"
    await first.out(f'touch mine ~/mine /tmp/mine /dev/shm/mine; python3 -c "{listen}" &')
    await first.until("[ -e up ]")
    assert await second.out("find /mnt/data ~ /tmp /dev/shm -mindepth 1") == ""
    assert (await second.sh("grep -l 'create_[s]erver' /proc/[0-9]*/cmdline")).stdout == b""
    assert b"refused" in (await second.sh(": < /dev/tcp/127.0.0.1/8123")).stderr


async def test_a_port_of_the_host_cannot_be_reached(box):
    with socket.create_server(("127.0.0.1", 0)) as service:
        assert b"refused" in (await box.sh(f": < /dev/tcp/127.0.0.1/{service.getsockname()[1]}")).stderr


async def test_only_loopback_is_up_and_there_is_no_route(box):
    ran = await box.python(
        "import fcntl, socket, struct\n"
        "flags = lambda name: fcntl.ioctl(probe, 0x8913, struct.pack('40s', name.encode()))[16]\n"
        "probe = socket.socket()\n"
        "print([name for _, name in socket.if_nameindex() if flags(name) & 1])"
    )
    assert ran.text == "['lo']"
    assert await box.out("tail -n +2 /proc/net/route") == ""


async def test_commands_have_no_privileges(box):
    status = dict(line.split(":", 1) for line in (await box.out("cat /proc/self/status")).splitlines())
    assert "0" not in [*status["Uid"].split(), *status["Gid"].split(), *status["Groups"].split()]
    assert [int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb")] == [0] * 4
    assert (int(status["NoNewPrivs"]), int(status["Seccomp"])) == (1, 2)


async def test_the_guest_has_no_capabilities_either(box):
    assert (await box.out("grep -E '^Cap(Prm|Eff)' /proc/1/status")).split()[1::2] == ["0" * 16] * 2


async def test_commands_inherit_no_descriptor(box):
    assert (await box.out("ls /proc/$$/fd; true")).split() == ["0", "1", "2"]


async def errors(box, *expressions):
    """The errno with which each Python expression fails, or 0."""
    ran = await box.python(
        "import ctypes, os, resource, socket\n"
        "libc = ctypes.CDLL(None, use_errno=True)\n"
        f"for expression in {expressions!r}:\n"
        "    try: print(ctypes.get_errno() if eval(expression) == -1 else 0)\n"
        "    except OSError as error: print(error.errno)"
    )
    return [int(word) for word in ran.text.split()]


async def test_namespaces_cannot_be_made(box):
    new_user, new_mount, new_net = 0x10000000, 0x20000, 0x40000000
    attempts = [f"libc.unshare({flags})" for flags in (new_user, new_user | new_mount, new_user | new_net)]
    assert await errors(box, *attempts, "libc.syscall(435, None, 0)") == [errno.EPERM] * 3 + [errno.ENOSYS]


async def test_rarely_needed_kernel_interfaces_are_closed(box):
    keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
    io_uring, key_ring = "libc.syscall(425, 0, None)", f"libc.syscall({keyctl}, 0, -2, 0)"
    assert await errors(box, io_uring, key_ring, "socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)") == [
        errno.ENOSYS,
        errno.EPERM,
        errno.EAFNOSUPPORT,
    ]


async def test_ordinary_programs_pass_the_filter(box):
    ran = await box.python(
        "import multiprocessing.pool, os, resource\n"
        "os.nice(1); resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))\n"
        "os.sched_setaffinity(0, os.sched_getaffinity(0))\n"
        "os.posix_fallocate(os.open('f', os.O_RDWR | os.O_CREAT), 0, 9999); os.openpty()\n"
        "print(multiprocessing.pool.Pool(2).map(abs, [-1]), multiprocessing.pool.ThreadPool(2).map(abs, [-2]))"
    )
    assert ran.text == "[1] [2]"


async def test_no_signal_ends_or_stops_the_guest(box):
    ran = await box.python(
        "import os, signal\n"
        "for number in range(1, 65): os.kill(1, number); signal.pidfd_send_signal(os.open('/proc/1', 0), number)"
    )
    assert ran.exit.code == 0
    assert await box.out("echo alive") == "alive"


async def test_the_guest_cannot_be_traced_read_or_starved(box):
    attempts = [
        "libc.ptrace(0x4206, 1, 0, 0)",
        "open('/proc/1/mem', 'rb')",
        "open('/proc/1/environ').read()",
        *(f"os.open('/proc/1/fd/{fd}', os.O_WRONLY)" for fd in range(2, 6)),
        "open('/proc/1/oom_score_adj', 'w')",
        "resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, 1, 19)",
        "os.setpriority(os.PRIO_USER, 0, 19)",
        "os.sched_setscheduler(1, os.SCHED_IDLE, os.sched_param(0))",
    ]
    assert set(await errors(box, *attempts)) <= {errno.EPERM, errno.EACCES}
    assert await box.out("echo alive") == "alive"


async def test_the_guest_survives_the_removal_of_its_folders(sandboxes):
    box = Box(await sandboxes.acquire())
    await box.sh("sleep 99", yield_ms=0, timeout_ms=200)
    await box.sh("rm -rf /run/skillyard/*; chmod 0 /run/skillyard /mnt/data ~")
    assert await box.processes(0) == 0
    assert await box.capture() == []
    assert await box.out("echo alive") == "alive"
    await box.sandbox.stop()

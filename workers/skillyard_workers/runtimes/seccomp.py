"""The system call filter, which the guest applies to itself on every runtime, and so to all that it starts.

It closes the parts of the kernel that ordinary programs do not need and exploits do, and shields PID 1.
"""

import errno
import struct
from functools import cache
from typing import NamedTuple

from skillyard_workers.channel.errors import CannotIsolate


class _Call(NamedTuple):
    x86_64: int
    aarch64: int


_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

_FORBIDDEN = {
    "acct": _Call(163, 89),
    "add_key": _Call(248, 217),
    "bpf": _Call(321, 280),
    "chroot": _Call(161, 51),
    "delete_module": _Call(176, 106),
    "fanotify_init": _Call(300, 262),
    "finit_module": _Call(313, 273),
    "fsconfig": _Call(431, 431),
    "fsmount": _Call(432, 432),
    "fsopen": _Call(430, 430),
    "fspick": _Call(433, 433),
    "init_module": _Call(175, 105),
    "kexec_file_load": _Call(320, 294),
    "kexec_load": _Call(246, 104),
    "keyctl": _Call(250, 219),
    "mount": _Call(165, 40),
    "mount_setattr": _Call(442, 442),
    "move_mount": _Call(429, 429),
    "open_by_handle_at": _Call(304, 265),
    "open_tree": _Call(428, 428),
    "perf_event_open": _Call(298, 241),
    "pivot_root": _Call(155, 41),
    "quotactl": _Call(179, 60),
    "quotactl_fd": _Call(443, 443),
    "reboot": _Call(169, 142),
    "request_key": _Call(249, 218),
    "setns": _Call(308, 268),
    "swapoff": _Call(168, 225),
    "swapon": _Call(167, 224),
    "syslog": _Call(103, 116),
    "umount2": _Call(166, 39),
    "userfaultfd": _Call(323, 282),
}
# Programs fall back to older calls when these seem absent. The flags of clone3 lie where a filter cannot read them.
_ABSENT = {"clone3": _Call(435, 435), "io_uring_setup": _Call(425, 425)}
# These take a pid first.
_NOT_ON_THE_GUEST = {
    "sched_setaffinity": _Call(203, 122),
    "sched_setattr": _Call(314, 274),
    "sched_setparam": _Call(142, 118),
    "sched_setscheduler": _Call(144, 119),
    "prlimit64": _Call(302, 261),
}
# These take a kind of target, of which one means a single process, and then its id.
_PRIORITIES = {_Call(141, 140): 0, _Call(251, 30): 1}  # setpriority, ioprio_set
_NAMESPACE_MAKERS = (_Call(56, 220), _Call(272, 97))  # clone, unshare
_SOCKET = _Call(41, 198)
_FALLOCATE = _Call(285, 47)
_IOCTL = _Call(16, 29)

_NEW_NAMESPACES = 0x7E020000
_SOCKET_FAMILIES = (1, 2, 10, 16)  # Unix, IPv4, IPv6, netlink. AF_VSOCK, for one, ignores network namespaces.
_RESERVE_SPACE = (0x40305828, 0x4030582A, 0x40305839)  # FS_IOC_RESVSP, RESVSP64 and ZERO_RANGE: fallocate as ioctls
_X32 = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06


def _op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("<HBBI", code, if_true, if_false, value)


def _argument(index: int) -> bytes:
    """Loads the low half, which is all that the kernel reads of an `int`."""
    return _op(_LOAD, 16 + 8 * index)


def _fail(number: int) -> bytes:
    return _op(_RETURN, 0x00050000 | number)


def _when(test: int, value: int, *then: bytes) -> bytes:
    body = b"".join(then)
    return _op(test, value, 0, len(body) // 8) + body


def _unless(value: int, then: bytes) -> bytes:
    return _op(_IF_EQUAL, value, 1, 0) + then


_ALLOW = _op(_RETURN, 0x7FFF0000)
_DENY = _fail(errno.EPERM)
# Linux's numbers, which the `errno` of a host on another system would not give.
_ENOSYS, _EOPNOTSUPP, _EAFNOSUPPORT = 38, 95, 97


@cache
def program(machine: str) -> bytes:
    """Classic BPF for the machine that `uname -m` names."""
    if machine not in _ARCHITECTURES:
        raise CannotIsolate(f"There is no seccomp filter for {machine!r}: containers run on x86_64 and aarch64.")

    def on(call: _Call, *then: bytes) -> bytes:
        return _when(_IF_EQUAL, getattr(call, machine), *then)

    deny_pid_1 = _when(_IF_EQUAL, 1, _DENY) + _ALLOW
    rules = [
        _op(_LOAD, 4),
        _unless(_ARCHITECTURES[machine], _fail(_ENOSYS)),
        _op(_LOAD, 0),
        _when(_IF_AT_LEAST, _X32, _fail(_ENOSYS)),
        *(on(call, _DENY) for call in _FORBIDDEN.values()),
        *(on(call, _fail(_ENOSYS)) for call in _ABSENT.values()),
        *(on(call, _argument(0), deny_pid_1) for call in _NOT_ON_THE_GUEST.values()),
        *(on(call, _argument(0), _unless(one, _DENY), _argument(1), deny_pid_1) for call, one in _PRIORITIES.items()),
        *(on(call, _argument(0), _when(_IF_ANY_BIT, _NEW_NAMESPACES, _DENY), _ALLOW) for call in _NAMESPACE_MAKERS),
        on(_SOCKET, _argument(0), *(_when(_IF_EQUAL, each, _ALLOW) for each in _SOCKET_FAMILIES), _fail(_EAFNOSUPPORT)),
        # Reserving space would fill a disk faster than any watchdog looks. The C library falls back to writing.
        on(_FALLOCATE, _fail(_EOPNOTSUPP)),
        on(_IOCTL, _argument(1), *(_when(_IF_EQUAL, each, _fail(_EOPNOTSUPP)) for each in _RESERVE_SPACE), _ALLOW),
        _ALLOW,
    ]
    return b"".join(rules)

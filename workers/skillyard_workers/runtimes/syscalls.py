"""The numbers of the system calls that the seccomp filter names."""

from typing import NamedTuple


class Number(NamedTuple):
    x86_64: int
    aarch64: int


NUMBERS = {
    "acct": Number(163, 89),
    "add_key": Number(248, 217),
    "bpf": Number(321, 280),
    "chroot": Number(161, 51),
    "clone": Number(56, 220),
    "clone3": Number(435, 435),
    "delete_module": Number(176, 106),
    "fallocate": Number(285, 47),
    "fanotify_init": Number(300, 262),
    "finit_module": Number(313, 273),
    "fsconfig": Number(431, 431),
    "fsmount": Number(432, 432),
    "fsopen": Number(430, 430),
    "fspick": Number(433, 433),
    "init_module": Number(175, 105),
    "io_uring_setup": Number(425, 425),
    "ioctl": Number(16, 29),
    "ioprio_set": Number(251, 30),
    "kexec_file_load": Number(320, 294),
    "kexec_load": Number(246, 104),
    "keyctl": Number(250, 219),
    "kill": Number(62, 129),
    "mount": Number(165, 40),
    "mount_setattr": Number(442, 442),
    "move_mount": Number(429, 429),
    "open_by_handle_at": Number(304, 265),
    "open_tree": Number(428, 428),
    "perf_event_open": Number(298, 241),
    "pivot_root": Number(155, 41),
    "prlimit64": Number(302, 261),
    "quotactl": Number(179, 60),
    "quotactl_fd": Number(443, 443),
    "reboot": Number(169, 142),
    "request_key": Number(249, 218),
    "rt_sigqueueinfo": Number(129, 138),
    "rt_tgsigqueueinfo": Number(297, 240),
    "sched_setaffinity": Number(203, 122),
    "sched_setattr": Number(314, 274),
    "sched_setparam": Number(142, 118),
    "sched_setscheduler": Number(144, 119),
    "setns": Number(308, 268),
    "setpriority": Number(141, 140),
    "socket": Number(41, 198),
    "swapoff": Number(168, 225),
    "swapon": Number(167, 224),
    "syslog": Number(103, 116),
    "tgkill": Number(234, 131),
    "tkill": Number(200, 130),
    "umount2": Number(166, 39),
    "unshare": Number(272, 97),
    "userfaultfd": Number(323, 282),
}

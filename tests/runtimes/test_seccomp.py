"""The filter for both architectures, run by an interpreter, since a machine can run only its own."""

import errno
import re
import struct

import pytest

from skillyard_workers.channel.errors import CannotIsolate
from skillyard_workers.runtimes.seccomp import program
from skillyard_workers.runtimes.syscalls import NUMBERS
from tests.rigs import programs

AUDIT = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7, "i386": 0x40000003}
ENOSYS = 38


def verdict(machine, number, *arguments, calling=None):
    """None if the call is allowed, else its errno."""
    data = struct.pack("<IIQ6Q", number, AUDIT[calling or machine], 0, *(*arguments, *[0] * 6)[:6])
    code, at, loaded = list(struct.iter_unpack("<HBBI", program(machine))), 0, 0
    while True:
        operation, if_true, if_false, value = code[at]
        at += 1
        if operation == 0x06:
            return None if value == 0x7FFF0000 else value - 0x50000
        if operation == 0x20:
            (loaded,) = struct.unpack_from("<I", data, value)
        else:
            holds = {0x15: loaded == value, 0x35: loaded >= value, 0x45: loaded & value}[operation]
            at += if_true if holds else if_false


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_filter_refuses_what_it_names_and_nothing_else(machine):
    def call(name, *arguments):
        return verdict(machine, getattr(NUMBERS[name], machine), *arguments)

    thread, new_user, vsock, high_bits = 0x3D0F00, 0x10000000, 40, 1 << 32
    assert [call("clone", thread), call("socket", 2), call("prlimit64", 0), call("kill", 2), call("ioctl")] == [
        None
    ] * 5
    denied = [call("mount"), call("bpf"), call("clone", new_user), call("prlimit64", high_bits + 1)]
    assert denied == [errno.EPERM] * 4
    assert (call("socket", vsock), call("kill", 1)) == (97, 0)
    assert verdict(machine, 1, calling="i386") == verdict(machine, 0x40000001) == ENOSYS
    named = {getattr(number, machine) for number in NUMBERS.values()}
    assert {verdict(machine, number, 1, 1) for number in range(500) if number not in named} == {None}


def test_a_machine_without_a_filter_is_refused():
    with pytest.raises(CannotIsolate, match="riscv64"):
        program("riscv64")


@pytest.mark.services
def test_numbers_are_those_of_the_kernels_headers():
    headers = programs.unpacked("linux-libc-dev-amd64-cross", "linux-libc-dev-arm64-cross") / "usr"
    tables = {"x86_64": "asm/unistd_64.h", "aarch64": "asm-generic/unistd.h"}
    for machine, name in tables.items():
        text = (headers / f"{machine}-linux-gnu/include" / name).read_text()
        defined = {call: int(number) for call, number in re.findall(r"#define __NR_(\w+)\s+(\d+)", text)}
        assert {call: getattr(number, machine) for call, number in NUMBERS.items()}.items() <= defined.items()

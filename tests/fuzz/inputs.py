"""A small language for inputs, in which most mutations still mean something.

An input is rows of fields, from which a target builds its format and works out the checksums itself. Any part can be
marked for repeating, so that a short input can reach a limit, or show that a parser's cost is more than linear.
"""

import contextlib
import re
import tarfile
import time

ROW, FIELD, REPEAT = b"\x1e", b"\x1f", b"\x1d"
MARKS = [ROW, FIELD]

_REPEATED = re.compile(rb"\x1d([a-r])([^\x1d]+)\x1d")
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|\w+|\[[^][]*\]|\{[^{}]*\}')


def join(*rows):
    return ROW.join(FIELD.join(each.encode() if isinstance(each, str) else each for each in row) for row in rows)


def split(data, width):
    """Rows of exactly `width` fields."""
    return [(row.split(FIELD, width - 1) + [b""] * width)[:width] for row in data.split(ROW)]


def repeat(text, power):
    """Stands for `text`, 2 ** `power` times."""
    return f"\x1d{chr(ord('a') + power)}{text}\x1d"


def stretch(data, room):
    """Writes out what is marked for repeating, adding at most `room` bytes."""

    def write_out(match):
        nonlocal room
        times = min(1 << (match[1][0] - ord("a")), room // len(match[2]))
        room -= times * len(match[2])
        return match[2] * times

    return _REPEATED.sub(write_out, data)


def reshape(data, words, dice):
    """The mutations that changing bytes seldom makes: repeating a part, and swapping a whole value for another."""
    tokens = list(_TOKEN.finditer(data))
    power = REPEAT + bytes([dice.choice(b"bcdefghijklmnopqr")])
    match dice.randrange(8):
        case 0:
            return _REPEATED.sub(lambda repeated: power + repeated[2] + REPEAT, data)
        case 1:
            at = dice.randint(0, len(data))
            return data[:at] + power + dice.choice([*words, data[at : at + dice.randint(1, 8)]]) + REPEAT + data[at:]
        case _ if tokens:
            old = dice.choice(tokens)
            return data[: old.start()] + dice.choice([dice.choice(words), dice.choice(tokens)[0]]) + data[old.end() :]
    return data


def text_of(field):
    return field.decode(errors="surrogateescape")


def with_tar_checksums(data):
    blocks = [bytearray(data[at : at + tarfile.BLOCKSIZE]) for at in range(0, len(data), tarfile.BLOCKSIZE)]
    for block in blocks:
        if block[257:262] == b"ustar":
            block[148:156] = b"%06o\0 " % (sum(block[:148] + block[156:]) + 8 * ord(" "))
    return b"".join(blocks)


@contextlib.contextmanager
def within(seconds):
    """Of this process's own time, so that a busy machine makes no finding."""
    start = time.process_time()
    yield
    assert (spent := time.process_time() - start) < seconds, f"one input took {spent:.1f} s"

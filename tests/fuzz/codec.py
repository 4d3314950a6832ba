"""The guest's own MessagePack against msgspec's, which is what the host speaks. An input is one message."""

import msgspec

from skillyard_workers.guest import codec


def check(data):
    try:
        # Skipping first, which builds nothing, refuses a short message that claims billions of items.
        msgspec.msgpack.decode(data, type=msgspec.Raw)
        value = msgspec.msgpack.decode(data)
        if not in_protocol(value):
            return False
    except (ValueError, OverflowError, RecursionError):
        return False
    # Compared as text, in which True is not 1.
    assert repr(codec.decode(msgspec.msgpack.encode(value))) == repr(value)
    assert repr(msgspec.msgpack.decode(codec.encode(value))) == repr(value)
    assert repr(codec.decode(codec.encode(value))) == repr(value)
    return True


def in_protocol(value, depth=0):
    if isinstance(value, list | dict):
        inner = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < 32 and all(in_protocol(each, depth + 1) for each in inner)
    return value is None or isinstance(value, str | bytes) or (isinstance(value, int) and value >= 0)


VALUES = [
    ["shell", {"script": b"true", "env": {b"A": b"b"}, "timeout_ms": 120_000, "yield_ms": None, "known": True}],
    [127, 128, 2**16, 2**64 - 1, "é" * 16, "x" * 256, bytes(256), [0] * 16, dict.fromkeys(range(16), False)],
]
SEEDS = [encode(value) for value in VALUES for encode in (msgspec.msgpack.encode, codec.encode)]
WORDS = [b"\xdc\x00\x10", b"\xde\x00\x01", b"\xda\x00\x01a", b"\xc5\x00\x00", b"\xf0\x9f\x99\x82"]

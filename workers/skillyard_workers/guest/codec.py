"""The part of MessagePack that the protocol uses: nil, booleans, unsigned integers, text, bytes, arrays and maps."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_SIZED = {
    **{0xC4 + step: ("bytes", 1 << step) for step in range(3)},
    **{0xCC + step: ("int", 1 << step) for step in range(4)},
    **{0xD9 + step: ("text", 1 << step) for step in range(3)},
    **{0xDC + step: ("array", 2 << step) for step in range(2)},
    **{0xDE + step: ("map", 2 << step) for step in range(2)},
}


def encode(value: object) -> bytes:
    if value is None:
        return b"\xc0"
    if isinstance(value, bool):
        return b"\xc3" if value else b"\xc2"
    if isinstance(value, int):
        return b"\xcf" + value.to_bytes(8, "big")
    if isinstance(value, str):
        text = value.encode("utf-8", "replace")
        return b"\xdb" + len(text).to_bytes(4, "big") + text
    if isinstance(value, bytes):
        return b"\xc6" + len(value).to_bytes(4, "big") + value
    if isinstance(value, list):
        return b"\xdd" + len(value).to_bytes(4, "big") + b"".join(map(encode, value))
    assert isinstance(value, dict)
    return b"\xdf" + len(value).to_bytes(4, "big") + b"".join(encode(k) + encode(v) for k, v in value.items())


def decode(data: bytes) -> Any:
    return _value(data, 0)[0]


def _value(data: bytes, at: int) -> tuple[Any, int]:
    lead = data[at]
    at += 1
    if lead in _CONSTANTS:
        return _CONSTANTS[lead], at
    if lead < 0x80:
        return lead, at
    if lead < 0xA0:
        kind, size = "map" if lead < 0x90 else "array", lead & 0x0F
    elif lead < 0xC0:
        kind, size = "text", lead & 0x1F
    else:
        kind, width = _SIZED[lead]
        size = int.from_bytes(data[at : at + width], "big")
        at += width
    if kind == "int":
        return size, at
    if kind in ("bytes", "text"):
        raw = data[at : at + size]
        return raw if kind == "bytes" else raw.decode(), at + size
    items = []
    for _ in range(size if kind == "array" else 2 * size):
        item, at = _value(data, at)
        items.append(item)
    return items if kind == "array" else {items[i]: items[i + 1] for i in range(0, len(items), 2)}, at

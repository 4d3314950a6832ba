"""Sizes as messages give them."""


def format_size(count: int) -> str:
    """Such as `255 bytes`, `1.5 KiB` or `50 MiB`."""
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >> shift:
            return f"{count / (1 << shift):.1f}".removesuffix(".0") + f" {unit}"
    return "1 byte" if count == 1 else f"{count} bytes"

"""Speaking as a guest."""

from skillyard_workers.guest import wire


def frame(kind, stream, payload=b""):
    return wire.HEADER.pack(kind, stream, len(payload)) + payload

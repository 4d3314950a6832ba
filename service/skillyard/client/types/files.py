from skillyard.client.types.base import Record


class File(Record, kw_only=True):
    """An upload, which containers and runs are given by its id."""

    id: str
    filename: str
    bytes: int
    digest: str
    created_at: int
    expires_at: int | None


class Artifact(Record, kw_only=True):
    """A file that a command wrote. Its digest names these bytes even after the path is overwritten."""

    path: str
    digest: str
    bytes: int
    container_id: str


class Link(Record, kw_only=True):
    """A URL that downloads an artifact with no key."""

    url: str
    expires_at: int


class ContainerFile(Artifact, kw_only=True):
    """One version of a file in /mnt/data. `source` is `user` for an upload, and otherwise `assistant`."""

    id: str
    source: str
    created_at: int

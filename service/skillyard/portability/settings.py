from typing import Annotated

from msgspec import Meta, Struct


class ArchiveSettings(Struct, frozen=True, kw_only=True):
    """Importing sessions"""

    archive_max_bytes: Annotated[int, Meta(gt=0, description="Largest archive to import, unpacked.")] = 8 << 30
    archive_max_log_bytes: Annotated[
        int,
        Meta(gt=0, description="The most that an archive's logs and transcript may total. They are held in memory."),
    ] = 256 << 20

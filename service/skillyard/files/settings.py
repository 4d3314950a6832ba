from typing import Annotated

from msgspec import Meta, Struct


class FileSettings(Struct, frozen=True, kw_only=True):
    """Files"""

    max_file_bytes: Annotated[int, Meta(gt=0, description="The largest file that can be uploaded.")] = 2 << 30

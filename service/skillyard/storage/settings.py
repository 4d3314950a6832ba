from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct


class StorageSettings(Struct, frozen=True, kw_only=True):
    """Storage"""

    data_dir: Annotated[
        Path, Meta(description="The data folder: the embedded catalog and blobs, caches and scratch files.")
    ] = Path("skillyard-data")
    database_url: Annotated[
        str | None, Meta(description="`postgresql://…` for the catalog. Default: SQLite in the data folder.")
    ] = None
    blob_url: Annotated[
        str | None,
        Meta(description="`s3://bucket/prefix`, with the usual `AWS_*` variables. Default: the data folder."),
    ] = None
    gc_interval_seconds: Annotated[
        float, Meta(gt=0, description="How often the server deletes the blobs that nothing names.")
    ] = 3600

    def __post_init__(self) -> None:
        if self.database_url and not self.database_url.startswith(("postgresql://", "postgres://")):
            raise ValueError("database_url must start with postgresql://")
        if self.blob_url and not self.blob_url.startswith("s3://"):
            raise ValueError("blob_url must start with s3://")

"""Fingerprints of large blobs. Those from before have none, and are verified by their digests."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("blobs", sa.Column("fingerprint", sa.LargeBinary))

"""An index from which a project's loose blobs are added up."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    loose = sa.text("loose")
    op.create_index("ix_blobs_loose", "blobs", ["project", "size", "loose"], sqlite_where=loose, postgresql_where=loose)

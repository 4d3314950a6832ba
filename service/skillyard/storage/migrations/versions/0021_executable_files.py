"""Whether an uploaded file is placed with its execute bit. Existing files get NULL, and are not."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.add_column("files", sa.Column("executable", sa.Boolean))

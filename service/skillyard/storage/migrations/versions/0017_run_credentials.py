"""The encrypted credentials of a background run, with which another process can resume it."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("run_claims", sa.Column("credentials", sa.Text))

"""Whether a background run's end is sent to its project's webhook endpoints."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.add_column("run_claims", sa.Column("sends_webhooks", sa.Boolean, nullable=False, server_default=sa.true()))

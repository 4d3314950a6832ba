"""Each project's usage by day, and the key that a run is counted for. Nothing is counted for the time before this."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.create_table(
        "project_usage",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("project", "day", "key_id", "model")),
        sa.Column("shard", sa.Integer, primary_key=True),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("responses", "input_tokens", "output_tokens", "commands")
        ),
    )
    op.add_column("run_claims", sa.Column("key_id", sa.Text))

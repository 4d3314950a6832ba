"""Provenance, labels, history and usage of skills. Existing skills have none of them."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("skills", sa.Column("source", sa.Text))
    for name in ("created_by", "source", "revision", "note"):
        op.add_column("skill_versions", sa.Column(name, sa.Text))
    op.create_table(
        "skill_labels",
        sa.Column("project", sa.Text, primary_key=True),
        sa.Column("skill_id", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, nullable=False),
    )
    op.create_table(
        "skill_history",
        sa.Column("project", sa.Text, primary_key=True),
        sa.Column("skill_id", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("created_by", sa.Text),
        sa.Column("action", sa.Text, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("version", "previous_version", "label", "source", "revision", "note")),
    )
    op.create_table(
        "skill_usage",
        sa.Column("project", sa.Text, primary_key=True),
        sa.Column("skill_id", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("attached", sa.BigInteger, nullable=False),
        sa.Column("opened", sa.BigInteger, nullable=False),
        sa.Column("commands", sa.BigInteger, nullable=False),
        sa.Column("failed_commands", sa.BigInteger, nullable=False),
    )

"""Sessions, responses and conversations."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("ordinal", sa.Text, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
        sa.Column("retention_seconds", sa.BigInteger),
        sa.Column("expires_at", sa.BigInteger, index=True),
        sa.Column("imported", sa.Boolean, nullable=False),
        sa.Column("head", sa.Text),
        sa.Column("metadata", sa.LargeBinary, nullable=False),
        sa.Index("ix_sessions_project_ordinal", "project", "ordinal"),
    )
    op.create_table(
        "responses",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("session_id", sa.Text, sa.ForeignKey("sessions.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("previous_response_id", sa.Text),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("first_event", sa.Text, nullable=False),
        sa.Column("head", sa.Text, nullable=False),
    )
    op.create_table(
        "session_mentions",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, primary_key=True),
        sa.Column(
            "session_id", sa.Text, sa.ForeignKey("sessions.id", ondelete="CASCADE"), primary_key=True, index=True
        ),
    )
    op.create_table(
        "run_claims",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("stored_as", sa.Text, sa.ForeignKey("responses.id", ondelete="CASCADE"), index=True),
        sa.Column("background", sa.Boolean, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False, index=True),
        sa.Column("idempotency_key", sa.Text, index=True),
        sa.Column("acted", sa.Boolean, nullable=False),
        sa.Column("cancelled", sa.Boolean, nullable=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("held_until", sa.Double, index=True),
        sa.Column("finished_at", sa.Double, index=True),
    )
    op.create_table(
        "response_frames",
        sa.Column("response_id", sa.Text, sa.ForeignKey("responses.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("last_sequence", sa.BigInteger, primary_key=True),
        sa.Column("lines", sa.LargeBinary, nullable=False),
    )

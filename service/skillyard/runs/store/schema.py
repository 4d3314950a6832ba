"""Who is running what. Nothing here outlives its response, and an unstored run leaves only ids and hashes."""

import sqlalchemy as sa

from skillyard.sessions.schema import responses
from skillyard.storage.catalog import metadata

leases = sa.Table(
    "run_claims",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("stored_as", sa.Text, sa.ForeignKey(responses.c.id, ondelete="CASCADE"), index=True),
    sa.Column("background", sa.Boolean, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False, index=True),
    sa.Column("idempotency_key", sa.Text, index=True),
    sa.Column("acted", sa.Boolean, nullable=False),
    sa.Column("cancelled", sa.Boolean, nullable=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("held_until", sa.Double, index=True),
    sa.Column("finished_at", sa.Double, index=True),
    sa.Column("credentials", sa.Text),
    sa.Column("key_id", sa.Text),
    sa.Column("sends_webhooks", sa.Boolean, nullable=False, server_default=sa.true()),
)

# The streams of background responses, in batches of frames.
frames = sa.Table(
    "response_frames",
    metadata,
    sa.Column("response_id", sa.Text, sa.ForeignKey(responses.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("last_sequence", sa.BigInteger, primary_key=True),
    sa.Column("lines", sa.LargeBinary, nullable=False),
)

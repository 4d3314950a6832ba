import sqlalchemy as sa

from skillyard.storage.catalog import metadata

endpoints = sa.Table(
    "webhook_endpoints",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("project", sa.Text, nullable=False, index=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("event_types", sa.Text, nullable=False),
    # Both secrets are ciphertexts. The old one also signs until `old_secret_until`.
    sa.Column("secret", sa.Text, nullable=False),
    sa.Column("secret_hint", sa.Text, nullable=False),
    sa.Column("old_secret", sa.Text),
    sa.Column("old_secret_until", sa.BigInteger),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("updated_at", sa.BigInteger, nullable=False),
    sa.Column("last_attempt_at", sa.BigInteger),
    sa.Column("last_error", sa.Text),
)

# Events that an endpoint has yet to accept.
deliveries = sa.Table(
    "webhook_deliveries",
    metadata,
    sa.Column("endpoint_id", sa.Text, sa.ForeignKey(endpoints.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("event_id", sa.Text, primary_key=True),
    sa.Column("event_type", sa.Text, nullable=False),
    sa.Column("response_id", sa.Text, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    # While an attempt is under way, this is when its lease ends.
    sa.Column("due_at", sa.Double, nullable=False, index=True),
)

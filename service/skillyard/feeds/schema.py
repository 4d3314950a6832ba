import sqlalchemy as sa

from skillyard.storage.catalog import metadata

feeds = sa.Table(
    "feeds",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("project", sa.Text, nullable=False, index=True),
    sa.Column("label", sa.Text),
    sa.Column("token_digest", sa.Text, nullable=False, index=True, unique=True),
    sa.Column("created_at", sa.BigInteger, nullable=False),
)

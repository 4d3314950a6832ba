import sqlalchemy as sa

from skillyard.storage.catalog import metadata

events = sa.Table(
    "events",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("log", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("v", sa.Integer, nullable=False),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("parent", sa.Text),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("agent", sa.Text),
    sa.Column("time", sa.Text, nullable=False),
    sa.Column("body_digest", sa.Text, nullable=False),
    sa.Column("body", sa.LargeBinary),
    sa.Index(None, "project", "log", "id", unique=True),
)

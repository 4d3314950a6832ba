import sqlalchemy as sa

from skillyard.storage.catalog import metadata

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("name", sa.Text),
    sa.Column("scopes", sa.Text, nullable=False),
    sa.Column("secret_digest", sa.Text, nullable=False, index=True, unique=True),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("revoked_at", sa.BigInteger),
    sa.Column("store_default", sa.Boolean),
)

project_secrets = sa.Table(
    "project_secrets",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("domains", sa.Text, nullable=False),
    sa.Column("ciphertext", sa.Text, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("updated_at", sa.BigInteger, nullable=False),
)

# Digests only: neither a request nor its reply is written here.
attempts = sa.Table(
    "attempts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("request_digest", sa.Text, nullable=False),
    sa.Column("expires_at", sa.BigInteger, nullable=False, index=True),
)

# `subject` is a container's id, or empty for the whole project. `number` counts its erasures.
erasures = sa.Table(
    "erasures",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("subject", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Column("erased_at", sa.Double, nullable=False, index=True),
)

# `day` is a date in UTC, as YYYY-MM-DD. `key_id` and `model` are empty where there is none.
usage = sa.Table(
    "project_usage",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("day", sa.Text, primary_key=True),
    sa.Column("key_id", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("shard", sa.Integer, primary_key=True),
    sa.Column("responses", sa.BigInteger, nullable=False),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("commands", sa.BigInteger, nullable=False),
)

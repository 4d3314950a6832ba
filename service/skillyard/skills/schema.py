import sqlalchemy as sa

from skillyard.storage.catalog import metadata

skills = sa.Table(
    "skills",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    # The default version's name, kept here to be indexed.
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("default_version", sa.Integer, nullable=False),
    sa.Column("latest_version", sa.Integer, nullable=False),
    # Ahead of latest_version once that has been deleted: numbers are never reused.
    sa.Column("last_number", sa.Integer, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    # Where its versions come from. NULL until an upload names a source.
    sa.Column("source", sa.Text),
    sa.Index(None, "project", "name", "id"),
)

versions = sa.Table(
    "skill_versions",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("skill_id", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("description", sa.Text, nullable=False),
    sa.Column("manifest", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("file_count", sa.Integer, nullable=False),
    sa.Column("warnings", sa.Text, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    # Both are NULL for a version that 0.1 stored, until readings.py has read its files.
    sa.Column("requirements", sa.Text),
    sa.Column("disable_model_invocation", sa.Boolean),
    # As search/terms.py encodes them. NULL for a version that 0.1 stored, until it is searched.
    sa.Column("terms", sa.LargeBinary),
    sa.Column("created_by", sa.Text),
    sa.Column("source", sa.Text),
    sa.Column("revision", sa.Text),
    sa.Column("note", sa.Text),
    sa.Index(None, "project", "digest"),
)

labels = sa.Table(
    "skill_labels",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("skill_id", sa.Text, primary_key=True),
    sa.Column("label", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, nullable=False),
)

# The rows outlive their skill, to say who deleted it.
history = sa.Table(
    "skill_history",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("skill_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("created_by", sa.Text),
    sa.Column("action", sa.Text, nullable=False),
    *(sa.Column(name, sa.Text) for name in ("version", "previous_version", "label", "source", "revision", "note")),
)

# Apart from `versions`, whose rows are large and would be written again at each count.
usage = sa.Table(
    "skill_usage",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("skill_id", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("attached", sa.BigInteger, nullable=False),
    sa.Column("opened", sa.BigInteger, nullable=False),
    sa.Column("commands", sa.BigInteger, nullable=False),
    sa.Column("failed_commands", sa.BigInteger, nullable=False),
)

# Changes with any default version or label, so that a replica knows whether what it has in memory is current.
revisions = sa.Table(
    "skill_revisions",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("revision", sa.Text, nullable=False),
)

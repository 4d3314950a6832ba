import sqlalchemy as sa

from skillyard.storage.catalog import metadata

containers = sa.Table(
    "containers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("last_active_at", sa.Double, nullable=False),
    # The idle seconds after which it expires: its own `expires_after`, or that of all transient containers.
    sa.Column("lifetime", sa.Double, index=True),
    sa.Column("expires_after_minutes", sa.Integer),
    sa.Column("expired_at", sa.Double, index=True),
    sa.Column("session_id", sa.Text),
    sa.Column("memory_limit", sa.Text),
    sa.Column("image", sa.Text),
    sa.Column("image_digest", sa.Text),
    sa.Column("forked_from", sa.Text),
    sa.Column("snapshot", sa.Text, nullable=False),
    sa.Column("limits", sa.LargeBinary, nullable=False),
    sa.Column("skills", sa.LargeBinary, nullable=False),
    sa.Column("network", sa.LargeBinary, nullable=False),
    # The lease: the replica on which it is running, and how many times it has been started.
    sa.Column("holder", sa.Text, index=True),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    # Its sandbox ended without a last capture, and no caller has been told yet.
    sa.Column("lost", sa.Boolean, nullable=False),
    # The tree of the snapshot's modes, time stamps and hard links.
    sa.Column("attributes", sa.Text),
    # A sleep ended processes, or dropped files in /tmp, and no caller has been told yet.
    sa.Column("lost_processes", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("lost_temporary_files", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index(None, "project", "id"),
    sa.Index(None, "project", "name", "id"),
    sa.Index(None, "project", "session_id", "id"),
)

files = sa.Table(
    "container_files",
    metadata,
    sa.Column("container_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("path", sa.LargeBinary, nullable=False),
    # A hash of the path, which may be too long to index. Null for an earlier version.
    sa.Column("place", sa.Text),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("file_id", sa.Text),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Index(None, "container_id", "place"),
)

snapshots = sa.Table(
    "container_snapshots",
    metadata,
    sa.Column("container_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("attributes", sa.Text),
    # The response that took it as it began or ended, or `history.PRUNABLE`. Null for one that is never pruned.
    sa.Column("response_id", sa.Text),
)

# The captures before the current one, until they are pruned.
history = sa.Table(
    "container_history",
    metadata,
    sa.Column("container_id", sa.Text, primary_key=True),
    sa.Column("replaced_at", sa.Double, primary_key=True, index=True),
    sa.Column("snapshot", sa.Text, primary_key=True),
    sa.Column("attributes", sa.Text),
)

calls = sa.Table(
    "container_calls",
    metadata,
    sa.Column("container_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("result", sa.LargeBinary),
)

replicas = sa.Table(
    "replicas",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("token_digest", sa.Text, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)

"""What the catalog knows about blobs: which exist, and who needs them."""

import sqlalchemy as sa

from skillyard.storage.catalog import metadata

# As text, because a database uses a partial index only for a query that repeats its condition.
REF_WAITS = sa.text("is_tree AND NOT is_indexed")
IS_LOOSE = sa.text("loose")

# A row is written before its blob and deleted after it, so no stored blob is ever unknown.
blobs = sa.Table(
    "blobs",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("condemned", sa.Boolean, nullable=False),
    sa.Column("fingerprint", sa.LargeBinary),
    # Whether the store may have an object of this name. Any other blob has a list in `chunk_lists`.
    sa.Column("loose", sa.Boolean, nullable=False, server_default=sa.true()),
    # For adding up a project's sizes. Without `loose` among its columns, SQLite may still read each blob's row.
    sa.Index("ix_blobs_loose", "project", "size", "loose", sqlite_where=IS_LOOSE, postgresql_where=IS_LOOSE),
)

# A row is written before its pack and deleted after it, so no stored pack is ever unknown.
packs = sa.Table(
    "packs",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("size", sa.BigInteger, nullable=False),
    # Null if every byte of the pack is in use. Otherwise, collection replaces or deletes the pack after this time.
    sa.Column("retire_at", sa.Double),
    sa.Index(None, "project", "retire_at"),
)

chunks = sa.Table(
    "chunks",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("size", sa.Integer, nullable=False),
    # How often `chunk_lists` names it.
    sa.Column("uses", sa.BigInteger, nullable=False),
    # Null until a writer has stored it.
    sa.Column("pack", sa.Text),
    sa.Column("start", sa.Integer, nullable=False),
    sa.Column("length", sa.Integer, nullable=False),
    sa.Index(None, "project", "pack"),
    sqlite_with_rowid=False,
)

# A blob's list is in pages. A draft has a random name in place of a digest, and keeps a writer's chunks until it ends.
chunk_lists = sa.Table(
    "chunk_lists",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("blob", sa.Text, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("chunks", sa.LargeBinary, nullable=False),
    # Set only in a draft.
    sa.Column("expires_at", sa.Double),
    sa.Index(None, "project", "expires_at"),
)

pins = sa.Table(
    "pins",
    metadata,
    sa.Column("writer", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Index(None, "project", "digest"),
)

refs = sa.Table(
    "refs",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("is_tree", sa.Boolean, primary_key=True),
    # For a snapshot: the tree of attributes that this owner last stored with it, and when. A fork looks them up.
    sa.Column("attributes", sa.Text),
    sa.Column("attributes_at", sa.Double),
    # Whether `edges` has all that is below this tree.
    sa.Column("is_indexed", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index(None, "project", "digest", "is_tree"),
    sa.Index("ix_refs_waiting", "project", "digest", sqlite_where=REF_WAITS, postgresql_where=REF_WAITS),
)

# What each held tree names, so that the holders of a blob are found without reading a tree. See `edges.py`.
edges = sa.Table(
    "edges",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("parent", sa.Text, primary_key=True),
    sa.Column("child", sa.Text, primary_key=True),
    sa.Column("is_tree", sa.Boolean, primary_key=True),
    sa.Index(None, "project", "child", "is_tree"),
    sqlite_with_rowid=False,
)

# What has lost a holder, and so may be garbage. It is `unused` once a collector has found that it has no other.
candidates = sa.Table(
    "candidates",
    metadata,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("unused", sa.Boolean, nullable=False),
    sa.Index(None, "unused", "project"),
    sqlite_with_rowid=False,
)

leases = sa.Table(
    "leases",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)

"""Containers, and the replicas that hold them."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "containers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("last_active_at", sa.Double, nullable=False),
        sa.Column("lifetime", sa.Double, index=True),
        sa.Column("expires_after_minutes", sa.Integer),
        sa.Column("expired_at", sa.Double, index=True),
        sa.Column("session_id", sa.Text, index=True),
        sa.Column("memory_limit", sa.Text),
        sa.Column("image", sa.Text),
        sa.Column("image_digest", sa.Text),
        sa.Column("forked_from", sa.Text),
        sa.Column("snapshot", sa.Text, nullable=False),
        sa.Column("limits", sa.LargeBinary, nullable=False),
        sa.Column("skills", sa.LargeBinary, nullable=False),
        sa.Column("network", sa.LargeBinary, nullable=False),
        sa.Column("holder", sa.Text, index=True),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("lost", sa.Boolean, nullable=False),
        sa.Index("ix_containers_project_id", "project", "id"),
        sa.Index("ix_containers_project_name_id", "project", "name", "id"),
    )
    op.create_table(
        "container_files",
        sa.Column("container_id", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("path", sa.LargeBinary, nullable=False),
        sa.Column("place", sa.Text),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("file_id", sa.Text),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Index("ix_container_files_container_id_place", "container_id", "place"),
    )
    op.create_table(
        "container_snapshots",
        sa.Column("container_id", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "container_calls",
        sa.Column("container_id", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("result", sa.LargeBinary),
    )
    op.create_table(
        "replicas",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("token_digest", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )

"""The index of chunks and packs. Every blob from before is loose, and stays so."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.add_column("blobs", sa.Column("loose", sa.Boolean, nullable=False, server_default=sa.true()))
    op.create_table(
        "packs",
        sa.Column("project", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("retire_at", sa.Double),
    )
    op.create_index("ix_packs_project_retire_at", "packs", ["project", "retire_at"])
    op.create_table(
        "chunks",
        sa.Column("project", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("uses", sa.BigInteger, nullable=False),
        sa.Column("pack", sa.Text),
        sa.Column("start", sa.Integer, nullable=False),
        sa.Column("length", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_chunks_project_pack", "chunks", ["project", "pack"])
    op.create_table(
        "chunk_lists",
        sa.Column("project", sa.Text, primary_key=True),
        sa.Column("blob", sa.Text, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("chunks", sa.LargeBinary, nullable=False),
        sa.Column("expires_at", sa.Double),
    )
    op.create_index("ix_chunk_lists_project_expires_at", "chunk_lists", ["project", "expires_at"])

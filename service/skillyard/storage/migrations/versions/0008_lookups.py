"""Indexes that hold all that two look-ups ask for. With less, SQLite prefers to read through the whole project."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    # In the order in which running replicas lock these tables.
    op.drop_index("ix_containers_session_id", "containers")
    op.create_index("ix_containers_project_session_id_id", "containers", ["project", "session_id", "id"])
    op.drop_index("ix_refs_project_digest", "refs")
    op.create_index("ix_refs_project_digest_is_tree", "refs", ["project", "digest", "is_tree"])

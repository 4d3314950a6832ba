"""The index that collection works from, and each container's earlier captures."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    _add_index()
    _add_history()


def _add_index() -> None:
    """It starts empty, with every ref to be indexed and every blob to be examined. The server does both."""
    op.create_table(
        "edges",
        sa.Column("project", sa.Text, primary_key=True),
        sa.Column("parent", sa.Text, primary_key=True),
        sa.Column("child", sa.Text, primary_key=True),
        sa.Column("is_tree", sa.Boolean, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_edges_project_child_is_tree", "edges", ["project", "child", "is_tree"])
    op.create_table(
        "candidates",
        sa.Column("project", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("unused", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute("INSERT INTO candidates (project, digest, unused) SELECT project, digest, false FROM blobs")
    op.create_index("ix_candidates_unused_project", "candidates", ["unused", "project"])
    op.add_column("refs", sa.Column("is_indexed", sa.Boolean, nullable=False, server_default=sa.false()))
    waiting = sa.text("is_tree AND NOT is_indexed")
    op.create_index("ix_refs_waiting", "refs", ["project", "digest"], sqlite_where=waiting, postgresql_where=waiting)
    op.create_index("ix_pins_project_digest", "pins", ["project", "digest"])
    op.drop_index("ix_pins_project", "pins")


def _add_history() -> None:
    history = op.create_table(
        "container_history",
        sa.Column("container_id", sa.Text, primary_key=True),
        sa.Column("replaced_at", sa.Double, primary_key=True),
        sa.Column("snapshot", sa.Text, primary_key=True),
        sa.Column("attributes", sa.Text),
    )
    op.create_index("ix_container_history_replaced_at", "container_history", ["replaced_at"])
    op.add_column("container_snapshots", sa.Column("response_id", sa.Text))

    # Until now, a container's trees were its captures and the skills that it loaded. When each capture was replaced
    # is not known, so all get the latest time that is possible.
    db = op.get_bind()
    held = sa.text("SELECT digest, attributes FROM refs WHERE project = :project AND owner = :id AND is_tree")
    loads = sa.text("SELECT body FROM events WHERE project = :project AND log = :id AND type = 'skills.loaded'")
    for container in db.execute(sa.text("SELECT project, id, snapshot, last_active_at FROM containers")).all():
        key = {"project": container.project, "id": container.id}
        trees = db.execute(held, key).all()
        others = {container.snapshot} | {tree.attributes for tree in trees}
        for body in filter(None, db.scalars(loads, key)):
            others.update(re.findall(r'"digest":"(sha256:\w+)"', bytes(body).decode()))
        row = {"container_id": container.id, "replaced_at": container.last_active_at}
        earlier = [tree for tree in trees if tree.digest not in others]
        op.bulk_insert(history, [row | {"snapshot": tree.digest, "attributes": tree.attributes} for tree in earlier])

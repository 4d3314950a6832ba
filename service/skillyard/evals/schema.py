"""Evaluations and their trials. What a model or a command wrote is only in `evidence`, and goes with its response."""

import sqlalchemy as sa

from skillyard.sessions.schema import responses
from skillyard.storage.catalog import metadata

evaluations = sa.Table(
    "evaluations",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("key_id", sa.Text, nullable=False),
    sa.Column("skill_name", sa.Text, nullable=False),
    # NULL for a skill that is not in the registry.
    sa.Column("skill_id", sa.Text),
    # The candidate's number. NULL for a package that came with the request.
    sa.Column("version", sa.Integer),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("plan", sa.LargeBinary, nullable=False),
    sa.Column("cases", sa.LargeBinary, nullable=False),
    sa.Column("error", sa.LargeBinary),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    # Set once its runs have stopped and its containers are gone, which is after `status` has changed.
    sa.Column("finished_at", sa.BigInteger, index=True),
    sa.Index(None, "project", "id"),
)

trials = sa.Table(
    "evaluation_trials",
    metadata,
    sa.Column("evaluation_id", sa.Text, sa.ForeignKey(evaluations.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("state", sa.LargeBinary, nullable=False),
    sa.Column("response_id", sa.Text),
)

evidence = sa.Table(
    "evaluation_evidence",
    metadata,
    sa.Column("response_id", sa.Text, sa.ForeignKey(responses.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("texts", sa.LargeBinary, nullable=False),
)

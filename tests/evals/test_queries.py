import time

import msgspec
import sqlalchemy as sa

from skillyard.evals import queries
from skillyard.evals.schema import evaluations
from skillyard.projects import erasures

SKILL = {"skill_id": None, "version": None, "name": "a", "description": "", "slug": "a", "digest": "", "manifest": ""}
SIDE = {"version": None, "digest": "", "attached": SKILL, "lock_digest": None}
PLAN = {"model": "m", "judge_model": "m", "trials": 1, "candidate": SIDE, "baseline": None, "warnings": []}


def test_orphans_are_looked_for_only_in_projects_that_have_deleted_something(storage):
    def look(db):
        row = {"key_id": "k", "skill_name": "a", "skill_id": "gone", "status": "completed", "created_at": 0}
        row |= {"plan": msgspec.json.encode(PLAN), "cases": b"[]"}
        db.execute(sa.insert(evaluations), [row | {"id": name, "project": name} for name in ("busy", "idle")])
        erasures.record(db, "busy")
        erasures.record(db, "idle", "cntr_1")
        return [[one.id for one in queries.orphaned(db, since)] for since in (0, time.time() + 1)]

    assert storage.catalog.transact(look, writes=True) == [["busy"], []]

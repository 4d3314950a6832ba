"""Reading and writing evaluations inside the caller's transaction."""

import time
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from skillyard.errors import NotFound
from skillyard.evals.records import EvalError, Status
from skillyard.evals.schema import evaluations, evidence, trials
from skillyard.evals.state import Evidence, Plan, StoredEvaluation, StoredTrial, TrialState
from skillyard.paging import PageRequest
from skillyard.projects import erasures
from skillyard.sessions.schema import responses
from skillyard.skills.cases import Case
from skillyard.skills.paths import printable
from skillyard.skills.schema import skills, versions
from skillyard.storage import refs
from skillyard.storage.catalog import insert

_row = evaluations.c
_WITHOUT_CASES = sa.select(*(column for column in evaluations.c if column is not _row.cases))
_UNFINISHED = _row.finished_at.is_(None)


def add(db: sa.Connection, new: StoredEvaluation, cases: Sequence[Case], planned: Sequence[TrialState]) -> None:
    """Its trees and locks must be pinned or held. It holds them until it has finished."""
    encode, version = msgspec.json.encode, new.plan.candidate.version
    encoded = {"plan": encode(new.plan), "cases": encode(cases), "version": int(version) if version else None}
    db.execute(sa.insert(evaluations), msgspec.structs.asdict(new) | encoded)
    rows = [{"evaluation_id": new.id, "position": one.position, "state": encode(one)} for one in planned]
    db.execute(sa.insert(trials), rows)
    subjects = [one for one in (new.plan.candidate, new.plan.baseline) if one]
    trees = [new.plan.candidate.digest, *(one.attached.digest for one in subjects)]
    refs.hold(db, new.project, new.id, trees=trees, blobs=[one.lock_digest for one in subjects if one.lock_digest])


def find(db: sa.Connection, project: str, id: str) -> StoredEvaluation:
    if found := _select(db, _WITHOUT_CASES.where(_row.project == project, _row.id == id)):
        return found[0]
    raise no_such_evaluation(id)


def no_such_evaluation(id: str) -> NotFound:
    return NotFound(f"This skill has no evaluation '{printable(id)}'.", code="evaluation_not_found")


def page(
    db: sa.Connection, project: str, skill_id: str | None, name: str, request: PageRequest
) -> list[StoredEvaluation]:
    """A page and one more. A skill's evaluations include those made under its name before it was published."""
    unpublished = _row.skill_id.is_(None) & (_row.skill_name == name)
    own = unpublished | (_row.skill_id == skill_id) if skill_id else unpublished
    return _select(db, request.narrow(_WITHOUT_CASES.where(_row.project == project, own), _row.id))


def unfinished(db: sa.Connection) -> list[StoredEvaluation]:
    return _select(db, _WITHOUT_CASES.where(_UNFINISHED).order_by(_row.id))


def count_unfinished(db: sa.Connection, project: str) -> int:
    return db.execute(sa.select(sa.func.count()).where(_row.project == project, _UNFINISHED)).scalar_one()


def orphaned(db: sa.Connection, since: float) -> list[StoredEvaluation]:
    """Those whose skill, or whose candidate version, has been deleted, in projects with a deletion since then."""
    skill = sa.exists().where(skills.c.project == _row.project, skills.c.id == _row.skill_id)
    version = sa.exists().where(
        versions.c.project == _row.project, versions.c.skill_id == _row.skill_id, versions.c.number == _row.version
    )
    gone = (_row.skill_id.is_not(None) & ~skill) | (_row.version.is_not(None) & ~version)
    return _select(db, _WITHOUT_CASES.where(_row.project.in_(erasures.projects_since(since)), gone))


def cases_of(db: sa.Connection, id: str) -> list[Case]:
    if (encoded := db.scalar(sa.select(_row.cases).where(_row.id == id))) is None:
        raise no_such_evaluation(id)
    return msgspec.json.decode(encoded, type=list[Case])


def states_of(db: sa.Connection, id: str) -> list[TrialState]:
    query = sa.select(trials.c.state).where(trials.c.evaluation_id == id).order_by(trials.c.position)
    return [msgspec.json.decode(state, type=TrialState) for state in db.scalars(query)]


def trials_of(db: sa.Connection, id: str) -> list[StoredTrial]:
    query = (
        sa.select(trials.c.state, responses.c.session_id, evidence.c.texts)
        .outerjoin_from(trials, responses, responses.c.id == trials.c.response_id)
        .outerjoin(evidence, evidence.c.response_id == responses.c.id)
        .where(trials.c.evaluation_id == id)
        .order_by(trials.c.position)
    )
    decode = msgspec.json.decode
    return [
        StoredTrial(decode(state, type=TrialState), session_id, decode(texts or b"{}", type=Evidence))
        for state, session_id, texts in db.execute(query)
    ]


def save_trial(db: sa.Connection, id: str, state: TrialState, texts: Evidence | None = None) -> None:
    """`texts` are dropped if the trial's response has been erased."""
    this = (trials.c.evaluation_id == id) & (trials.c.position == state.position)
    db.execute(sa.update(trials).where(this).values(state=msgspec.json.encode(state), response_id=state.response_id))
    response = sa.select(responses.c.id).where(responses.c.id == state.response_id)
    if texts and db.scalar(response.with_for_update(read=True, key_share=True)):
        row = {"response_id": state.response_id, "texts": msgspec.json.encode(texts)}
        db.execute(insert(db, evidence).values(row).on_conflict_do_update(index_elements=["response_id"], set_=row))


def conclude(db: sa.Connection, id: str, status: Status, error: EvalError | None = None) -> None:
    """The first conclusion stands."""
    statement = sa.update(evaluations).where(_row.id == id, _row.status == "in_progress")
    db.execute(statement.values(status=status, error=msgspec.json.encode(error)))


def finish(db: sa.Connection, evaluation: StoredEvaluation) -> None:
    db.execute(sa.update(evaluations).where(_row.id == evaluation.id).values(finished_at=int(time.time())))
    refs.release(db, evaluation.project, evaluation.id)


def remove(db: sa.Connection, evaluation: StoredEvaluation) -> None:
    db.execute(sa.delete(evaluations).where(_row.id == evaluation.id))
    erasures.record(db, evaluation.project)


def _select(db: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[StoredEvaluation]:
    return [
        StoredEvaluation(
            id=row.id,
            project=row.project,
            key_id=row.key_id,
            skill_id=row.skill_id,
            skill_name=row.skill_name,
            status=row.status,
            plan=msgspec.json.decode(row.plan, type=Plan),
            error=msgspec.json.decode(row.error or b"null", type=EvalError | None),
            created_at=row.created_at,
            finished_at=row.finished_at,
        )
        for row in db.execute(query).all()
    ]

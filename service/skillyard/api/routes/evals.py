from litestar import Router, delete, get, post
from litestar.params import FromPath, JSONBody

from skillyard.api.handlers import Caller, Paging, Permission, Wired
from skillyard.evals.records import DeletedEvaluation, EvalRequest, Evaluation, PackageEvalRequest
from skillyard.paging import Page

_EVALUATION = "/evals/{eval_id:str}"


@post(
    "/versions/{version:str}/evals",
    operation_id="evaluateSkillVersion",
    status_code=200,
    needs=Permission.RUN,
    runs_commands=True,
)
async def evaluate_version(
    skill_id: FromPath[str],
    version: FromPath[str],
    services: Wired,
    caller: Caller,
    data: JSONBody[EvalRequest | None] = None,
) -> Evaluation:
    """Start running a version's test cases, for it and for a baseline. This answers at once."""
    return await services.evaluations.start(caller, skill_id, version, data or EvalRequest())


@post("/evals", operation_id="evaluateSkillPackage", status_code=200, needs=Permission.RUN, runs_commands=True)
async def evaluate_package(
    skill_id: FromPath[str], data: JSONBody[PackageEvalRequest], services: Wired, caller: Caller
) -> Evaluation:
    """Start evaluating a package without publishing it. For a skill that is new, give the package's name."""
    return await services.evaluations.start_with_package(caller, skill_id, data)


@get("/evals", operation_id="listEvaluations", needs=Permission.READ)
async def list_evaluations(
    skill_id: FromPath[str], services: Wired, caller: Caller, paging: Paging
) -> Page[Evaluation]:
    """List a skill's evaluations, without their cases."""
    return await services.evaluations.page(caller.project, skill_id, paging)


@get(_EVALUATION, operation_id="getEvaluation", needs=Permission.READ)
async def get_evaluation(
    skill_id: FromPath[str], eval_id: FromPath[str], services: Wired, caller: Caller
) -> Evaluation:
    """Get an evaluation as it stands, with every trial and its grades."""
    return await services.evaluations.get(caller.project, skill_id, eval_id)


@post(f"{_EVALUATION}/cancel", operation_id="cancelEvaluation", status_code=200, needs=Permission.RUN)
async def cancel_evaluation(
    skill_id: FromPath[str], eval_id: FromPath[str], services: Wired, caller: Caller
) -> Evaluation:
    """Stop an evaluation and its runs. The trials that have been graded stay."""
    return await services.evaluations.cancel(caller.project, skill_id, eval_id)


@delete(_EVALUATION, operation_id="deleteEvaluation", status_code=200, needs=Permission.RUN)
async def delete_evaluation(
    skill_id: FromPath[str], eval_id: FromPath[str], services: Wired, caller: Caller
) -> DeletedEvaluation:
    """Stop an evaluation, and erase it with its trials' sessions."""
    return await services.evaluations.delete(caller.project, skill_id, eval_id)


router = Router(
    "/skills/{skill_id:str}",
    tags=["Evaluations"],
    route_handlers=[
        *(evaluate_version, evaluate_package),
        *(list_evaluations, get_evaluation, cancel_evaluation, delete_evaluation),
    ],
)

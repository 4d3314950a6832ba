"""A skill's evaluations: starting one, its two sides, and each case's trials."""

from contextlib import suppress
from typing import Annotated

import msgspec
from litestar import get, post
from litestar.params import FromPath, FromQuery, PathParameter

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.console.forms import read_fields, required
from skillyard.console.reading import FileLinks
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.errors import InvalidRequest, NotFound, SkillyardError
from skillyard.evals.judge import answer_of
from skillyard.evals.records import EvalRequest
from skillyard.paging import PageRequest

_EVALS = "/skills/{skill_id:str}/evals"
_EVALUATION = _EVALS + "/{eval_id:str}"


@get(_EVALS, needs=Permission.READ)
async def evaluations_page(
    skill_id: FromPath[str], request: Request, services: Wired, after: FromQuery[str | None] = None
) -> Page:
    project, model = request.auth.project, ""
    skill = await services.skills.get(project, skill_id)
    found = await services.evaluations.page(project, skill.id, PageRequest(after=after, limit=30))
    with suppress(SkillyardError):  # The form then asks for one.
        model = services.models.resolve(None).name
    return await page(request, "evals/list.html", skill=skill, found=found, after=after, model=model)


@post(_EVALS, needs=Permission.RUN)
async def start_evaluation(skill_id: FromPath[str], request: Request, services: Wired) -> Page:
    fields = {name: value.strip() for name, value in (await read_fields(request)).items() if value.strip()}
    try:
        wanted = msgspec.convert(fields, EvalRequest, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"{error}.", code="invalid_request") from None
    started = await services.evaluations.start(request.auth, skill_id, required(fields, "version"), wanted)
    return redirect(request, url("skills", skill_id, "evals", started.id))


@get(_EVALUATION, needs=Permission.READ)
async def evaluation_page(
    skill_id: FromPath[str], eval_id: FromPath[str], request: Request, services: Wired, news: FromQuery[bool] = False
) -> Page:
    evaluation = await services.evaluations.get(request.auth.project, skill_id, eval_id)
    return await page(request, "evals/result.html" if news else "evals/evaluation.html", evaluation=evaluation)


@get(_EVALUATION + "/cases/{number:int}", needs=Permission.READ)
async def case_page(
    skill_id: FromPath[str],
    eval_id: FromPath[str],
    number: Annotated[int, PathParameter(ge=1)],
    request: Request,
    services: Wired,
) -> Page:
    project = request.auth.project
    evaluation = await services.evaluations.get(project, skill_id, eval_id)
    if number > len(evaluation.cases):
        raise NotFound(f"The evaluation has no case {number}.", code="unknown_route")
    case, runs = evaluation.cases[number - 1], {}
    for response_id in filter(None, (trial.response_id for trial in (*case.candidate, *case.baseline))):
        with suppress(NotFound):
            response = await services.runs.stored.get(project, response_id)
            links = FileLinks.to(response.artifacts)
            runs[response_id] = {"answer": answer_of(response), "artifacts": response.artifacts, "links": links}
    return await page(request, "evals/case.html", evaluation=evaluation, case=case, runs=runs)


@post(f"{_EVALUATION}/cancel", needs=Permission.RUN, stores=False)
async def cancel_evaluation(skill_id: FromPath[str], eval_id: FromPath[str], request: Request, services: Wired) -> Page:
    await services.evaluations.cancel(request.auth.project, skill_id, eval_id)
    return redirect(request, url("skills", skill_id, "evals", eval_id))


@post(f"{_EVALUATION}/delete", needs=Permission.RUN, stores=False)
async def delete_evaluation(skill_id: FromPath[str], eval_id: FromPath[str], request: Request, services: Wired) -> Page:
    published = (await services.evaluations.get(request.auth.project, skill_id, eval_id)).skill_id
    await services.evaluations.delete(request.auth.project, skill_id, eval_id)
    return redirect(request, url("skills", published, "evals") if published else url("skills"))


routes = [evaluations_page, start_evaluation, evaluation_page, case_page, cancel_evaluation, delete_evaluation]

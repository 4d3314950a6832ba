"""Starting, continuing and stopping runs. A run from the console is stored, and goes on if the page is closed."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from litestar import get, post
from litestar.params import FromPath, FromQuery

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.services import Services
from skillyard.api.uploads import read_form
from skillyard.console.forms import clean_text, required
from skillyard.console.reading import RunOptions
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.errors import SkillyardError
from skillyard.files.files import File
from skillyard.paging import PageRequest
from skillyard.projects.retries import Attempt
from skillyard.runs.wire.parse import read
from skillyard.runs.wire.request import ResponseRequest
from skillyard.skills.records import Version

_SKILLS_OFFERED = 2000
_VERSIONS_OFFERED = 100
_UPLOADS_OFFERED = 50
_MODEL_LIST_SECONDS = 2


@get("/run", needs=Permission.RUN)
async def run_page(
    request: Request, services: Wired, skill: FromQuery[str | None] = None, version: FromQuery[str] = "default"
) -> Page:
    project = request.auth.project
    offered = {each.id: each for each in (await services.skills.page(project, PageRequest(limit=_SKILLS_OFFERED))).data}
    chosen = await services.skills.get(project, skill) if skill else None
    if chosen:
        offered[chosen.id] = chosen
    try:
        default, refusal = services.models.resolve(None).name, None
    except SkillyardError as error:
        default, refusal = "", error if error.code == "no_upstream" else None
    names = []
    with suppress(TimeoutError, SkillyardError):  # They are only suggestions.
        names = [info.name for info in await asyncio.wait_for(services.models.available(), _MODEL_LIST_SECONDS)]
    return await page(
        request,
        "runs/new.html",
        skills=sorted(offered.values(), key=lambda each: (each != chosen, each.name.casefold())),
        chosen=chosen,
        version=version,
        versions=await _versions(services, project, chosen.id) if chosen else [],
        options=RunOptions(),
        files=await recent_uploads(services, project),
        models=names,
        default=default,
        refusal=refusal,
    )


@get("/run/versions", needs=Permission.RUN)
async def version_choice(request: Request, services: Wired, skill: FromQuery[str]) -> Page:
    chosen = await services.skills.get(request.auth.project, skill)
    versions = await _versions(services, request.auth.project, chosen.id)
    return await page(request, "runs/version.html", chosen=chosen, versions=versions, version="default")


async def _versions(services: Services, project: str, skill_id: str) -> list[Version]:
    return (await services.skills.versions(project, skill_id, PageRequest(limit=_VERSIONS_OFFERED))).data


async def recent_uploads(services: Services, project: str) -> list[File]:
    return (await services.files.page(project, PageRequest(limit=_UPLOADS_OFFERED))).data


@post("/run", needs=Permission.RUN)
async def start_run(request: Request, services: Wired) -> Page:
    caller, uploaded = request.auth, []
    try:
        async with read_form(
            request, services.storage.scratch, max_bytes=services.files.max_bytes, max_parts=400
        ) as sent:
            for file in sent.files:
                uploaded.append((await services.files.create(caller.project, file.filename, file.path)).id)
        body = msgspec.json.encode(_run_request(sent.fields, uploaded))
        response = await services.runs.respond(caller, read(body, ResponseRequest), Attempt.of(caller, body))
    except SkillyardError:
        # The form still has them, and will send them again.
        for file_id in uploaded:
            await services.files.delete(caller.project, file_id)
        raise
    return redirect(request, url("sessions", response.session_id, response=response.id) + "#end")


def _run_request(fields: dict[str, str], uploaded: list[str]) -> dict[str, Any]:
    def checked(kind: str) -> list[str]:
        return [name.removeprefix(f"{kind}:") for name in fields if name.startswith(f"{kind}:")]

    environment: dict[str, Any] = {"type": "container_auto", "file_ids": checked("file") + uploaded}
    if skills := checked("skill"):  # Left out, a container that is used again keeps the skills that it has.
        environment["skills"] = [
            {"type": "skill_reference", "skill_id": skill, "version": fields.get(f"version:{skill}") or None}
            for skill in skills
        ]
    if domains := fields.get("domains", "").replace(",", " ").split():
        environment["network_policy"] = {"type": "allowlist", "allowed_domains": domains}
    shell = {"type": "shell", "environment": environment}
    return {
        "model": fields.get("model", "").strip() or None,
        "input": clean_text(required(fields, "task")),
        "tools": [shell, {"type": "web_search"}] if "web_search" in fields else [shell],
        "multi_agent": {"enabled": True} if "subagents" in fields else None,
        "previous_response_id": fields.get("previous_response_id"),
        "conversation": fields.get("conversation"),
        "background": True,
    }


@post("/responses/{response_id:str}/cancel", needs=Permission.RUN, stores=False)
async def cancel_run(response_id: FromPath[str], request: Request, services: Wired) -> Page:
    response = await services.runs.cancel(request.auth.project, response_id)
    return redirect(request, url("sessions", response.session_id, response=response.id))


routes = [run_page, version_choice, start_run, cancel_run]

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from litestar import Router, delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from litestar.response import Stream
from msgspec import Struct

from skillyard.api.downloads import BINARY, attachment, blob_attachment
from skillyard.api.handlers import Caller, Paging, Permission, Request, Wired
from skillyard.api.routes import skill_releases
from skillyard.api.spec import FILE, form
from skillyard.api.uploads import Form, is_form, read_form
from skillyard.errors import InvalidRequest
from skillyard.paging import Order, Page, PageRequest
from skillyard.skills.names import slug
from skillyard.skills.provenance import MAX_LENGTHS, read_provenance
from skillyard.skills.records import (
    DeletedSkill,
    DeletedVersion,
    Diff,
    Skill,
    SkillFile,
    UploadedSkill,
    UploadedVersion,
    Version,
)
from skillyard.skills.registry import Skills, Upload
from skillyard.storage.storage import Storage
from skillyard.workspaces.builds.records import Build, BuildRequest

ZIP = "application/zip"
_READ, _PUBLISH = Permission.READ_SKILLS, Permission.PUBLISH
_SKILL = "/{skill_id:str}"
_VERSION = "/{skill_id:str}/versions/{version:str}"
_FORCE = "Accept another `source` than the skill's, and make it the skill's."
_UPLOAD = form(
    {"files": {"type": "array", "items": FILE}},
    {"default": {"type": "boolean"}, "force": {"type": "boolean", "description": _FORCE}}
    | {name: {"type": "string", "maxLength": length} for name, length in MAX_LENGTHS.items()},
)
_Force = Annotated[bool, QueryParameter(description=_FORCE)]


class SkillUpdate(Struct):
    default_version: str | int


@asynccontextmanager
async def read_upload(
    request: Request,
    skills: Skills,
    storage: Storage,
    *,
    strict: bool = False,
    dry_run: bool = False,
    force: bool = False,
) -> AsyncIterator[Upload]:
    """Every file part counts, whatever its field's name: SDKs say `files` or `files[]`."""
    if not is_form(request):
        yield Upload(files=[])
        return
    # Junk such as .DS_Store is sent too, and does not count as files.
    max_parts = 2 * skills.limits.skill_max_files + 64
    max_bytes = skills.limits.skill_max_package_bytes
    async with read_form(request, storage.scratch, max_bytes=max_bytes, max_parts=max_parts) as sent:
        files = [(file.filename, file.path) for file in sent.files if file.filename or file.size]
        yield Upload(
            files=files,
            by=request.auth.key_id,
            provenance=read_provenance(sent.fields),
            promote=_flag(sent, "default"),
            force=_flag(sent, "force") or force,
            strict=strict,
            dry_run=dry_run,
        )


def _flag(sent: Form, name: str) -> bool:
    text = sent.fields.get(name, "").strip().lower()
    if text not in ("true", "1", "false", "0", ""):
        raise InvalidRequest(f"`{name}` must be true or false.", code="invalid_request", param=name)
    return text in ("true", "1")


async def zip_attachment(skills: Skills, project: str, version: Version) -> Stream:
    return await attachment(
        skills.contents.pack(project, version), f"{slug(version.name)}-{version.version}.zip", media_type=ZIP
    )


@post("/", operation_id="createSkill", status_code=200, needs=_PUBLISH, body=_UPLOAD)
async def create_skill(
    request: Request,
    services: Wired,
    upsert: FromQuery[bool] = False,
    strict: FromQuery[bool] = False,
    dry_run: FromQuery[bool] = False,
    force: _Force = False,
) -> UploadedSkill:
    """Upload a new skill. With `upsert`, add a version to the skill that has its name, if one does."""
    async with read_upload(
        request, services.skills, services.storage, strict=strict, dry_run=dry_run, force=force
    ) as upload:
        return await services.skills.create(request.auth.project, upload, upsert=upsert)


@get("/", operation_id="listSkills", needs=_READ)
async def list_skills(
    services: Wired,
    caller: Caller,
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=0, le=100)] = 20,
    order: FromQuery[Literal["asc", "desc", "relevance"]] = "desc",
    name: FromQuery[str | None] = None,
    words: Annotated[str | None, QueryParameter(name="search")] = None,
) -> Page[Skill]:
    """List skills: all, those of one `name`, or those with every word of `search` in their name or description.

    With `order=relevance`, `search` also reads the body of SKILL.md, any word may match, and the best comes first.
    """
    if order == "relevance":
        return await services.skills.ranked(
            caller.project, words or "", PageRequest(after=after, limit=limit), name=name
        )
    paging = PageRequest(after=after, limit=limit, order=order)
    return await services.skills.page(caller.project, paging, name=name, search=words)


@get(_SKILL, operation_id="getSkill", needs=_READ)
async def get_skill(skill_id: FromPath[str], services: Wired, caller: Caller) -> Skill:
    """Describe a skill, by its id or its name."""
    return await services.skills.get(caller.project, skill_id)


@post(_SKILL, operation_id="updateSkill", status_code=200, needs=_PUBLISH)
async def update_skill(skill_id: FromPath[str], data: JSONBody[SkillUpdate], services: Wired, caller: Caller) -> Skill:
    """Make a version the default: a release, or a rollback."""
    return await services.skills.promote(caller.project, skill_id, data.default_version, by=caller.key_id)


@delete(_SKILL, operation_id="deleteSkill", status_code=200, needs=_PUBLISH)
async def delete_skill(skill_id: FromPath[str], services: Wired, caller: Caller) -> DeletedSkill:
    """Delete a skill and its versions, labelled or not. Containers and sessions that use it keep their copy."""
    return await services.skills.delete(caller.project, skill_id, by=caller.key_id)


@get(f"{_SKILL}/content", operation_id="downloadSkill", needs=_READ, media_type=ZIP)
async def download_skill(skill_id: FromPath[str], services: Wired, caller: Caller) -> Stream:
    """Download the default version as a zip."""
    return await zip_attachment(
        services.skills, caller.project, await services.skills.version(caller.project, skill_id)
    )


@get(f"{_SKILL}/diff", operation_id="diffSkill", needs=_READ)
async def diff_skill(
    skill_id: FromPath[str],
    services: Wired,
    caller: Caller,
    before: Annotated[str | None, QueryParameter(name="from")] = None,
    to: FromQuery[str | None] = None,
) -> Diff:
    """Compare two versions. `to` defaults to the latest, and `from` to the one before `to`."""
    return await services.skills.diff(caller.project, skill_id, before, to)


@post(f"{_SKILL}/versions", operation_id="createSkillVersion", status_code=200, needs=_PUBLISH, body=_UPLOAD)
async def create_version(
    skill_id: FromPath[str],
    request: Request,
    services: Wired,
    strict: FromQuery[bool] = False,
    dry_run: FromQuery[bool] = False,
    force: _Force = False,
) -> UploadedVersion:
    """Upload a version. Content equal to the latest version returns that one, with `unchanged`."""
    async with read_upload(
        request, services.skills, services.storage, strict=strict, dry_run=dry_run, force=force
    ) as upload:
        return await services.skills.add_version(request.auth.project, skill_id, upload)


@get(f"{_SKILL}/versions", operation_id="listSkillVersions", needs=_READ)
async def list_versions(skill_id: FromPath[str], services: Wired, caller: Caller, paging: Paging) -> Page[Version]:
    """List a skill's versions by number."""
    return await services.skills.versions(caller.project, skill_id, paging)


@get(_VERSION, operation_id="getSkillVersion", needs=_READ)
async def get_version(skill_id: FromPath[str], version: FromPath[str], services: Wired, caller: Caller) -> Version:
    """Describe a version: a number, a label, a `sha256:` digest, `latest` or `default`."""
    return await services.skills.version(caller.project, skill_id, version)


@delete(_VERSION, operation_id="deleteSkillVersion", status_code=200, needs=_PUBLISH)
async def delete_version(
    skill_id: FromPath[str], version: FromPath[str], services: Wired, caller: Caller
) -> DeletedVersion:
    """Delete a version that has no label. The default cannot go while others exist; the only one takes its skill."""
    return await services.skills.delete_version(caller.project, skill_id, version, by=caller.key_id)


@get(f"{_VERSION}/content", operation_id="downloadSkillVersion", needs=_READ, media_type=ZIP)
async def download_version(skill_id: FromPath[str], version: FromPath[str], services: Wired, caller: Caller) -> Stream:
    """Download a version as a zip."""
    return await zip_attachment(
        services.skills, caller.project, await services.skills.version(caller.project, skill_id, version)
    )


@get(f"{_VERSION}/files", operation_id="listSkillFiles", needs=_READ)
async def list_skill_files(
    skill_id: FromPath[str],
    version: FromPath[str],
    services: Wired,
    caller: Caller,
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=10_000)] = 10_000,
    order: FromQuery[Order] = "asc",
) -> Page[SkillFile]:
    """List a version's files by path."""
    found = await services.skills.version(caller.project, skill_id, version)
    files = await services.skills.contents.files(caller.project, found.digest)
    return Page.cut_from(list(files.values()), PageRequest(after=after, limit=limit, order=order))


@get(_VERSION + "/files/{file_path:path}", operation_id="downloadSkillFile", needs=_READ, media_type=BINARY)
async def download_skill_file(
    skill_id: FromPath[str], version: FromPath[str], file_path: FromPath[str], request: Request, services: Wired
) -> Stream:
    """Download one file of a version."""
    found = await services.skills.version(request.auth.project, skill_id, version)
    blob = await services.skills.contents.locate(request.auth.project, found, file_path.removeprefix("/"))
    return await blob_attachment(request, services.storage.blobs, blob, file_path)


@post(f"{_VERSION}/build", operation_id="buildSkillVersion", status_code=200, needs=_PUBLISH)
async def build_version(
    skill_id: FromPath[str],
    version: FromPath[str],
    services: Wired,
    caller: Caller,
    data: JSONBody[BuildRequest | None] = None,
) -> Build:
    """Build a version's dependencies for the default image, and wait. Only `rebuild` changes an existing lock."""
    found = await services.skills.version(caller.project, skill_id, version)
    return await services.builds.build(caller.project, found, data or BuildRequest())


@get(f"{_VERSION}/build", operation_id="getSkillBuild", needs=_READ)
async def get_build(skill_id: FromPath[str], version: FromPath[str], services: Wired, caller: Caller) -> Build:
    """Describe the build of a version's dependencies for the default image."""
    return await services.builds.status(
        caller.project, await services.skills.version(caller.project, skill_id, version)
    )


router = Router(
    "/skills",
    tags=["Skills"],
    route_handlers=[
        *(create_skill, list_skills, get_skill, update_skill, delete_skill, download_skill, diff_skill),
        *(create_version, list_versions, get_version, delete_version, download_version),
        *skill_releases.handlers,
        *(list_skill_files, download_skill_file, build_version, get_build),
    ],
)

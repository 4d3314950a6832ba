import asyncio
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated, Literal

from litestar import get, post
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response import Stream

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.routes.skills import read_upload, zip_attachment
from skillyard.console.forms import read_fields, required
from skillyard.console.pages import releases
from skillyard.console.pages.blobs import download
from skillyard.console.previews import IMAGE_TYPES, Preview, extension_of, preview
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.errors import InvalidRequest
from skillyard.paging import PageRequest
from skillyard.skills import paths
from skillyard.skills.frontmatter import Value, read_manifest
from skillyard.skills.records import SkillFile, Version
from skillyard.workspaces.builds.records import BuildRequest

_READ, _PUBLISH = Permission.READ_SKILLS, Permission.PUBLISH
_SKILL = "/skills/{skill_id:str}"


@get("/skills", needs=_READ)
async def skills_page(
    request: Request, services: Wired, q: FromQuery[str] = "", after: FromQuery[str | None] = None
) -> Page:
    skills, project, paging, q = services.skills, request.auth.project, PageRequest(after=after, limit=30), q.strip()
    found = await (skills.ranked(project, q, paging) if q else skills.page(project, paging))
    return await page(request, "skills/list.html", found=found, q=q, after=after)


@post("/skills", needs=_PUBLISH)
async def upload_skill(request: Request, services: Wired) -> Page:
    async with read_upload(request, services.skills, services.storage) as upload:
        skill = await services.skills.create(request.auth.project, upload, upsert=True)
    outcome = "stored" if not skill.unchanged else "promoted" if skill.promoted else "unchanged"
    return redirect(request, url("skills", skill.id, version=skill.latest_version, upload=outcome))


@get(_SKILL, needs=_READ)
async def skill_page(
    skill_id: FromPath[str],
    request: Request,
    services: Wired,
    version: FromQuery[str | None] = None,
    file: FromQuery[str | None] = None,
    upload: FromQuery[Literal["stored", "promoted", "unchanged"] | None] = None,
) -> Page:
    project = request.auth.project
    skill, shown = (
        await services.skills.get(project, skill_id),
        await services.skills.version(project, skill_id, version),
    )
    files, path = await services.skills.contents.files(project, shown.digest), file or shown.manifest
    links = _Links(shown, files, posixpath.dirname(path))
    content: dict[str, object] = {"listing": links.listing(path)}
    if not content["listing"]:
        blob = await services.skills.contents.locate(project, shown, links.follow(path))
        seen, fields = await preview(services.storage.blobs, project, blob, path), dict[str, Value]()
        if path == shown.manifest and seen.kind == "markdown":
            seen, fields = await asyncio.to_thread(_split_front_matter, seen)
        content |= {"blob": blob, "preview": seen, "fields": fields, "resolve": links}
    return await page(
        request,
        "skills/skill.html",
        skill=skill,
        version=shown,
        uploader=await services.skills.uploader(project, shown),
        build=await services.builds.status(project, shown),
        folders=_by_folder(files.values()),
        path=path,
        upload=upload,
        **content,
    )


class _Links:
    """Where the relative links lead in a document that stands in `folder` of a version."""

    def __init__(self, version: Version, files: Mapping[str, SkillFile], folder: str) -> None:
        self._version = version
        self._files = files
        self._folder = folder
        self._symlinks = {path: file.target for path, file in files.items() if file.target}
        self._folders = {str(parent) for path in files for parent in PurePosixPath(path).parents}

    def link(self, target: str) -> str | None:
        path = self._find(target)
        exists = path in self._files or path in self._folders
        return url("skills", self._version.skill_id, version=self._version.version, file=path) if exists else None

    def image(self, target: str) -> str | None:
        path = self._find(target)
        if path not in self._files or extension_of(path) not in IMAGE_TYPES:
            return None
        return url("skills", self._version.skill_id, "content", version=self._version.version, file=path)

    def listing(self, path: str) -> list[SkillFile]:
        """The files below `path`, if that is a folder."""
        folder = self.follow(path)
        return [file for file in self._files.values() if folder == "." or file.path.startswith(f"{folder}/")]

    def follow(self, path: str) -> str:
        """A path that leaves the skill is returned as it is, and names no file."""
        with suppress(InvalidRequest):
            return paths.follow(path, self._symlinks) or "."
        return path

    def _find(self, target: str) -> str:
        return "" if target.startswith("/") else self.follow(posixpath.join(self._folder, paths.to_nfc(target)))


def _by_folder(files: Iterable[SkillFile]) -> list[tuple[str, list[SkillFile]]]:
    folders = defaultdict(list)
    for file in files:
        folders[posixpath.dirname(file.path)].append(file)
    return sorted(folders.items())


def _split_front_matter(seen: Preview) -> tuple[Preview, dict[str, Value]]:
    with suppress(InvalidRequest):  # The preview may have been cut short of the front matter's end.
        manifest = read_manifest(seen.text.encode(), "")
        others = {key: value for key, value in manifest.fields.items() if key not in ("name", "description")}
        return Preview("markdown", manifest.body, cut=seen.cut), others
    return seen, {}


@get(f"{_SKILL}/diff", needs=_READ)
async def diff_page(
    skill_id: FromPath[str],
    request: Request,
    services: Wired,
    before: Annotated[str | None, QueryParameter(name="from")] = None,
    to: FromQuery[str | None] = None,
) -> Page:
    skill = await services.skills.get(request.auth.project, skill_id)
    diff = await services.skills.diff(request.auth.project, skill.id, before or None, to)
    return await page(request, "skills/diff.html", skill=skill, diff=diff)


@get(f"{_SKILL}/content", needs=_READ)
async def skill_content(
    skill_id: FromPath[str],
    request: Request,
    services: Wired,
    version: FromQuery[str | None] = None,
    file: FromQuery[str | None] = None,
) -> Stream:
    project = request.auth.project
    found = await services.skills.version(project, skill_id, version)
    if file is None:
        return await zip_attachment(services.skills, project, found)
    return await download(services.storage, project, await services.skills.contents.locate(project, found, file), file)


@post(f"{_SKILL}/build", needs=_PUBLISH)
async def build_skill(skill_id: FromPath[str], request: Request, services: Wired) -> Page:
    version = await services.skills.version(
        request.auth.project, skill_id, required(await read_fields(request), "version")
    )
    await services.builds.build(request.auth.project, version, BuildRequest())
    return redirect(request, url("skills", version.skill_id, version=version.version))


@post(f"{_SKILL}/delete", needs=_PUBLISH, stores=False)
async def delete_skill(skill_id: FromPath[str], request: Request, services: Wired) -> Page:
    await services.skills.delete(request.auth.project, skill_id, by=request.auth.key_id)
    return redirect(request, url("skills"))


routes = [skills_page, upload_skill, skill_page, diff_page, skill_content, build_skill, delete_skill, *releases.routes]

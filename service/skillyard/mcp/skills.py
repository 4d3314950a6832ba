"""A project's skills through the Skills extension (SEP-2640), and as plain resources for clients without it."""

import asyncio
from urllib.parse import quote, unquote

import mcp_types as types
from cachetools import LRUCache
from mcp.extensions.skills import types as extension
from msgspec import Struct

from skillyard.api.media_types import media_type_of
from skillyard.errors import InvalidRequest, NotFound, TooLarge
from skillyard.mcp.contents import contents_of, read_blob
from skillyard.mcp.context import Context
from skillyard.mcp.manifests import conforming
from skillyard.skills.library import Library
from skillyard.skills.paths import printable
from skillyard.skills.plain_files import MANIFEST, plain_files
from skillyard.skills.records import SkillFile
from skillyard.skills.references import ResolvedSkill
from skillyard.storage.digests import Blob, digest_of

PREFIX = "skill://"
TEMPLATE = types.ResourceTemplate(
    name="skill-file", uri_template=PREFIX + "{skill}/{+path}", description="A file of a skill, such as its SKILL.md."
)

# The official clients stop after some dozens of pages, and a library has up to 10,000 skills.
_PAGE_SKILLS = 200
_PAGE_FILES = 5000
_CACHED_FILES = 100_000


class _Served(Struct, frozen=True):
    """`files` are as they are stored. `entry` describes SKILL.md as it is served."""

    entry: extension.Skill
    files: dict[str, Blob]


class ServedSkills:
    def __init__(self) -> None:
        self._cache: LRUCache[tuple[str, str], _Served] = LRUCache(_CACHED_FILES, lambda served: len(served.files))

    async def list(self, context: Context, params: extension.ListSkillsRequestParams) -> extension.ListSkillsResult:
        library = await context.library()
        remaining = _after(library, params.cursor)
        entries, files, done = [], 0, 0
        left_out = [f"{id} is left out, because an older skill has the same folder name." for id in library.left_out]
        while done < min(len(remaining), _PAGE_SKILLS) and files < _PAGE_FILES:
            try:
                served = await self._served(context, remaining[done])
            except (InvalidRequest, TooLarge) as error:
                left_out.append(f"{remaining[done].slug} is left out. {error.message}")
            else:
                entries.append(served.entry)
                files += len(served.files)
            done += 1
        return extension.ListSkillsResult(
            skills=entries,
            next_cursor=remaining[done - 1].slug if done < len(remaining) else None,
            _meta={"skillyard/warnings": left_out} if left_out else None,
        )

    async def get(self, context: Context, params: extension.GetSkillRequestParams) -> extension.GetSkillResult:
        skill, _ = await _locate(context, params.uri)
        if params.uri != _uri(skill.slug, MANIFEST):
            raise _no_such_file(skill, params.uri)
        return extension.GetSkillResult(skill=(await self._served(context, skill)).entry)

    async def read(self, context: Context, uri: str) -> types.ReadResourceResult:
        skill, path = await _locate(context, uri)
        if (blob := (await self._served(context, skill)).files.get(path)) is None:
            raise _no_such_file(skill, uri)
        if path != MANIFEST:
            return await read_blob(context, uri, blob)
        stored = await context.services.storage.blobs.read(context.caller.project, blob.digest)
        return await asyncio.to_thread(lambda: contents_of(uri, conforming(skill, stored).content))

    async def read_directory(
        self, context: Context, params: extension.ReadResourceDirectoryRequestParams
    ) -> extension.ReadResourceDirectoryResult:
        skill, path = await _locate(context, params.uri)
        folder, children = f"{path}/" if path else "", {}
        for file in (await self._served(context, skill)).files:
            if file.startswith(folder):
                name, below, _ = file.removeprefix(folder).partition("/")
                children[name] = "inode/directory" if below else media_type_of(name)
        if not children:
            raise _no_such_file(skill, params.uri)
        return extension.ReadResourceDirectoryResult(
            resources=[
                types.Resource(uri=f"{params.uri}/{_escape(name)}", name=name, mime_type=kind)
                for name, kind in sorted(children.items())
            ]
        )

    async def _served(self, context: Context, skill: ResolvedSkill) -> _Served:
        project, services = context.caller.project, context.services
        if (served := self._cache.get((project, skill.digest))) is None:
            files = await plain_files(services.skills, project, skill)
            manifest = await services.storage.blobs.read(project, str(files[MANIFEST].digest))
            served = self._cache[project, skill.digest] = await asyncio.to_thread(_describe, skill, files, manifest)
        return served


async def list_resources(context: Context, params: types.PaginatedRequestParams | None) -> types.ListResourcesResult:
    """Each skill's SKILL.md, which leads to its other files."""
    remaining = _after(await context.library(), params.cursor if params else None)
    page = remaining[:_PAGE_SKILLS]
    return types.ListResourcesResult(
        resources=[
            types.Resource(
                uri=_uri(skill.slug, MANIFEST),
                name=skill.slug,
                description=skill.description,
                mime_type="text/markdown",
            )
            for skill in page
        ],
        next_cursor=page[-1].slug if len(page) < len(remaining) else None,
    )


def _describe(skill: ResolvedSkill, stored: dict[str, SkillFile], stored_manifest: bytes) -> _Served:
    files = {path: Blob(str(file.digest), file.bytes) for path, file in sorted(stored.items())}
    try:
        manifest = conforming(skill, stored_manifest)
        listed = files | {MANIFEST: Blob(digest_of(manifest.content), len(manifest.content))}
        entry = extension.Skill(
            uri=_uri(skill.slug, MANIFEST),
            frontmatter=manifest.frontmatter,
            resources=[
                extension.SkillResource(uri=_uri(skill.slug, path), digest=blob.digest, size=blob.size)
                for path, blob in listed.items()
            ],
        )
    except ValueError as error:
        raise InvalidRequest(
            f"The Skills extension cannot describe it: {printable(str(error), 300)}", code="skill_not_servable"
        ) from None
    return _Served(entry, files)


def _after(library: Library, cursor: str | None) -> list[ResolvedSkill]:
    """A cursor is the last slug of a page, so it stays valid when skills come and go."""
    return [library.skills[slug] for slug in sorted(library.skills) if slug > (cursor or "")]


async def _locate(context: Context, uri: str) -> tuple[ResolvedSkill, str]:
    slug, _, path = uri.removeprefix(PREFIX).partition("/")
    if not uri.startswith(PREFIX) or (skill := (await context.library()).skills.get(slug)) is None:
        raise NotFound(
            f"There is no skill at {printable(uri)}. skills/list and resources/list name them.", code="skill_not_found"
        )
    return skill, unquote(path)


def _uri(slug: str, path: str) -> str:
    return f"{PREFIX}{slug}/{_escape(path)}"


def _escape(path: str) -> str:
    """Only what a URI must escape, since clients also make URIs from the links in SKILL.md."""
    return quote(path, safe="/!$&'()*+,;=:@")


def _no_such_file(skill: ResolvedSkill, uri: str) -> NotFound:
    return NotFound(
        f"There is no {printable(uri)}. skills/get of {_uri(skill.slug, MANIFEST)} lists that skill's files.",
        code="skill_file_not_found",
    )

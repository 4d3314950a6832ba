"""Turns an upload, in whatever form it came, into one checked package. Pure: no disk, no database."""

import unicodedata
from collections.abc import Mapping, Sequence

from msgspec import Struct

from skillyard.errors import InvalidRequest, TooLarge
from skillyard.notices import Notice
from skillyard.sizes import format_size
from skillyard.skills import accidents, archives, paths, review
from skillyard.skills.cases import review_cases
from skillyard.skills.collector import File, FileCollector, Link, Member, combine_errors
from skillyard.skills.frontmatter import Manifest, read_manifest
from skillyard.skills.settings import SkillSettings
from skillyard.storage import tree_paths
from skillyard.storage.digests import digest_of
from skillyard.storage.tree_format import Entry

MAX_NAME = 256
_PROGRAM_MAGIC = (b"#!", b"\x7fELF")
_ARCHIVE_SUFFIXES = (".zip", ".skill", ".tar", ".tgz", ".tar.gz")


class Part(Struct, frozen=True):
    """One uploaded file: an archive, or one of a skill's files under its path."""

    filename: str
    content: bytes


class Package(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    body: str
    disable_model_invocation: bool
    manifest: str
    members: dict[str, Member]
    warnings: tuple[Notice, ...]

    @property
    def size(self) -> int:
        return sum(len(member.content) for member in self.members.values() if isinstance(member, File))

    @property
    def digest(self) -> str:
        return tree_paths.build(self.entries())[0]

    def entries(self) -> dict[str, Entry]:
        return {
            path: Entry("file", digest_of(member.content), len(member.content), member.executable)
            if isinstance(member, File)
            else Entry("link", target=member.target)
            for path, member in self.members.items()
        }


def read_package(parts: Sequence[Part], limits: SkillSettings, *, strict: bool = False) -> Package:
    # Some SDK versions send a part twice.
    parts = list(dict.fromkeys(parts))
    if not parts:
        raise InvalidRequest(
            "The upload holds no file. Send a zip, or the skill's files, as multipart parts named 'files'. "
            "With the OpenAI SDK pass a list, files=[zip]: some versions drop a lone file.",
            code="no_files",
            param="files",
        )
    check_size(sum(len(part.content) for part in parts), limits)
    collector = FileCollector(limits)
    first = parts[0]
    if len(parts) == 1 and (archives.is_archive(first.content) or first.filename.lower().endswith(_ARCHIVE_SUFFIXES)):
        archives.read_archive(first.content, collector)
    else:
        for part in parts:
            _add_part(part, collector)
    return assemble(collector, strict=strict)


def check_size(size: int, limits: SkillSettings) -> None:
    if size > limits.skill_max_package_bytes:
        raise TooLarge(
            f"The package is over the limit of {format_size(limits.skill_max_package_bytes)}.", code="skill_too_large"
        )


def _add_part(part: Part, collector: FileCollector) -> None:
    if part.filename:
        collector.add_file(part.filename, lambda _: part.content)
    else:
        collector.add_error(
            InvalidRequest("A part has no file name. Name each by its path in the skill.", code="invalid_path")
        )


def assemble(collector: FileCollector, *, strict: bool = False) -> Package:
    found = _find_manifest(collector)
    root, _, manifest_name = found.rpartition("/")
    members, warnings = _strip_root(collector.members, root)
    _check_layout(members, collector)
    manifest = _read_manifest(members, manifest_name, found, collector)
    folder = root.rpartition("/")[2]
    name, description = _name_and_description(manifest, folder, found, collector)
    warnings += [Notice(code=each.code, path=manifest_name, message=each.message) for each in manifest.warnings]
    if name:
        warnings += review.review_fields(manifest, name, folder, manifest_name)
    warnings += review.review_files(manifest, members)
    if strict:
        for warning in (*warnings, *review.review_strictly(manifest, manifest_name)):
            collector.add_error(
                InvalidRequest(f"{warning.path}: {warning.message} ({warning.code})", code="strict_violation")
            )
    if collector.errors:
        error = combine_errors(collector.errors)
        raise type(error)(error.message + accidents.refusal_advice(members), code=error.code, param=error.param)
    # These come after `strict`, since the specification says nothing of such files.
    warnings += accidents.review_accidents(
        {path: one.content for path, one in members.items() if isinstance(one, File)}
    )
    warnings += review_cases(members)
    return Package(
        name=name,
        description=description,
        body=manifest.body,
        disable_model_invocation=manifest.disable_model_invocation,
        manifest=manifest_name,
        members=_normalize_modes(members, manifest_name),
        warnings=tuple(warnings),
    )


def _find_manifest(collector: FileCollector) -> str:
    found = sorted(filter(paths.is_manifest, collector.members))
    depth = min((path.count("/") for path in found), default=0)
    shallowest = [path for path in found if path.count("/") == depth]
    if len(shallowest) == 1:
        return shallowest[0]
    if shallowest:
        error = InvalidRequest(
            f"The package holds {len(shallowest)} skills: {paths.printable(', '.join(shallowest), 2000)}. "
            "Upload them one by one, or use 'skillyard skills publish'.",
            code="several_manifests",
        )
    else:
        held = paths.printable(", ".join(sorted(collector.members)), 300) or "no files"
        error = InvalidRequest(
            f"The package has no SKILL.md; it holds {held}. Send one archive alone, or the skill's own files.",
            code="missing_manifest",
        )
    raise combine_errors([*collector.errors, error])


def _strip_root(members: Mapping[str, Member], root: str) -> tuple[dict[str, Member], list[Notice]]:
    prefix = f"{root}/" if root else ""
    inside = {path.removeprefix(prefix): members[path] for path in sorted(members) if path.startswith(prefix)}
    outside = sorted(path for path in members if not path.startswith(prefix))
    if not outside:
        return inside, []
    message = f"Left out, being outside the skill's folder {root}: {paths.printable(', '.join(outside), 300)}."
    return inside, [Notice(code="outside_skill", path=outside[0], message=message)]


def _check_layout(members: Mapping[str, Member], collector: FileCollector) -> None:
    folders = {path[:index] for path in members for index, character in enumerate(path) if character == "/"}
    for path in sorted(folders & members.keys()):
        collector.add_error(
            InvalidRequest(f"{path}: duplicate entry, as a folder and as a file or link.", code="duplicate_entry")
        )
    links = _links(members)
    for path in links:
        try:
            paths.follow(path, links)
        except InvalidRequest as error:
            collector.add_error(error)


def _links(members: Mapping[str, Member]) -> dict[str, str]:
    return {path: member.target for path, member in members.items() if isinstance(member, Link)}


def _read_manifest(members: Mapping[str, Member], name: str, shown_as: str, collector: FileCollector) -> Manifest:
    try:
        member = members.get(paths.follow(name, _links(members)))
        if not isinstance(member, File):
            raise InvalidRequest(f"{shown_as}: the link leads to no file of the skill.", code="missing_manifest")
        return read_manifest(member.content, shown_as)
    except InvalidRequest as error:
        raise combine_errors([*(each for each in collector.errors if each.message != error.message), error]) from None


def _name_and_description(manifest: Manifest, folder: str, path: str, collector: FileCollector) -> tuple[str, str]:
    name, description = manifest.fields.get("name") or folder, manifest.fields.get("description")
    name = paths.to_nfc(" ".join(name.split())) if isinstance(name, str) else ""
    description = description.strip() if isinstance(description, str) else ""
    if not name or len(name) > MAX_NAME or any(unicodedata.category(character) == "Cc" for character in name):
        collector.add_error(
            InvalidRequest(
                f"{path}, line {manifest.lines.get('name', 1)}: no usable name. "
                f"Add 'name: my-skill', at most {MAX_NAME} printable characters.",
                code="missing_name",
            )
        )
        name = ""
    if not description:
        collector.add_error(
            InvalidRequest(
                f"{path}, line {manifest.lines.get('description', 1)}: no description. "
                "Add 'description:' with what the skill does and when to use it.",
                code="missing_description",
            )
        )
    return name, description


def _normalize_modes(members: Mapping[str, Member], manifest_name: str) -> dict[str, Member]:
    # An executable SKILL.md means that the source file system marks every file executable, so its bits are ignored.
    manifest = members[manifest_name]
    trusted = not (isinstance(manifest, File) and manifest.executable)
    return {
        path: File(member.content, member.content.startswith(_PROGRAM_MAGIC) or (trusted and member.executable))
        if isinstance(member, File)
        else member
        for path, member in members.items()
    }

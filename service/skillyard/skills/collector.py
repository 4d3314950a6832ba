"""Collects an upload's files within the limits, and every error found in them."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from skillyard.errors import InvalidRequest, SkillyardError, TooLarge
from skillyard.sizes import format_size
from skillyard.skills import paths
from skillyard.skills.accidents import refusal_advice
from skillyard.skills.settings import SkillSettings

_MAX_ERRORS = 50


class File(Struct, frozen=True):
    content: bytes
    executable: bool = False


class Link(Struct, frozen=True):
    target: str


Member = File | Link
Reader = Callable[[int], bytes]
"""Reads one file's content, stopping at the given number of bytes."""


class FileCollector:
    def __init__(self, limits: SkillSettings) -> None:
        self.limits = limits
        self.members: dict[str, Member] = {}
        self.errors: list[SkillyardError] = []
        self._unpacked = 0

    def add_file(self, name: str, read: Reader, *, executable: bool = False) -> None:
        if path := self._accept_path(name):
            content = read(self.limits.skill_max_file_bytes + 1)
            self._count(len(content))
            if len(content) <= self.limits.skill_max_file_bytes:
                self.members[path] = File(content, executable)
                return
            self.add_error(
                TooLarge(
                    f"{path}: unpacks to over the limit of {format_size(self.limits.skill_max_file_bytes)} a file.",
                    code="skill_file_too_large",
                )
            )
            if paths.is_manifest(path):
                raise combine_errors(self.errors)

    def add_link(self, name: str, target: str) -> None:
        if path := self._accept_path(name):
            self.members[path] = Link(paths.to_nfc(target))

    def add_special(self, name: str) -> None:
        if path := self._accept_path(name):
            self.add_error(
                InvalidRequest(f"{path}: a skill holds only ordinary files, folders and links.", code="special_file")
            )

    def add_error(self, error: SkillyardError) -> None:
        self.errors.append(error)
        if len(self.errors) >= _MAX_ERRORS:
            raise combine_errors(self.errors)

    def _accept_path(self, name: str) -> str | None:
        try:
            path = paths.normalize(name)
        except InvalidRequest as error:
            self.add_error(error)
            return None
        if path in self.members:
            self.add_error(
                InvalidRequest(
                    f"{path}: duplicate entry. Give each file its own path, folders included.", code="duplicate_entry"
                )
            )
            return None
        if path and len(self.members) >= self.limits.skill_max_files:
            raise self.too_many_files()
        return path

    def _count(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > self.limits.skill_max_unpacked_bytes:
            raise self.too_large_unpacked()

    def too_many_files(self) -> TooLarge:
        return TooLarge(
            f"The package has too many files; the limit is {self.limits.skill_max_files:,}."
            + refusal_advice(self.members),
            code="skill_too_many_files",
        )

    def too_large_unpacked(self) -> TooLarge:
        return TooLarge(
            f"The package unpacks to more than the limit of {format_size(self.limits.skill_max_unpacked_bytes)}."
            + refusal_advice(self.members),
            code="skill_unpacked_too_large",
        )


def combine_errors(errors: Sequence[SkillyardError]) -> SkillyardError:
    """One error that lists them all, so that an author can fix a package in one round."""
    if len(errors) == 1:
        return errors[0]
    listing = "".join(f"\n- {error.message}" for error in errors)
    return InvalidRequest(f"The package has {len(errors)} faults:{listing}", code="invalid_skill")

"""Files on the caller's machine, on their way to and from /mnt/data. All of this blocks."""

import os
import secrets
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from skillyard.client.types.base import Notice
from skillyard.errors import InvalidRequest

DATA = "/mnt/data"
_CHUNK_BYTES = 1 << 20

StrPath = str | os.PathLike[str]
Paths = StrPath | Sequence[StrPath]


def path_of(given: StrPath) -> Path:
    """A leading `~` is the home folder, unless the path exists as it is written, like a name from a shell's `*`."""
    return Path(given if os.path.lexists(given) else os.path.expanduser(given))


def paths_of(sources: Paths) -> list[Path]:
    return [path_of(source) for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def is_folder(target: StrPath) -> bool:
    """Whether a target is a folder to put something in: one that exists, or a name that ends in a slash."""
    return os.fspath(target).endswith(("/", os.sep)) or path_of(target).is_dir()


def below_data(path: str) -> PurePosixPath:
    whole = PurePosixPath(DATA, path)
    if ".." in whole.parts or not whole.is_relative_to(DATA):
        message = f"{path} is outside {DATA}, the only folder that files are copied to and from."
        raise InvalidRequest(message, code="invalid_filename")
    return whole.relative_to(DATA)


def local_path(remote: str, top: str | PurePosixPath, target: Path) -> Path:
    """Where a container's file goes when its folder `top` is copied to `target`."""
    path = target.joinpath(*PurePosixPath(remote).relative_to(top).parts)
    if not path.resolve().is_relative_to(target.resolve()):
        raise InvalidRequest(f"{remote} would be written outside {target}.", code="unsafe_path")
    return path


def plan_upload(sources: Sequence[Path], target: str) -> list[tuple[Path, str, set[str]]]:
    """Each source, its name below /mnt/data, and the paths that its files get there. No two files may share one."""
    inside = below_data(target)
    renaming = len(sources) == 1 and inside.parts and not target.endswith("/")
    taken: dict[str, Path] = {}
    plan = []
    for source in sources:
        top = inside if renaming else inside / os.path.basename(os.path.abspath(source))
        files = {str(DATA / top / path.relative_to(source).as_posix()): path for path in _files(source)}
        for name, path in files.items():
            if not taken.setdefault(name, path).samefile(path):
                raise InvalidRequest(f"{taken[name]} and {path} would both be {name}. Rename one.", code="path_in_use")
        plan.append((source, str(top), set(files)))
    return plan


def _files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    return [path for path in sorted(source.rglob("*")) if path.is_file() and not path.is_symlink()]


def open_upload(source: Path, name: str, warn: Callable[[Notice], object]) -> tuple[str, IO[bytes]]:
    """The name and content to send. A folder goes as a tar file, which keeps its modes, links and empty folders."""
    if os.fsencode(name).decode(errors="replace") != name:
        raise InvalidRequest(f"The name of {source} is not UTF-8. Rename it.", code="invalid_filename")
    if not source.is_dir():
        return name, source.open("rb")
    for path in source.rglob("*"):
        if not (path.is_symlink() or path.is_file() or path.is_dir()):
            warn(Notice(code="special_file", message=f"{path} is a socket, a pipe or a device, and was left out."))
    return f"{name}/", _tar(source)


def mode_fields(source: Path) -> dict[str, bool]:
    """The form fields that carry a file's execute bit. Windows has none, and a folder's tar file has its own."""
    executable = os.name != "nt" and source.is_file() and source.stat().st_mode & stat.S_IXUSR
    return {"executable": True} if executable else {}


def _tar(folder: Path) -> IO[bytes]:
    packed = tempfile.TemporaryFile()  # noqa: SIM115  # The caller closes it.
    try:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(folder.resolve(), ".", filter=lambda member: None if member.isdev() else member)
        packed.seek(0)
    except BaseException:
        packed.close()
        raise
    return packed


def chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


@contextmanager
def replacing(target: Path) -> Iterator[IO[bytes]]:
    """A file that becomes `target` if the block succeeds, and otherwise leaves nothing."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".skillyard-{secrets.token_hex(8)}.part")
    try:
        with temporary.open("xb") as file:
            yield file
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)

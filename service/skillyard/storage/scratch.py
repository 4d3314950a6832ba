"""A temporary folder for each process. Its lock tells the next process whether the owner has crashed."""

import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from skillyard.storage.folder import disk_errors


@contextmanager
def scratch_folder(root: Path) -> Iterator[Path]:
    folder = root / secrets.token_hex(8)
    with disk_errors():
        root.mkdir(exist_ok=True)
        _for_each_abandoned(root, _empty)
    with _lock(folder):
        with disk_errors():
            folder.mkdir()
        try:
            yield folder
        finally:
            _remove(folder)


def remove_abandoned(root: Path, release: Callable[[str], object]) -> None:
    """Removes each crashed process's folder, once `release` has been called with its name."""

    def remove(folder: Path) -> None:
        release(folder.name)
        _remove(folder)

    with disk_errors():
        _for_each_abandoned(root, remove)


def _for_each_abandoned(root: Path, action: Callable[[Path], None]) -> None:
    for folder in filter(Path.is_dir, root.iterdir()):
        with suppress(Timeout), _lock(folder):
            action(folder)


def _empty(folder: Path) -> None:
    """This makes room for the catalog to open. The folder itself stays, as the record of the crash."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.mkdir()


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), blocking=False, thread_local=False)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()

"""A temporary folder for each process, which the next one removes if its owner crashed."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from skillyard.storage.folder import disk_errors


@contextmanager
def scratch_folder(root: Path) -> Iterator[Path]:
    folder = root / secrets.token_hex(8)
    with disk_errors():
        root.mkdir(exist_ok=True)
        for other in filter(Path.is_dir, root.iterdir()):
            with suppress(Timeout), _lock(other):
                _remove(other)
    with _lock(folder):
        with disk_errors():
            folder.mkdir()
        try:
            yield folder
        finally:
            _remove(folder)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), blocking=False, thread_local=False)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()

"""A folder that `skills.sync` keeps up to date, and its lock file. All of this blocks."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from skillyard.client.disk import chunks_of, replacing
from skillyard.client.packages import save
from skillyard.client.types.syncing import SyncStatus, Wanted
from skillyard.errors import InvalidRequest
from skillyard.skills.names import is_slug
from skillyard.skills.paths import is_junk
from skillyard.text import decode_strictly

LOCK_FILE = "skillyard-lock.json"

_MAX_LOCK_BYTES = 16 << 20


class Locked(Struct, frozen=True, kw_only=True):
    """`digest` is the version's. `written` is the fingerprint that its folder had when it was written."""

    skill_id: str
    version: str
    digest: str
    written: str


class Lock(Struct, kw_only=True):
    format: Literal[1] = 1
    label: str | None = None
    skills: dict[str, Locked] = {}


class SyncedFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.lock = _read_lock(path / LOCK_FILE)

    def check(self, name: str, wanted: Wanted) -> SyncStatus | None:
        """None if the version must be downloaded."""
        locked, found = self.lock.skills.get(name), _fingerprint(self._path / name)
        if not (locked and found and locked.digest == wanted.digest):
            return None
        self._record(name, wanted, locked.written)  # The same files may have come back as a new version.
        return "unchanged" if found == locked.written else "edited"

    def install(self, name: str, wanted: Wanted, archive: bytes) -> SyncStatus:
        target, locked = self._path / name, self.lock.skills.get(name)
        with self._scratch() as scratch:
            save(archive, wanted.digest, scratch / "new")
            new, found = _fingerprint(scratch / "new"), _fingerprint(target)
            assert new
            status: SyncStatus
            if found is None:
                status = "added"
            elif found == new:  # As after a sync that was killed before it wrote the lock file.
                status = "unchanged"
            elif locked and found == locked.written:
                status = "updated"
                target.rename(scratch / "old")
            else:
                return "conflict"
            if status != "unchanged":
                (scratch / "new").rename(target)
            self._record(name, wanted, new)
        return status

    def remove(self, name: str) -> SyncStatus:
        """An edited folder stays, and is no longer tracked."""
        target = self._path / name
        found = _fingerprint(target)
        edited = found not in (None, self.lock.skills[name].written)
        if found and not edited:
            with self._scratch() as scratch:
                target.rename(scratch / "old")
        del self.lock.skills[name]
        return "kept" if edited else "removed"

    def write_lock(self) -> None:
        with replacing(self._path / LOCK_FILE) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self.lock, order="sorted")) + b"\n")

    def _record(self, name: str, wanted: Wanted, written: str) -> None:
        self.lock.skills[name] = Locked(**msgspec.structs.asdict(wanted), written=written)

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """Beside the skills, so that a folder comes and goes by one rename, and an agent never sees half of it."""
        self._path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".skillyard-", dir=self._path) as scratch:
            yield Path(scratch)


def _read_lock(path: Path) -> Lock:
    if not path.exists():
        return Lock()
    try:
        if path.stat().st_size > _MAX_LOCK_BYTES:
            raise ValueError("it is over 16 MiB")
        lock = msgspec.json.decode(decode_strictly(path.read_bytes()), type=Lock)
        # The file may come from somebody else's repository, and its keys name folders to delete.
        if not all(map(is_slug, lock.skills)):
            raise ValueError("a key of `skills` is not a skill's folder name")
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(
            f"{path} cannot be read: {error}. Restore it, or delete it to start again.", code="invalid_lock_file"
        ) from None
    return lock


def _fingerprint(top: Path) -> str | None:
    """A hash of all that a person can have changed there. None if there is nothing at that path."""
    if not os.path.lexists(top):
        return None
    whole = hashlib.sha256()
    for path, content in _contents(top):
        whole.update(os.fsencode(path.relative_to(top).as_posix()) + b"\0" + content + b"\0")
    return f"sha256:{whole.hexdigest()}"


def _contents(path: Path) -> Iterator[tuple[Path, bytes]]:
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        for name in sorted(os.listdir(path)):
            # Running a script leaves __pycache__, which is no edit. A .git folder holds somebody's work.
            if name == ".git" or not is_junk(name):
                yield from _contents(path / name)
    elif stat.S_ISLNK(mode):
        yield path, b"link " + os.fsencode(os.readlink(path))
    elif stat.S_ISREG(mode):
        content = hashlib.sha256()
        for chunk in chunks_of(path):
            content.update(chunk)
        yield path, (b"program " if mode & stat.S_IXUSR else b"file ") + content.hexdigest().encode()
    else:
        yield path, b"special"

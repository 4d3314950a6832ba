"""The files of the host's /etc without which its programs do not start, such as LibreOffice's registry.

An operator may have put a password into any of them, as is usual in Maven's settings.xml. So a file is shown only
while its bytes are those that its package shipped. The programs are named, since a site's own packages ship secrets.
"""

import fcntl
import hashlib
import os
import re
import shutil
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_NAMES = (
    r"R|asciidoc|chromium|chromium\.d|emacs|firefox|firefox-esr|ghostscript|gimp|gradle|groff|groovy|highlight"
    r"|libreoffice|lynx|maven|mercurial|mono|octave\w*\.conf|sgml|texmf|w3m|xml"
)
_PATH = rf"(?P<path>/etc/(?:{_NAMES})(?:/\S+)?)"
_MD5 = r"(?P<md5>[0-9a-f]{32})"

# Where Debian and Ubuntu record the hash of each configuration file as it was shipped.
_RECORDS = {
    "var/lib/dpkg/status": re.compile(rf"\n {_PATH} {_MD5}"),
    "var/lib/ucf/hashfile": re.compile(rf"{_MD5} +{_PATH}$", re.MULTILINE),
}


def as_shipped(root: Path = Path("/")) -> dict[Path, str]:
    """The files, with their hashes. One is read again only once it has changed, so this costs a `stat` of each."""
    shipped: dict[str, str] = {}
    for name, pattern in _RECORDS.items():
        with suppress(OSError):
            shipped |= _recorded_hashes(root / name, (root / name).stat().st_ctime_ns, pattern)
    return {root / path[1:]: md5 for path, md5 in shipped.items() if _is_public_and_unchanged(root / path[1:], md5)}


def shared_copy(path: Path, md5: str, folder: Path) -> Path | None:
    """A copy in `folder` for sandboxes to mount, since the file itself would show them a later edit.

    None if the file has just been edited.
    """
    copy = folder / path.relative_to("/")
    copy.parent.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_public_and_unchanged(copy, md5):
            copy.unlink(missing_ok=True)  # Running sandboxes keep the old one.
            shutil.copy(path, copy)
        if _is_public_and_unchanged(copy, md5):
            return copy
        copy.unlink()
        return None


def _is_public_and_unchanged(path: Path, md5: str) -> bool:
    try:
        info = os.lstat(path)
        is_public = stat.S_ISREG(info.st_mode) and bool(info.st_mode & stat.S_IROTH)
        return is_public and _md5(path, info.st_ctime_ns, info.st_size) == md5
    except OSError:
        return False


@lru_cache(maxsize=4)
def _recorded_hashes(record: Path, _changed_ns: int, pattern: re.Pattern[str]) -> dict[str, str]:
    return {match["path"]: match["md5"] for match in pattern.finditer(record.read_text("latin-1"))}


@lru_cache(maxsize=4096)
def _md5(path: Path, _changed_ns: int, _size: int) -> str:
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()

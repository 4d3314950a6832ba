"""Skill packages, built in memory. Files are `{path: text or bytes}`."""

import io
import stat
import tarfile
import warnings
import zipfile
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Symlink:
    target: str


def manifest(name="demo", description="Shows how skills work.", extra="", body="Follow these steps.\n"):
    return f"---\nname: {name}\ndescription: {description}\n{extra}---\n{body}"


def skill_files(name="demo", files=None, **fields):
    """A whole skill, in a folder of its name."""
    return under(name, {"SKILL.md": manifest(name, **fields), **(files or {})})


def skill_zip(name="demo", files=None, **fields):
    return zipped(skill_files(name, files, **fields))


def under(folder, files):
    return {f"{folder}/{path}": content for path, content in files.items()}


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def zipped(files, *, executable=(), method=zipfile.ZIP_DEFLATED, date=(2026, 1, 1, 0, 0, 0)):
    """`files` may be a list of pairs, to repeat a path."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, warnings.catch_warnings(action="ignore"):
        for path, content in files.items() if isinstance(files, dict) else files:
            entry = zipfile.ZipInfo(path, date)
            mode = stat.S_IFREG | (0o755 if path in executable else 0o644)
            if isinstance(content, Symlink):
                mode, content = stat.S_IFLNK | 0o777, content.target
            entry.external_attr = mode << 16
            archive.writestr(entry, content, method)
    return buffer.getvalue()


def tarred(files, *, mode="w:gz", mtime=0):
    """A content that is a `TarInfo` is added as it is."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for path, content in files.items():
            entry = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo()
            entry.name, entry.mtime = path, mtime
            if isinstance(content, Symlink):
                entry.type, entry.linkname = tarfile.SYMTYPE, content.target
            data = as_bytes(content) if isinstance(content, str | bytes) else b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def tar_member(name, content=b"", kind=tarfile.REGTYPE, link="", mode=0o644):
    """Of any kind, so that the content can also be that of an extended header."""
    header = tarfile.TarInfo(name)
    header.type, header.size, header.linkname, header.mode = kind, len(content), link, mode
    return header.tobuf(tarfile.GNU_FORMAT) + content + bytes(-len(content) % tarfile.BLOCKSIZE)


def pax_header(records, kind=tarfile.XHDTYPE):
    """The extended header that would come before a member, or with `XGLTYPE` before them all."""
    header = tarfile.TarInfo.create_pax_global_header(records)
    return tar_member("header", header[tarfile.BLOCKSIZE :].rstrip(b"\0"), kind)


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_files(folder, files):
    for path, content in files.items():
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Symlink):
            target.symlink_to(content.target)
        else:
            target.write_bytes(as_bytes(content))
    return folder


def read(upload, *, strict=False, **limits):
    """Read an archive's bytes, or files as loose parts, the way that the server does."""
    from skillyard.skills.package import Part, read_package
    from skillyard.skills.settings import SkillSettings

    files = {"upload": upload} if isinstance(upload, bytes) else upload
    parts = [Part(path, as_bytes(content)) for path, content in files.items()]
    return read_package(parts, SkillSettings(**limits), strict=strict)


def digest(upload):
    return read(upload).digest


def refused(upload, **options):
    from skillyard.errors import SkillyardError

    with pytest.raises(SkillyardError) as caught:
        read(upload, **options)
    assert 400 <= caught.value.status < 500
    return caught.value

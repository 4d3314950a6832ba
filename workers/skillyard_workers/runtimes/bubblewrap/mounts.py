"""What a sandbox sees of the file system, as bubblewrap's arguments."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from skillyard_workers.channel.errors import CannotIsolate
from skillyard_workers.guest import layout
from skillyard_workers.runtimes.bubblewrap import program_settings
from skillyard_workers.runtimes.bubblewrap.cgroups import Group
from skillyard_workers.runtimes.protocol import Image

Opener = Callable[[str | Path], int]
"""Opens a file for bubblewrap, which closes the descriptor once it has read it."""

PACKAGES = "/run/packages"
_STARTUP = "/run/python"

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
# The rest of the host's /etc may hold secrets, even where everyone may read it.
_ETC = (
    "alternatives",
    "ca-certificates/extracted",
    "fonts",
    "ld.so.cache",
    "matplotlibrc",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/tls/certs",
    "protocols",
    "services",
    "ssl/certs",
)
_ETC_PREFIXES = ("java-", "ImageMagick-")
# A copy takes memory in every sandbox, and LibreOffice's registry has 2.6 MB.
_MAX_COPIED_BYTES = 128 << 10
_REPLACED = {"dev", "home", "mnt", "proc", "run", "skills", "sys", "tmp"}
_PYTHONS = ("/usr/local/bin/python3", "/usr/bin/python3")

# On PYTHONPATH the packages themselves would hide what a command installs, and leak into virtual environments.
_SITECUSTOMIZE = f"""\
import site, sys
if sys.prefix == sys.base_prefix:
    system = [path for path in sys.path if path in site.getsitepackages()]
    site.addsitedir({PACKAGES!r})
    sys.path[:] = [path for path in sys.path if path not in system] + system
"""


def on_host(folder: Path, inside: str) -> Path:
    """Where a folder of the sandbox lies below the sandbox's own `folder`."""
    return folder / Path(inside).name


def prepare(folder: Path, image: Image, uid: int) -> None:
    for inside in (*layout.WRITABLE, layout.SKILLS):
        path = on_host(folder, inside)
        path.mkdir()
        path.chmod(0o755)
        if os.geteuid() == 0 and inside != layout.SKILLS:
            os.chown(path, uid, uid)
    files = {
        "passwd": f"root:x:0:0::/root:/bin/bash\nsandbox:x:{uid}:{uid}::{layout.HOME}:/bin/bash\n",
        "group": f"root:x:0:\nsandbox:x:{uid}:\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    }
    if image.packages:
        files["sitecustomize.py"] = _SITECUSTOMIZE
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)


def arguments(folder: Path, image: Image, groups: Sequence[Group], hidden: Sequence[Path], fd_of: Opener) -> list[str]:
    shared = folder.parent.with_suffix(".shared")
    options = list(_image(image.rootfs) if image.rootfs else _host(shared, hidden, fd_of))
    for name in ("passwd", "group", "hosts"):
        if not image.rootfs:
            options.append(("--file", fd_of(folder / name), f"/etc/{name}"))
        # An image's /etc is read-only, so only a file that it has can be covered.
        elif _is_plain_file(image.rootfs / "etc" / name):
            options.append(("--ro-bind", folder / name, f"/etc/{name}"))
    if image.packages:
        options.append(("--ro-bind", image.packages, PACKAGES))
        options.append(("--dir", _STARTUP))
        options.append(("--ro-bind", folder / "sitecustomize.py", f"{_STARTUP}/sitecustomize.py"))
    options += [("--proc", "/proc"), ("--dev", "/dev")]
    options += [("--bind", on_host(folder, inside), inside) for inside in layout.WRITABLE]
    options.append(("--ro-bind", on_host(folder, layout.SKILLS), layout.SKILLS))
    # The guest reads the counters, and language runtimes size their heaps by the limits.
    for group in groups:
        if group.unified:
            options.append(("--ro-bind", group.path, "/sys/fs/cgroup"))
        elif group.controllers != ("cpu",):
            options.append(("--ro-bind", group.path, f"/sys/fs/cgroup/{group.controllers[0]}"))
    # Both are in memory, where no disk limit would see them fill.
    options += [("--remount-ro", "/dev"), ("--remount-ro", "/")]
    parents = {parent for mount in options for parent in _parents(str(mount[-1]))}
    # bubblewrap would make these for their owner alone, who may be root.
    folders = [("--dir", each) for each in sorted(parents) if not each.startswith(("/dev", "/usr"))]
    return [str(word) for mount in (*folders, *options) for word in mount]


def environment(image: Image) -> tuple[tuple[str, str], ...]:
    if not image.packages:
        return ()
    return ("PYTHONPATH", _STARTUP), ("PATH", f"{dict(image.env).get('PATH', layout.SYSTEM_PATH)}:{PACKAGES}/bin")


def python(image: Image) -> str:
    """The Python that runs the guest."""
    if image.rootfs:
        found = [path for path in _PYTHONS if os.path.lexists(f"{image.rootfs}{path}")]
    else:
        found = [path for path in _PYTHONS if os.path.exists(path) and os.path.realpath(path).startswith("/usr/")]
    if found:
        return found[0]
    if image.rootfs:
        raise CannotIsolate(f"The image {image.name} has neither {' nor '.join(_PYTHONS)}. Add Python 3 to it.")
    raise CannotIsolate("Containers use the system's Python, and there is no /usr/bin/python3. Install python3.")


def _host(shared: Path, hidden: Sequence[Path], fd_of: Opener) -> Iterator[tuple[object, ...]]:
    yield from (_expose(Path("/", name), f"/{name}") for name in _SYSTEM if os.path.lexists(f"/{name}"))
    for name in (*_ETC, *(name for name in os.listdir("/etc") if name.startswith(_ETC_PREFIXES))):
        source = f"/etc/{name}"
        # A small file is copied in less time than it takes to mount.
        copied = os.path.isfile(source) and os.access(source, os.R_OK)
        yield ("--file", fd_of(source), source) if copied else ("--ro-bind-try", source, source)
    for path, md5 in program_settings.as_shipped().items():
        if path.stat().st_size <= _MAX_COPIED_BYTES:
            yield "--file", fd_of(path), path
        elif copy := program_settings.shared_copy(path, md5, shared):
            yield "--ro-bind", copy, path
    for path in (path.resolve() for path in hidden):
        if len(path.parts) > 2 and path.parts[1] in _SYSTEM and path.exists():
            yield ("--tmpfs", path, "--remount-ro", path) if path.is_dir() else ("--ro-bind", os.devnull, path)


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _image(rootfs: Path) -> Iterator[tuple[object, ...]]:
    return (_expose(path, f"/{path.name}") for path in sorted(rootfs.iterdir()) if path.name not in _REPLACED)


def _expose(path: Path, inside: str) -> tuple[object, ...]:
    """A link is made again inside: binding it would show whatever it names on the host."""
    return ("--symlink", os.readlink(path), inside) if path.is_symlink() else ("--ro-bind", path, inside)


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and not path.parent.is_symlink()

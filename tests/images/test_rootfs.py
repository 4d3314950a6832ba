import contextlib
import hashlib
import io
import json
import os
import stat
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillyard.errors import InvalidRequest
from skillyard.workspaces.images import rootfs

SYSTEM = [("usr/bin/python3", b"python"), ("usr/bin/bash", b"bash"), ("bin", "usr/bin")]


def tar(entries, mode="w"):
    """An entry holds bytes, a link's target, None for a folder, or the fields of something stranger."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in entries:
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
            elif isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
            else:
                for field, value in (content or {"type": tarfile.DIRTYPE}).items():
                    setattr(member, field, value)
            archive.addfile(member, io.BytesIO(content) if isinstance(content, bytes) else None)
    return buffer.getvalue()


def saved(*layers, env=(), count=1):
    names = [f"{number}/layer.tar" for number in range(len(layers))]
    manifest = json.dumps([{"Config": "config.json", "Layers": names}] * count).encode()
    configuration = json.dumps({"config": {"Env": list(env)}}).encode()
    packed = [tar(layer, "w:gz" if number % 2 else "w") for number, layer in enumerate(layers)]
    return tar([("manifest.json", manifest), ("config.json", configuration), *zip(names, packed, strict=True)])


def unpack(folder, content):
    (folder / "image").write_bytes(content)
    (folder / "root").mkdir()
    return rootfs.unpack(folder / "image", folder / "root")


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_a_root_file_system_keeps_its_files_and_links(tmp_path, mode):
    hard = {"type": tarfile.LNKTYPE, "linkname": "./usr/bin/bash"}
    content = tar(
        [("./", None), *SYSTEM, ("./etc/localtime", "/usr/share/UTC"), ("bin/sh", hard), ("tmp/", None)], mode
    )

    assert unpack(tmp_path, content).digest == f"sha256:{hashlib.sha256(content).hexdigest()}"
    assert (tmp_path / "root/usr/bin/sh").read_bytes() == b"bash"
    assert os.readlink(tmp_path / "root/etc/localtime") == "/usr/share/UTC"
    assert (tmp_path / "root/tmp").is_dir()
    assert (tmp_path / "root/etc/hosts").is_file()


def test_devices_and_set_id_bits_are_left_out(tmp_path):
    unpack(tmp_path, tar([*SYSTEM, ("usr/bin/su", {"mode": 0o6777}), ("dev/null", {"type": tarfile.CHRTYPE})]))

    assert stat.S_IMODE((tmp_path / "root/usr/bin/su").stat().st_mode) == 0o755
    assert not (tmp_path / "root/dev/null").exists()


def test_later_layers_replace_and_delete(tmp_path):
    first = [*SYSTEM, ("srv/old", b"1"), ("srv/kept", b"1"), ("srv/changed", b"1"), ("opt/app/old", b"1")]
    second = [("srv/.wh.old", b""), ("srv/changed", b"2"), ("opt/app/new", b"2"), ("opt/app/.wh..wh..opq", b"")]

    image = unpack(tmp_path, saved(first, second, env=["PATH=/bin", "OPTIONS=a=b"]))

    root = tmp_path / "root"
    assert {path.name: path.read_bytes() for path in (root / "srv").iterdir()} == {"kept": b"1", "changed": b"2"}
    assert os.listdir(root / "opt/app") == ["new"]
    assert image.env == {"PATH": "/bin", "OPTIONS": "a=b"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a whole tar"),
        (b"FROM debian\n", "not a whole tar"),
        (tar([*SYSTEM, ("big", bytes(100_000))])[:50_000], "not a whole tar"),
        (tar([*SYSTEM, ("big", os.urandom(100_000))], "w:gz")[:50_000], "not a whole tar"),
        (tar([("usr/bin/bash", b"")]), "no python3"),
        (tar([("usr/bin/python3", b"")]), "no bash"),
        (tar([*SYSTEM, ("../outside", b"")]), "points outside"),
        (tar([*SYSTEM, ("etc/.wh...", b"")]), "points outside"),
        (tar([*SYSTEM, ("a", "b"), ("b", "a"), ("a/file", b"")]), "loop of links"),
        (tar([*SYSTEM, ("a", b""), ("a/file", b"")]), "a/file"),
        (saved(SYSTEM, count=2), "2 images"),
        (tar([("manifest.json", b'[{"Config": "c", "Layers": ["gone"]}]')]), "lacks its file gone"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InvalidRequest, match=cause):
        unpack(tmp_path, content)


@given(st.data())
def test_no_entry_reaches_outside_the_root(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("image")
    (folder / "outside").mkdir()
    (folder / "outside/file").write_bytes(b"mine")
    names = st.lists(st.sampled_from(["a", "file", ".wh.file", ".wh..wh..opq"]), min_size=1, max_size=2).map("/".join)
    targets = st.sampled_from(["..", "../outside", "../outside/file", f"{folder}/outside", f"{folder}/outside/file"])
    hard = st.builds(lambda name: {"type": tarfile.LNKTYPE, "linkname": name}, names | targets)
    layer = st.lists(st.tuples(names, st.just(b"theirs") | targets | st.none() | hard), max_size=4)

    with contextlib.suppress(InvalidRequest):
        unpack(folder, saved([*SYSTEM, ("a", data.draw(targets))], data.draw(layer), data.draw(layer)))

    assert sorted(os.listdir(folder)) == ["image", "outside", "root"]
    assert os.listdir(folder / "outside") == ["file"]
    assert (folder / "outside/file").read_bytes() == b"mine"
    assert (folder / "outside/file").stat().st_nlink == 1

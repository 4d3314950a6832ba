"""With bubblewrap's default image, programs of the host that need their folder of /etc."""

import hashlib
import os

import pytest

from skillyard_workers.runtimes.bubblewrap.program_settings import as_shipped, shared_copy
from tests.rigs import programs
from tests.rigs.containers import Box
from tests.rigs.packages import write_files


def test_only_public_files_of_known_programs_that_are_as_shipped_are_shown(tmp_path):
    md5 = hashlib.md5(b"shipped", usedforsecurity=False).hexdigest()
    packaged = ["maven/m2.conf", "maven/settings.xml", "maven/private", "maven-site/token", "maven/deleted"]
    files = {f"etc/{name}": "shipped" for name in [*packaged[:-1], "libreoffice/main.xcd", "maven/added"]}
    files["var/lib/dpkg/status"] = "Conffiles:\n" + "".join(f" /etc/{name} {md5}\n" for name in packaged)
    files["var/lib/ucf/hashfile"] = f"{md5}  /etc/libreoffice/main.xcd\n"
    write_files(tmp_path, files)
    (tmp_path / "etc/maven/private").chmod(0o640)

    def shown():
        return {str(path.relative_to(tmp_path / "etc")) for path in as_shipped(tmp_path)}

    assert shown() == {"maven/m2.conf", "maven/settings.xml", "libreoffice/main.xcd"}
    (tmp_path / "etc/maven/settings.xml").write_text("<password>hunter2</password>")
    assert shown() == {"maven/m2.conf", "libreoffice/main.xcd"}
    assert as_shipped(tmp_path / "another-distribution") == {}


def test_a_shared_copy_holds_only_shipped_bytes_and_never_changes_under_a_sandbox(tmp_path):
    registry, shared = tmp_path / "main.xcd", tmp_path / "shared"

    def copy_of(content, shipped):
        registry.write_bytes(content)
        registry.chmod(0o644)
        return shared_copy(registry, hashlib.md5(shipped, usedforsecurity=False).hexdigest(), shared)

    copy = copy_of(b"release 1", shipped=b"release 1")
    copy.write_bytes(b"cut")  # As a power failure may leave it.
    assert copy_of(b"release 1", shipped=b"release 1").read_bytes() == b"release 1"
    with copy.open("rb") as mounted:
        assert copy_of(b"release 1", shipped=b"release 1").stat().st_ino == os.fstat(mounted.fileno()).st_ino
        assert copy_of(b"release 2.0", shipped=b"release 2.0").read_bytes() == b"release 2.0"
        assert mounted.read() == b"release 1"
    assert copy_of(b"password=hunter2", shipped=b"release 3") is None
    assert not list(shared.rglob("*.xcd"))


@pytest.mark.services
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("program", "package", "script", "expected"),
    [
        ("mvn", "maven", "mvn --version", "Maven home"),
        (
            "lowriter",
            "libreoffice-writer",
            "echo a > a.txt; soffice --headless --convert-to pdf a.txt; head -c 4 a.pdf",
            "%PDF",
        ),
        (
            "chromium",
            "chromium",
            "echo a > a.html; chromium --headless --no-sandbox --print-to-pdf=a.pdf a.html; head -c 4 a.pdf",
            "%PDF",
        ),
    ],
    ids=["mvn", "soffice", "chromium"],
)
def test_a_program_of_the_host_runs(start_server, program, package, script, expected):
    programs.debian(program, package)

    box = Box.create(start_server().api)

    assert expected in box.run(script)
    assert int(box.run("df --output=used --block-size=1 / | tail -1")) < 1 << 20, "the root folder is in memory"

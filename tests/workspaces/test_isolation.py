"""What untrusted commands can and cannot do to the service, on each runtime."""

import io
import secrets
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.rigs.containers import Box, made
from tests.rigs.packages import skill_zip
from tests.rigs.service import eventually


@pytest.fixture(scope="module")
def api(any_runtime):
    return any_runtime.project()


@pytest.fixture(scope="module")
def planted():
    """A host file that every user may read, so that only isolation protects it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        path = Path(folder, "planted.txt")
        path.write_text(secrets.token_hex(16))
        path.chmod(0o644)
        yield path


def test_a_command_sees_no_host_file_data_folder_or_setting(api, box, planted):
    server = api.server
    result = box.exec(f"cat {planted}", f"ls {server.data_dir}", "env; cat /proc/*/environ /proc/*/cmdline", "id -u")
    file, folder, environment, uid = result["output"]

    assert "No such file" in file["stderr"]
    assert "No such file" in folder["stderr"]
    assert "HOME=" in environment["stdout"]
    assert server.settings["api_key"] not in environment["stdout"]
    assert "SKILLYARD_" not in environment["stdout"]
    assert int(uid["stdout"]) != 0


def test_a_command_sees_nothing_of_another_container(api, box):
    name = secrets.token_hex(8)
    other = Box.create(api)
    other.run(f"touch {name} ~/{name} /tmp/{name} /dev/shm/{name}; (exec -a {name} sleep 99) &")
    pattern = f"'{name[:-1]}[{name[-1]}]'"  # It does not match itself.
    look = f"find /mnt /home /tmp /dev/shm /run -name {pattern}; grep -ls {pattern} /proc/*/cmdline; true"

    eventually(lambda: len(other.run(look).splitlines()) == 5)
    assert box.run(look) == ""
    api.delete(other.path)


def test_a_command_cannot_change_a_skill(api):
    api.post("/skills", files={"files": ("fixed.zip", skill_zip("fixed", {"a.txt": "original"}))})
    box = Box.create(api, skills=[{"type": "skill_reference", "skill_id": "fixed"}])
    attempts = ["echo x > a.txt", "chmod u+w a.txt", "rm -f a.txt", "touch b.txt", "mv ../fixed ../b", "mkdir ../new"]

    result = box.exec(*(f"cd /skills/fixed; {attempt}" for attempt in attempts))

    assert all(output["outcome"]["exit_code"] for output in result["output"])
    assert box.run("cat /skills/fixed/a.txt") == "original"
    api.delete(box.path)


def test_a_command_cannot_reach_the_service(api, box):
    (output,) = box.exec(f"echo > /dev/tcp/127.0.0.1/{api.server.settings['port']}")["output"]

    assert "Connection refused" in output["stderr"]


def test_no_signal_ends_the_guest(box):
    result = box.exec("echo here > /tmp/proof; for signal in {1..64}; do kill -$signal 1; done 2>/dev/null; true")

    assert (result["status"], result["warnings"]) == ("completed", [])
    assert box.run("cat /tmp/proof") == "here\n"


def test_hostile_files_neither_leak_nor_break_listing_download_or_capture(api, box, planted):
    result = box.exec(
        f"ln -s {planted} link; ln -s {planted.parent} folder; ln -s loop loop; mkfifo pipe",
        r"echo odd > $'caf\xe9.txt'; echo lines > $'two\nlines'; echo plain > plain.txt; truncate -s 100G sparse",
    )

    assert [output["outcome"]["exit_code"] for output in result["output"]] == [0, 0]
    assert made(result) == ["caf\\xe9.txt", "plain.txt", "two\nlines"]
    assert sorted(warning["path"] for warning in result["warnings"]) == ["/mnt/data/pipe", "/mnt/data/sparse"]
    files = box.files()
    contents = {path: api.http.get(f"{box.path}/files/{file['id']}/content").text for path, file in files.items()}
    assert contents == {"caf\\xe9.txt": "odd\n", "plain.txt": "plain\n", "two\nlines": "lines\n"}

    archive = api.http.get(f"{box.path}/archive").content
    assert planted.read_bytes() not in archive
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        assert members.getmember("link").linkname == str(planted)
    fork = box.fork()
    assert fork.run(r"readlink link; cat $'caf\xe9.txt'") == f"{planted}\nodd\n"
    odd = fork.files()["caf\\xe9.txt"]
    api.delete(f"{fork.path}/files/{odd['id']}")
    assert fork.run("ls -d caf* 2>/dev/null; true") == ""
    api.delete(fork.path)


def test_folders_nested_beyond_reason_do_not_stop_a_capture(box):
    result = box.exec("echo > shallow; mkdir -p $(printf 'd/%.0s' {1..400}); echo > $(printf 'd/%.0s' {1..400})deep")

    assert made(result) == ["shallow"]
    assert "nested too deeply" in result["warnings"][0]["message"]
    assert box.fork().run("ls") == "d\nshallow\n"

from collections import Counter
from pathlib import Path

import pytest

from skillyard.errors import InvalidRequest
from skillyard.server.configuration import SECTIONS, load
from skillyard.server.settings import ServerSettings
from skillyard.storage.settings import StorageSettings
from skillyard.workspaces.network.settings import EgressSettings
from tests.rigs.service import skillyard


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_flags_beat_variables_which_beat_the_file():
    Path("skillyard.toml").write_text('port = 1\nhost = "file"\ndata_dir = "file"\n')
    loaded = load({"port": 3, "host": None}, {"SKILLYARD_PORT": "2", "SKILLYARD_HOST": "variable"})
    assert (loaded[ServerSettings].port, loaded[ServerSettings].host) == (3, "variable")
    assert loaded[StorageSettings].data_dir == Path("file")


def test_an_empty_value_is_not_set():
    Path("skillyard.toml").write_text('data_dir = ""')
    loaded = load({}, {"SKILLYARD_PORT": ""})
    assert (loaded[StorageSettings].data_dir, loaded[ServerSettings].port) == (Path("skillyard-data"), 8420)


def test_lists_and_maps_in_variables_are_json():
    environ = {"SKILLYARD_EGRESS_ALLOW": "[]", "SKILLYARD_EGRESS_HOSTS": '{"api.internal.test": "127.0.0.1:9443"}'}
    egress = load({}, environ)[EgressSettings]
    assert (list(egress.egress_allow), egress.egress_hosts) == ([], {"api.internal.test": "127.0.0.1:9443"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_read_as_editors_save_it(encoding):
    Path("skillyard.toml").write_bytes('# Größe\r\ndata_dir = "données"\r\n'.encode(encoding))
    assert load({}, {})[StorageSettings].data_dir == Path("données")


@pytest.mark.parametrize(
    ("environ", "file", "message"),
    [
        ({"SKILLYARD_PROT": "1"}, "", "SKILLYARD_PROT is not a setting. Did you mean SKILLYARD_PORT?"),
        ({"SKILLYARD_PORT": "high"}, "", "SKILLYARD_PORT: Expected `int`"),
        ({"SKILLYARD_EGRESS_ALLOW": "a.test,b.test"}, "", "SKILLYARD_EGRESS_ALLOW: Lists and maps are written as JSON"),
        ({"SKILLYARD_DEPENDENCIES": "on"}, "", "'on'. Use one of: auto, declared, off."),
        ({"SKILLYARD_BLOB_URL": "ftp://x"}, "", "blob_url must start with s3://"),
        ({}, "data-dir = 'x'", "skillyard.toml: data-dir is not a setting. Did you mean data_dir?"),
        ({}, "port = 99999", "skillyard.toml: port: Expected `int` <= 65535"),
        ({}, "\nport = = 1", "line 2"),
    ],
)
def test_a_bad_setting_is_named(environ, file, message):
    Path("skillyard.toml").write_text(file)
    with pytest.raises(InvalidRequest) as refusal:
        load({}, environ)
    assert message in refusal.value.message


def test_no_two_sections_claim_one_name():
    names = Counter(name for section in SECTIONS for name in section.__struct_fields__)
    assert [name for name, count in names.items() if count > 1] == []


def test_replicas_that_would_each_have_their_own_data_do_not_start():
    done = skillyard("serve", env={"SKILLYARD_REPLICAS": "2", "SKILLYARD_API_KEY": "k"}, check=False)
    assert done.returncode == 1
    assert "Set SKILLYARD_DATABASE_URL and SKILLYARD_BLOB_URL." in done.stderr
    assert "Traceback" not in done.stderr

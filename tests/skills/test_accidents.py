"""Secrets and installed dependencies that were uploaded by accident."""

import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skillyard.errors import SkillyardError
from skillyard.skills.package import Part, read_package
from skillyard.skills.settings import SkillSettings
from tests.rigs.packages import Symlink, skill_files, skill_zip, write_files
from tests.rigs.service import skillyard


def private_key(form=serialization.PrivateFormat.PKCS8):
    return Ed25519PrivateKey.generate().private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


def read(files, **limits):
    return read_package([Part("s.zip", skill_zip(files=files))], SkillSettings(**limits), strict=True)


def test_each_kind_is_named_once_and_kept_and_strict_still_passes():
    files = {
        ".env": "TOKEN=1",
        "config/.env.production": "",
        "config/prod.env": "",
        "account.json": json.dumps({"private_key": private_key().decode()}),
        "id_ed25519": private_key(serialization.PrivateFormat.OpenSSH),
        "windows.pem": private_key().replace(b"\n", b"\r\n"),
        ".venv/lib/a.py": "",
        "py/pyvenv.cfg": "",
        "scripts/node_modules/a/node_modules/b/test.pem": private_key(),
        "scripts/node_modules/a/.env": "",
        # These are ordinary.
        ".env.example": "TOKEN=",
        "environment.md": "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----\n",
        "docs/node_modules.md": "",
    }
    package = read(files)
    assert package.members.keys() == {"SKILL.md", *files}
    assert [(warning.code, warning.path) for warning in package.warnings] == [
        *(("installed_dependencies", path) for path in (".venv", "py", "scripts/node_modules")),
        *(("env_file", path) for path in (".env", "config/.env.production", "config/prod.env")),
        *(("private_key", path) for path in ("account.json", "id_ed25519", "windows.pem")),
    ]


@pytest.mark.parametrize("limit", [1, 100])
def test_a_package_that_its_virtual_environment_spoils_is_told_so(limit):
    with pytest.raises(SkillyardError, match=r"remove (demo/)?\.venv\."):
        read(
            {".venv/pyvenv.cfg": "", ".venv/bin/python": Symlink("/usr/bin/python3"), "a": ""},
            skill_max_files=limit + 1,
        )


def test_lint_and_an_upload_both_warn_without_quoting_the_secret(api, tmp_path):
    files = {".env": "TOKEN=s3cret"}
    write_files(tmp_path, skill_files(files=files))
    linted = skillyard("skills", "lint", "--strict", tmp_path).stdout
    (warning,) = api.post("/skills?strict=true", files={"files": skill_zip(files=files)})["warnings"]
    assert f".env: {warning['message']}" in linted and "s3cret" not in linted
    assert api.get("/skills/demo")["warnings"] == [warning]

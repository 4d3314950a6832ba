import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs.containers import Box
from tests.rigs.packages import skill_zip
from tests.rigs.service import clean_environment

CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance,status_code_conformance"
EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "12")


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_generated_requests_get_no_5xx_and_no_reply_off_the_schema(start_server, model_server, tmp_path):
    script = model_server.script(lambda request: "Done.")
    server = start_server(**model_server.settings | {"model": script.name, "egress_allow": []})
    api = server.api
    box, stored = Box.create(api), api.post("/responses", {"model": script.name, "input": "Go.", "store": True})
    # Real ids let requests get past the look-up. Deletes get generated ones, so that these last.
    real = {
        "path.skill_id": api.post("/skills", files={"files": ("demo.zip", skill_zip())})["id"],
        "path.container_id": box.id,
        "path.conversation_id": api.post("/conversations", {})["id"],
        "path.response_id": stored["id"],
        "path.session_id": stored["session_id"],
    }
    parameters = ", ".join(f'"{name}" = "{value}"' for name, value in real.items())
    (tmp_path / "schemathesis.toml").write_text(
        f'[[operations]]\nexclude-method = "DELETE"\nparameters = {{ {parameters} }}\n'
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--no-color"]
    command += ["--header", f"Authorization: Bearer {api.key}", "--checks", CHECKS, "--phases", "fuzzing"]
    command += ["--seed", "1", "--max-examples", EXAMPLES, "--suppress-health-check", "all", "--no-shrink"]
    command += ["--request-timeout", "120", "--generation-database", "none"]
    done = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-2000:]
    assert "unexpected error" not in server.log

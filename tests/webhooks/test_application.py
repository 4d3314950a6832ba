"""The example of docs/applications.md, and the commands, against a receiver on a private address."""

import io
import json
import socket
import subprocess
import sys

import httpx
import openpyxl
import pytest

from skillyard import examples
from tests.docs.references import ROOT
from tests.rigs.model_server import shell
from tests.rigs.service import clean_environment

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "docs/examples/report_app.py"


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(scope="module")
def own(start_module_server, model_server, all_sites, port):
    script = model_server.script(shell("/skills/sales-report/scripts/report.py sales.csv --out report.xlsx"), "Done.")
    hosts = all_sites.hosts | {"api.test:80": f"127.0.0.1:{port}"}
    return start_module_server(
        **model_server.settings | all_sites.settings | {"model": script.name, "egress_hosts": hosts}
    )


def test_the_example_goes_from_a_background_run_by_a_webhook_to_a_link(own, port):
    api = own.project()
    api.cli("skills", "publish", examples.SKILLS / "sales-report")
    done = subprocess.run(
        [sys.executable, EXAMPLE, examples.SKILLS.parent / "sales.csv", "http://api.test/hook", str(port)],
        env=clean_environment() | {"SKILLYARD_URL": api.url, "SKILLYARD_API_KEY": api.key},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    answer, url = done.stdout.splitlines()
    assert answer == "Done." and url.endswith("/report.xlsx")
    assert any(sheet._charts for sheet in openpyxl.load_workbook(io.BytesIO(httpx.get(url, timeout=60).content)))
    assert len(EXAMPLE.read_text().splitlines()) < 60


def test_the_commands_manage_endpoints_feeds_and_links(own, sites):
    api = own.project()

    def cli(*words, **options):
        return api.cli(*words, **options).stdout.strip()

    first = cli("webhooks", "create", "https://api.test/hook", "--event", "response.failed")
    id = api.get("/webhook_endpoints")["first_id"]
    assert "https://other.test/new is sent response.failed" in cli(
        "webhooks", "update", id, "--to", "https://other.test/new"
    )
    second = cli("webhooks", "rotate", id, "--keep-old")
    sites.serve("/new", "", 500)
    refused = api.cli("webhooks", "test", id, check=False)
    assert (refused.returncode, refused.stdout) == (1, "The endpoint answered with status 500.\n")
    for secret in (first, second):
        api.openai.webhooks.verify_signature(sites.seen[0].body, dict(sites.seen[0].headers), secret=secret)
    assert id in cli("webhooks", "list")
    cli("webhooks", "delete", id)
    assert api.get("/webhook_endpoints")["data"] == []

    index = cli("feeds", "create", "--label", "stable") + "/.well-known/agent-skills/index.json"
    (feed,) = json.loads(cli("feeds", "list", "--json"))
    assert (feed["label"], httpx.get(index).status_code) == ("stable", 200)
    cli("feeds", "revoke", feed["id"])
    assert httpx.get(index).status_code == 404

    digest = api.openai.files.create(file=("a", b"a,b"), purpose="user_data").digest
    reply = httpx.get(cli("artifacts", "link", digest, "--filename", "a.csv", "--expires-in", "600"))
    assert reply.text == "a,b" and reply.headers["content-type"].startswith("text/csv")

"""Two replicas on PostgreSQL and S3, behind nginx with the configuration that docs/deployment.md gives."""

import io
import json
import random
import re
import secrets
import socket
from dataclasses import dataclass
from pathlib import Path

import httpx
import openpyxl
import pytest
from playwright.sync_api import expect

from skillyard import examples
from tests.console.test_browser import REPORT, download, follow, press
from tests.console.test_container_pages import choose, open_tab, run
from tests.console.test_session_pages import answers, send, start_run
from tests.rigs.containers import processes_named, traces_of
from tests.rigs.model_server import Gate, say, shell, stall
from tests.rigs.nginx import running_nginx, self_signed
from tests.rigs.packages import skill_zip
from tests.rigs.service import eventually
from tests.rigs.stores import holds

pytestmark = pytest.mark.services

PAGE = Path(__file__).parents[2] / "docs/deployment.md"


@dataclass
class Site:
    url: str
    replicas: list
    bucket: str
    access_log: Path

    def until_both_answer(self, request):
        """Repeats a loop, whose body makes this request through the proxy, until each replica has answered it."""

        def answered_by():
            return re.findall(rf"^(\S+) {re.escape(request)}$", log.read(), re.M)

        with self.access_log.open() as log:
            log.read()
            upstreams = set()
            for _ in range(10):
                yield
                upstreams.update(eventually(answered_by))
                if len(upstreams) == len(self.replicas):
                    return
        pytest.fail(f"Only one replica answers {request}.")


def documented_configuration(replacements):
    (configuration,) = re.findall(r"```nginx\n(.*?)```", PAGE.read_text(), re.S)
    for example, actual in replacements.items():
        assert example in configuration
        configuration = configuration.replace(example, str(actual))
    return configuration


@pytest.fixture(scope="module")
def site(start_module_server, model_server, postgres, minio, tmp_path_factory):
    folder, bucket = tmp_path_factory.mktemp("nginx"), minio.bucket()
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        shared = {"database_url": postgres.database(), "blob_url": f"s3://{bucket}", "env": minio.environment}
        shared |= {"api_key": "sk-shared", "secret_key": "k" * 32, "public_url": f"https://{address}"}
        replicas = [start_module_server(**model_server.settings, **shared) for _ in range(2)]
    certificate, key = self_signed(folder, "skillyard.test")
    configuration = documented_configuration(
        {
            "10.0.0.1:8420": replicas[0].url.removeprefix("http://"),
            "10.0.0.2:8420": replicas[1].url.removeprefix("http://"),
            "listen 443": f"listen {address}",
            "/etc/ssl/skillyard.pem": certificate,
            "/etc/ssl/skillyard.key": key,
        }
    )
    logging = f"log_format brief '$upstream_addr $request_method $uri'; access_log {folder}/access.log brief;"
    with running_nginx(folder, logging + configuration):
        replicas[0].url = shared["public_url"]  # Its clients go through the proxy.
        yield Site(shared["public_url"], replicas, bucket, folder / "access.log")


@pytest.fixture
def api(site):
    return site.replicas[0].project()


def shown_by_both(tab, site, text):
    """Whether each replica has this text on the tab's page."""
    path = httpx.URL(tab.url).path
    return [text in tab.request.get(tab.url).text() for _ in site.until_both_answer(f"GET {path}")]


def search(tab, what, words):
    follow(tab, what.title())
    tab.get_by_label(f"Search {what}").fill(words)
    press(tab, "Search")
    tab.wait_for_url(re.compile(words))
    return tab.locator(".rows a")


def test_the_main_paths_of_the_console(tab, api, site, model_server, minio, tmp_path):
    marker, store = secrets.token_hex(8), minio.client()

    def in_bucket():
        names = [found.object_name for found in store.list_objects(site.bucket, recursive=True)]
        return any(holds(store.get_object(site.bucket, name).data, marker.encode()) for name in names)

    (cookie,) = tab.context.cookies()
    assert cookie["secure"]

    # Upload a skill, and find it.
    api.post("/skills", files={"files": skill_zip()})
    api.post("/responses", {"model": model_server.script("Hello.").name, "input": "Other.", "store": True})
    tab.get_by_label("Choose a folder").set_input_files(examples.SKILLS / "sales-report")
    expect(tab.get_by_role("status")).to_have_text("Stored as version 1.")
    expect(search(tab, "skills", "revenue")).to_have_text(["sales-report"])
    assert all(shown_by_both(tab, site, "sales-report"))

    # Watch a run. One of its files is larger than nginx takes by default.
    (notes := tmp_path / "notes.bin").write_bytes(marker.encode() + random.Random(1).randbytes(2 << 20))
    first, second = Gate(), Gate()
    script = model_server.script(
        stall(first) + shell(REPORT),
        stall(second) + say("It is ready."),
        *[shell("wc -c notes.bin"), "Counted."] * 2,
    )
    follow(tab, "sales-report")
    follow(tab, "Run with it")
    tab.get_by_label("Files", exact=True).set_input_files([examples.SALES, notes])
    start_run(tab, script, f"Make the report {marker}.")
    expect(tab.get_by_text("Working…")).to_be_visible()
    first.open()
    expect(tab.locator(".entry.result")).to_contain_text("report.xlsx")
    expect(tab.locator(".state")).to_have_text("in progress")
    second.open()
    expect(tab.locator(".state")).to_have_text("completed")

    # Continue it, and download its artifact.
    send(tab, "Count the notes.")
    expect(answers(tab)).to_have_text(["It is ready.", "Counted."])
    expect(tab.locator(".entry.result pre").last).to_have_text(f"{notes.stat().st_size} notes.bin")
    follow(tab, "report.xlsx")
    expect(tab.locator("table").first).to_contain_text("Monitor arm")
    assert "By product" in openpyxl.load_workbook(io.BytesIO(download(tab, "Download").read_bytes()))

    # Stop a command through the replica that holds the container, and through the other one.
    (container,) = [each["id"] for each in api.get("/containers")["data"]]
    tab.goto(f"/console/containers/{container}/shell")
    for _ in site.until_both_answer(f"POST /console/containers/{container}/shell"):
        ran = run(tab, f"echo started; exec -a {container} sleep 600")
        expect(ran.locator("[data-live]")).to_have_text("started")
        eventually(lambda: processes_named(container))
        press(tab, "Stop")
        expect(ran.get_by_text("stopped")).to_be_visible()
        eventually(lambda: not processes_named(container))

    # Import a table.
    open_tab(tab, "Tables")
    choose(tab, {"goals.csv": b"region,units\nNorth,40\nSouth,2\n"})
    press(tab, "Import")
    expect(tab.get_by_role("status")).to_contain_text("Imported goals.")
    tab.get_by_label("Query").fill("select sum(units) from goals")
    press(tab, "Run query")
    expect(tab.locator(".grid td")).to_have_text(["42"])

    # Find the session, export it and erase it.
    expect(search(tab, "sessions", marker)).to_have_text([f"Make the report {marker}."])
    assert all(shown_by_both(tab, site, "Make the report"))
    follow(tab, "Make the report")
    tab.get_by_text("Export", exact=True).click()
    archive = download(tab, "Archive")
    assert in_bucket()
    follow(tab, "Erase…")
    tab.get_by_label("Also erase the uploaded files").check()
    press(tab, "Erase for good")
    expect(tab.get_by_role("heading", level=1)).to_have_text("The session is erased")
    tab.reload()
    expect(tab.get_by_role("region", name="Erased")).to_contain_text("notes.bin")
    receipt = json.loads(download(tab, "Download the receipt").read_text())
    assert container in [copy["id"] for copy in receipt["erased"]]
    assert not in_bucket()
    assert [traces_of(marker, replica) for replica in site.replicas] == [[], []]
    expect(search(tab, "sessions", marker)).to_have_count(0)
    assert all(shown_by_both(tab, site, "No session matches"))

    # Import its archive, and go on.
    follow(tab, "Sessions")
    tab.get_by_label("Choose a file").set_input_files(archive)
    send(tab, "Count them again.")
    expect(answers(tab)).to_have_text(["It is ready.", "Counted.", "Counted."])
    expect(tab.locator(".entry.result pre").last).to_have_text(f"{notes.stat().st_size} notes.bin")


def test_only_the_public_paths_are_passed_on_and_a_links_token_is_not_logged(api, site):
    upload = api.post("/files", data={"purpose": "user_data"}, files={"file": ("a.txt", b"abcdef")})
    link = api.post(f"/artifacts/{upload['digest']}/links", {})["url"]
    assert link.startswith(f"{site.url}/links/")
    with httpx.Client(base_url=site.url, verify=False, timeout=120) as anyone:
        assert anyone.get(link, headers={"range": "bytes=2-3"}).content == b"cd"
        assert anyone.get("/docs").status_code == 200
        assert anyone.post("/mcp").status_code == 401
        assert [anyone.get(path).status_code for path in ("/internal/operations", "/metrics")] == [404, 404]
    eventually(lambda: "/metrics" in site.access_log.read_text())
    assert "/links/" not in site.access_log.read_text()

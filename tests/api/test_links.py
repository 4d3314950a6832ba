import asyncio
import time

import httpx
import pytest

from skillyard import fairness
from skillyard.files.links import LinkRequest, Links
from skillyard.projects.cipher import Cipher
from skillyard.projects.keys import Keys
from tests.rigs.containers import Box
from tests.rigs.responses import files_holding, refusal
from tests.rigs.service import eventually

CONTENT = b"<script>document.title = 'ran'</script>"


def upload(api, content=CONTENT):
    return api.post("/files", data={"purpose": "user_data"}, files={"file": ("a", content)})["digest"]


def link(api, digest, **fields):
    return api.post(f"/artifacts/{digest}/links", fields or None)["url"]


def fetch(url, method="GET", **headers):
    return httpx.request(method, url, headers=headers, timeout=60, verify=False)


def code_of(url):
    reply = fetch(url)
    assert reply.headers["access-control-allow-origin"] == "*"
    return reply.json()["error"]["code"] if reply.status_code == 404 else None


def test_a_link_is_a_named_download_with_ranges_that_any_page_may_read(api):
    made = api.post(f"/artifacts/{upload(api)}/links", {"filename": "/mnt/data/Q1 100%25 #é?.XLSX"})
    url = made["url"]
    assert url.startswith(f"{api.url}/links/") and 3500 < made["expires_at"] - time.time() <= 3600

    whole = fetch(url)
    assert whole.content == CONTENT
    assert whole.headers["content-type"] == "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    assert whole.headers["content-disposition"].endswith("filename*=UTF-8''Q1%20100%2525%20%23%C3%A9%3F.XLSX")
    assert whole.headers["access-control-expose-headers"] == whole.headers["access-control-allow-origin"] == "*"
    part = fetch(url, range="bytes=1-6")
    assert (part.status_code, part.content, part.headers["content-range"]) == (206, b"script", "bytes 1-6/39")
    assert fetch(url, "HEAD").headers["content-length"] == "39"
    assert fetch(url, **{"if-none-match": whole.headers["etag"]}).status_code == 304
    preflight = fetch(url, "OPTIONS", origin="https://app.test", **{"access-control-request-method": "GET"})
    assert preflight.is_success and preflight.headers["access-control-allow-headers"] == "*"
    assert fetch(url, "POST").status_code == 405


def test_no_name_makes_a_link_a_page_or_a_script_of_ours(api):
    digest = upload(api)
    types = {"a.html": "text/html", "a.svg": "image/svg+xml", "a.js": "text/plain", None: "application/octet-stream"}
    for filename, media_type in types.items():
        # The name at the end of the URL decides nothing.
        headers = fetch(link(api, digest, filename=filename).rpartition("/")[0] + "/other.html").headers
        assert headers["content-type"].partition(";")[0] == media_type
        assert headers["content-disposition"].startswith("attachment;")
        assert headers["content-security-policy"] == "sandbox; default-src 'none'"
        assert headers["x-content-type-options"] == "nosniff"


def test_a_link_ends_with_its_time_or_its_artifact_and_is_recorded_nowhere(api):
    box = Box.create(api)
    digest = box.put("report.txt", b"Figures.")["digest"]
    brief, lasting = link(api, digest, expires_in=1), link(api, digest, filename="a-private-name.txt")
    token = lasting.split("/")[-2]
    assert code_of(lasting) is code_of(link(api, digest)) is None
    assert code_of(lasting.replace(token, token[:30] + token[34:])) == "link_not_found"
    assert api.http.get("/files", headers={"authorization": f"Bearer {token}"}).status_code == 401
    assert eventually(lambda: code_of(brief)) == "link_expired"

    api.delete(box.path)
    assert code_of(lasting) == "artifact_not_found" and "file has been deleted" in fetch(lasting).text
    assert "not copied whole" in fetch(lasting[: lasting.index(token) + 30]).text
    told = api.server.log + fetch(f"{api.url}/metrics").text
    assert "/links/{token}/{name}" in told and token not in told and "a-private-name" not in told


def test_a_bad_request_for_a_link_names_its_fault(api):
    path = f"/artifacts/{upload(api)}/links"
    for filename in ("", "folder/", "..", "a\r\nb", "é" * 128):
        assert refusal(api, path, filename=filename)["code"] == "invalid_filename"
    for seconds in (0, 7 * 86400 + 1):
        assert refusal(api, path, expires_in=seconds)["param"] == "expires_in"
    assert refusal(api, f"/artifacts/sha256:{'0' * 64}/links", 404)["code"] == "artifact_not_found"


@pytest.mark.slow
def test_a_link_has_the_public_address_outlasts_a_restart_and_ends_with_its_key(start_server):
    server = start_server(public_url="https://yard.example.com/team/", secret_key="the first secret key")
    api = server.project()
    public = link(api, upload(api))
    assert public.startswith("https://yard.example.com/team/links/")
    assert api.post("/feeds", {})["url"].startswith("https://yard.example.com/team/feeds/")

    server.restart(secret_key="the second secret key", previous_secret_keys=["the first secret key"])
    url = public.replace("https://yard.example.com/team", server.url)
    assert fetch(url).content == CONTENT
    assert not files_holding(server, url.split("/")[-2])
    server.admin("keys", "revoke", next(word for word in server.admin("keys", "list").stdout.split() if "key_" in word))
    assert eventually(lambda: code_of(url)) == "link_not_found"


@pytest.mark.anyio
async def test_a_download_waits_its_turn_as_its_projects_work_and_not_as_the_servers(storage):
    async def project_after(work):
        await work
        return fairness._project.get()

    keys = Keys(storage.catalog)
    links, (key, _) = Links(storage.blobs, keys, Cipher("k")), await keys.create("reports", ["read"])
    async with storage.blobs.pinned("reports") as pins:
        made = await links.create(await keys.caller(key.id), (await pins.put(CONTENT)).digest, LinkRequest(), "")
        following = asyncio.create_task(project_after(links.follow(made.url.split("/")[2])))
        assert await following == "reports"

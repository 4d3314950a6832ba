import html
import io
import re
from types import SimpleNamespace

import httpx
import openpyxl
import pytest

from skillyard.console.markdown import render_markdown
from tests.rigs.containers import Box
from tests.rigs.model_server import Gate, fail, stall
from tests.rigs.packages import skill_zip
from tests.rigs.story import FACT


@pytest.fixture
def visit(server):
    """A client for the console, with no scripts, signed in with the given key."""
    clients = []

    def visit_(api=None):
        clients.append(client := httpx.Client(base_url=f"{server.url}/console", timeout=120, verify=False))
        if api:
            client.post("/sign-in", data={"key": api.key})
            client.token = re.search('name="csrf" content="(.+)"', client.get("/skills").text)[1]
        return client

    yield visit_
    for client in clients:
        client.close()


def test_a_visitor_is_sent_to_sign_in_and_back(visit, api):
    console = visit()
    assert console.get("/skills?q=pdf").headers["location"] == "/console/sign-in?next=%2Fconsole%2Fskills%3Fq%3Dpdf"
    assert console.post("/sign-in", data={"key": "wrong"}).status_code == 401
    signed_in = console.post("/sign-in", data={"key": api.key, "next": "/console/skills?q=pdf"})
    assert signed_in.headers["location"] == "/console/skills?q=pdf"
    cookie = signed_in.headers["set-cookie"]
    assert {"httponly", "samesite=lax", "path=/console"} <= set(cookie.lower().split("; "))
    assert api.key not in cookie
    assert "default-src 'none'; script-src 'self'" in console.get("/skills").headers["content-security-policy"]


@pytest.mark.parametrize("elsewhere", ["https://example.test/console/a", "//example.test", "/console/a\r\nx: y"])
def test_signing_in_never_leads_to_another_site(visit, api, elsewhere):
    assert visit().post("/sign-in", data={"key": api.key, "next": elsewhere}).headers["location"] == "/console/skills"


def test_an_altered_cookie_and_a_signed_out_one_open_nothing(visit, api):
    console = visit(api)
    cookie = console.cookies["skillyard_console"]
    altered = cookie[:30] + ("A" if cookie[30] != "A" else "B") + cookie[31:]
    assert visit().get("/skills", headers={"cookie": f"skillyard_console={altered}"}).status_code == 303
    assert console.get(f"{api.url}/v1/skills", headers={"cookie": f"skillyard_console={cookie}"}).status_code == 401
    console.post("/sign-out", data={"csrf": console.token})
    assert console.get("/skills").status_code == 303


def test_a_form_needs_this_visits_token_and_this_origin(visit, api):
    api.post("/skills", files={"files": skill_zip()})
    console, other = visit(api), visit(api)
    token = {"csrf": console.token}
    forged = [
        console.post("/skills/demo/delete"),
        console.post("/skills/demo/delete", data={"csrf": other.token}),
        console.post("/skills/demo/delete", data=token, headers={"origin": "http://127.0.0.1:1"}),
        console.post("/skills/demo/delete", data=token, headers={"sec-fetch-site": "same-site"}),
        console.post("/skills", files={"files": skill_zip("forged")}),
        console.post("/sign-in", data={"key": api.key}, headers={"sec-fetch-site": "cross-site"}),
    ]
    assert [reply.status_code for reply in forged] == [403] * 6
    assert [skill["name"] for skill in api.get("/skills")["data"]] == ["demo"]
    assert console.post("/skills/demo/delete", data=token, headers={"origin": api.url}).status_code == 303
    assert api.get("/skills")["data"] == []


def test_every_page_but_signing_in_names_the_scope_that_it_needs():
    from skillyard.console.pages import blobs, containers, runs, sessions, skills
    from skillyard.projects.callers import Permission

    for handler in (route for pages in (blobs, containers, runs, sessions, skills) for route in pages.routes):
        changes = "POST" in handler.http_methods and not min(handler.paths).endswith("/query")
        assert handler.opt["needs"] in ((Permission.RUN, Permission.PUBLISH) if changes else tuple(Permission))


def test_the_keys_project_and_scopes_apply(visit, api, server):
    skill = api.post("/skills", files={"files": skill_zip()})
    assert visit(server.project()).get(f"/skills/{skill['id']}").status_code == 404
    reader = visit(server.project(api.project, ["read"]))
    assert "Delete skill" not in reader.get("/skills/demo").raise_for_status().text
    assert reader.post("/skills/demo/delete", data={"csrf": reader.token}).status_code == 403
    publisher = visit(server.project(api.project, ["publish"]))
    assert "/console/sessions" not in publisher.get("/skills/demo").raise_for_status().text
    assert {publisher.get(path).status_code for path in ("/sessions", f"/artifacts/{skill['digest']}")} == {403}


@pytest.mark.parametrize(
    ("path", "advice"), [("skills", "skills publish"), ("containers", "containers create"), ("sessions", "Start a run")]
)
def test_an_empty_page_says_what_to_do_next(visit, api, path, advice):
    assert advice in visit(api).get(f"/{path}").text


def test_every_link_from_a_full_project_leads_to_a_page(visit, story):
    console, pages, pending = visit(story.api), {}, {"/skills"}
    while pending:
        reply = console.get(path := pending.pop())
        assert reply.status_code == 200, (path, reply.text)
        pages[path] = reply.text if reply.headers["content-type"].startswith("text/html") else ""
        links = re.findall(r'(?:href|src)="/console(/[^"#]*)', pages[path])
        pending |= {re.sub(r"\?at=.*", "", html.unescape(link)) for link in links} - pages.keys()
    session = f"/sessions/{story.id}"
    assert {f"{session}/steps/2", f"/containers/{story.container_id}/network"} <= pages.keys()
    summary, dropped = pages[session].split("What was dropped")[:2]
    assert f"Summary so far. {FACT}" in summary
    assert "And much more besides." in dropped.partition("</section>")[0]


def test_a_running_session_says_when_there_is_no_news_and_can_be_stopped(visit, api, model_server):
    console, gate = visit(api), Gate()
    form = {"task": (None, "Wait."), "model": (None, model_server.script(stall(gate)).name)}
    started = console.post("/run", files=form, headers={"x-csrf-token": console.token})
    gate.reached.wait(60)
    page = console.get(api.url + started.headers["location"]).text
    more = page
    while more:
        news = api.url + html.unescape(re.search('data-news="(.+?)"', more)[1])
        more = console.get(news).text
    console.post(api.url + re.search('action="(.+/cancel)"', page)[1], data={"csrf": console.token})
    assert "cancelled" in (last := console.get(news).text)
    assert "data-news" not in last


def test_sessions_are_found_by_status_and_by_words(visit, api, model_server):
    for text, answer in (("Chart <b>it</b>.", fail(401)), ("Chart that.", "Done.")):
        api.http.post("/responses", json={"model": model_server.script(answer).name, "input": text, "store": True})
    untitled, console = api.post("/conversations", {})["id"], visit(api)

    page = console.get("/sessions?search=chart&status=failed").text
    assert "Chart &lt;b&gt;it" in page and "Chart that." not in page
    assert "No session matches" in console.get("/sessions?search=absent&status=").text
    assert {console.get(f"/sessions/{untitled}{part}").status_code for part in ("", "/erase")} == {200}


def test_a_run_that_is_refused_leaves_no_uploaded_file(visit, api):
    console = visit(api)
    form = {"task": (None, "Go."), "model": (None, "m"), "skill:absent": (None, "on"), "files": ("a.txt", b"a")}
    reply = console.post("/run", files=form, headers={"x-csrf-token": console.token})
    assert (reply.status_code, api.get("/files")["data"]) == (404, [])


def test_files_are_previewed_by_kind_and_never_served_as_pages(visit, api):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["<b>", 0.1 + 0.2, 7])
    book.save(saved)
    cases = {
        "a.xlsx": (saved.getvalue(), '<td>&lt;b&gt;</td><td class="figure">0.3</td><td class="figure">7</td>'),
        "bad.xlsx": (b"PK\3\4 cut short", "damaged, encrypted or too large"),
        "a.csv": ("Title\nort;preis\nKöln;1,5\nBonn;2\n".encode("cp1252"), '<td>Köln</td><td class="figure">1,5</td>'),
        "b.csv": ("ort;preis\nKöln;1,5\nBonn;2\n".encode("cp1252"), "<li>/mnt/data/b.csv is not UTF-8"),
        "b.xls": (b"sep=^\nk^v\nx^1\n", '<td>x</td><td class="figure">1</td>'),
        "long.txt": ("€".encode() * 100_000, "€</pre>"),
        "wide.txt": ("rm \u202egnp.exe\x1b".encode("utf-16"), r"rm \u202egnp.exe\x1b"),
        "a.bin": (b"\0\1", "not text"),
        "a.html": (b"<script>", "&lt;script&gt;"),
    }
    console, box = visit(api), Box.create(api)
    for name, (content, shown) in cases.items():
        file = box.put(name, content)
        assert shown in console.get(f"{box.path}/files/{file['id']}").text, name
    headers = console.get(f"/artifacts/{file['digest']}/content", params={"name": "a.html"}).headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"].startswith("attachment")


def test_a_skills_page_lists_its_dependencies_as_text(visit, api):
    archive = skill_zip(files={"requirements.txt": "leaf<2\n<script>\n"})
    api.post("/skills", files={"files": ("demo.zip", archive)})
    shown = visit(api).get("/skills/demo").text
    assert '<dt>Python</dt><dd class="lines">leaf&lt;2</dd>' in shown
    assert '<dt>Unknown</dt><dd class="lines">&lt;script&gt;</dd>' in shown


def test_a_query_shows_its_cautions_and_a_table_can_be_dropped(visit, api):
    console, box = visit(api), Box.create(api)
    api.post(f"{box.path}/tables", files={"file": ("t.csv", "n,m\n5,$1\n<b>,$2\n")})
    headers = {"x-csrf-token": console.token}
    assert "· $" in console.get(f"{box.path}/tables").text
    shown = console.post(f"{box.path}/query", data={"query": "SELECT sum(n) FROM t"}, headers=headers).text
    assert "&lt;b&gt;" in shown and "null_values" in shown
    console.post(f"{box.path}/tables/drop", data={"name": "t"}, headers=headers)
    assert api.get(f"{box.path}/tables")["tables"] == []


def test_markdown_links_lead_outside_or_to_the_skills_own_files_and_nowhere_else():
    text = (
        "[a](https://example.test) [b](docs/a%20b.md#Top) [c](/console/sign-out) [d](data:text/html,x) ![e](a.png) "
        "![f](https://example.test/f.png) [![g](https://example.test/g.png)](#é) ![h](b.png?raw=true)\n# É!\n# `é`"
    )
    resolve = SimpleNamespace(link={"docs/a b.md": "/own"}.get, image={"b.png": "/picture"}.get)
    rendered, outside = render_markdown(text, resolve), ["https://example.test", "https://example.test/f.png"]
    assert re.findall('href="(.*?)"', rendered) == [outside[0], "/own#heading-top", outside[1], "#heading-%C3%A9"]
    assert re.findall('(?:src|id)="(.*?)"', rendered) == ["/picture", "heading-é", "heading-é-1"]
    assert re.findall('(?:href|src|id)="(.*?)"', render_markdown(text)) == outside


def test_the_files_page_deletes_a_folder_that_it_does_not_list(visit, api, box):
    box.run("mkdir -p node_modules/a ~/.local; touch node_modules/a/b kept")
    console = visit(api)
    assert f"{box.path}/delete-path" in console.get(box.path).text

    def delete(path):
        return console.post(f"{box.path}/delete-path", data={"csrf": console.token, "path": path})

    assert [delete(path).status_code for path in ("node_modules", "~/.local", "..", "")] == [303, 303, 400, 400]
    assert "stores nothing at /mnt/data/node_modules" in delete("node_modules").text
    assert box.run("ls -A; test ! -e ~/.local") == "kept\n"


def test_the_snapshots_page_prunes_and_says_so(visit, api, box):
    (old,), _ = (box.exec(f"echo {n} > a")["artifacts"] for n in range(2))
    console = visit(api)
    assert f"{box.path}/prune" in console.get(f"{box.path}/snapshots").text
    page = console.post(f"{box.path}/prune", data={"csrf": console.token}, follow_redirects=True)
    assert "1 earlier capture deleted" in page.text
    assert "was pruned" in console.get(f"{box.path}/files/{old['file_id']}").text

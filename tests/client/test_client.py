"""The client against a real server."""

import asyncio
import io
import json
import threading

import pytest

from skillyard import AsyncClient, Client
from skillyard.client.errors import CommandFailed, InvalidRequest, NotFound, PublishFailed, RunFailed
from tests.rigs.model_server import fail, shell
from tests.rigs.packages import skill_files, write_files


@pytest.fixture
def client(api):
    with Client(api.url, api.key, on_warning=lambda notice: pytest.fail(notice.message)) as client:
        yield client


def script_at(path):
    path.write_text("#!/bin/sh\necho ran\n")
    path.chmod(0o755)
    return path


def test_a_folder_of_skills_is_published_versioned_and_pulled(client, tmp_path):
    top = write_files(tmp_path / "skills", skill_files("one", {"a.txt": "1\n"}) | {"bad/SKILL.md": "No front matter."})
    with pytest.raises(PublishFailed, match="skills/bad: ") as failed:
        client.skills.publish(top)
    assert [outcome.status for outcome in failed.value.outcomes] == ["failed", "created"]

    (top / "one/a.txt").write_text("2\n")
    (outcome,) = client.skills.publish(top / "one")
    assert (outcome.status, outcome.version, outcome.default_version) == ("updated", "2", "1")
    assert "+2" in client.skills.diff("one").files[0].patch
    assert client.skills.promote("one", 2).digest == outcome.digest
    client.skills.pull("one", tmp_path / "old", version=1)
    assert (tmp_path / "old/a.txt").read_text() == "1\n"

    with client.containers.create(skills="one@1") as box:
        assert box.exec("cat /skills/one/a.txt").stdout == "1\n"
        assert "/skills/one/SKILL.md" in box.load_skills(["one"]).context
        with box.fork() as fork:
            assert fork.exec("cat /skills/one/a.txt").stdout == "2\n"
        box.exec("echo forked > a")
        with box.fork() as fork:
            forked = max(box.snapshots(), key=lambda snapshot: snapshot.id)
            box.exec("rm a")
            box.prune()
            assert forked not in list(box.snapshots()) and fork.exec("cat a").stdout == "forked\n"
    assert list(client.containers.list()) == []


def test_files_go_in_and_out_and_commands_report_how_they_ended(client, tmp_path):
    folder = write_files(tmp_path / "in", {f"deep/{n}.txt": str(n) for n in range(120)})
    with client.containers.create("box", files=[folder, script_at(tmp_path / "go.sh")]) as box:
        assert len(list(box.files.list("in"))) == 120
        box.files.write("note é.txt", "é")
        result = box.exec(["./go.sh", "cat - note* > in/$OUT"], env={"OUT": "out.txt"}, stdin="caf")
        assert (result.stdout, client.artifacts.read(result.artifacts[0])) == ("ran\n", "café".encode())
        assert client.artifacts.download(result.artifacts[0], tmp_path).name == "out.txt"
        assert list(box.files.download("in/deep/7.txt", f"{tmp_path}/new/")) == [tmp_path / "new/7.txt"]
        with box.fork() as fork:
            assert (fork.name, fork.exec("./go.sh").stdout) == ("box-fork", "ran\n")

        with pytest.raises(CommandFailed, match=r"exited with 3\.\nno good") as failed:
            box.exec(["true", "echo no good >&2; exit 3"])
        assert failed.value.result.exit_code == 3
        with pytest.raises(CommandFailed, match="-l: command not found"):
            box.exec(["ls", "-l"])
        assert box.exec("sleep 60", timeout=0.05, check=False).exit_code is None
        assert box.exec("sleep 60", yield_after=0.05).status == "yielded"
        with pytest.raises(CommandFailed, match="exited with 3"):
            box.exec(["sleep 60", "exit 3"], yield_after=0.5, parallel=True)

        box.files.delete("go.sh")
        with pytest.raises(NotFound, match=r"/mnt/data/go\.sh"):
            client.containers.get("box").files.read("go.sh")
        with pytest.raises(InvalidRequest, match="outside /mnt/data"):
            box.files.write("../x", "")
    with pytest.raises(FileNotFoundError):
        client.containers.create(files=tmp_path / "missing")
    assert list(client.containers.list()) == []


def test_output_arrives_while_the_command_runs(client):
    class Seen(Exception):
        pass

    def stop(text):
        raise Seen(text)

    with client.containers.create() as box, pytest.raises(Seen, match="early"):
        box.exec("echo early >&2; sleep 1000", timeout=1000, on_stderr=stop)


def test_a_run_is_stored_exported_imported_and_continued(api, client, model_server, tmp_path):
    script = model_server.script(shell("mkdir out; ./go.sh > out/a.txt"), "Done.", shell("cat out/a.txt"), "Again.")
    words = []
    files = script_at(tmp_path / "go.sh")
    response = client.run("Go.", model=script.name, files=files, store=True, on_text=words.append, metadata={"a": "b"})
    assert "".join(words) == response.output_text == "Done."
    assert [path.read_text() for path in client.artifacts.download_all(response.artifacts, tmp_path)] == ["ran\n"]
    assert client.openai.responses.retrieve(response.id).metadata == {"a": "b"}
    (origin,) = client.sessions.artifacts(response.session_id)
    assert origin.path == "/mnt/data/out/a.txt"

    with pytest.raises(InvalidRequest, match="names a folder"):
        client.sessions.export(response.session_id, f"{tmp_path}/exports/")
    archive = client.sessions.export(response.session_id, tmp_path / "session.tar")
    with Client(api.url, api.server.project().key) as other:
        imported = other.sessions.import_(archive)
        queued = other.run("More.", model=script.name, previous=imported.last_response_id, background=True)
        assert other.responses.wait(queued.id).output_text == "Again."
    assert "ran" in script.requests[-1].results[-1]
    assert client.sessions.delete(response.session_id, files=True).erased
    assert list(client.sessions.list()) == list(client.files.list()) == []


def test_a_failed_run_raises_and_leaves_no_upload(client, model_server, tmp_path):
    script = model_server.script(shell("true"), fail(400))
    with pytest.raises(RunFailed) as failed:
        client.run("Go.", model=script.name, files=script_at(tmp_path / "go.sh"), on_event=lambda _: None)
    assert failed.value.response.status == "failed"
    assert list(client.files.list()) == []
    with pytest.raises(InvalidRequest, match="uses a `container` as it is"):
        client.run("Go.", container="cntr_1", skills=["one"])


def test_the_async_client_runs_side_by_side_and_reads_files_off_the_loop(api, tmp_path):
    readers, heard = set(), []

    class Watched(io.BytesIO):
        def read(self, size=-1):
            readers.add(threading.current_thread())
            return super().read(size)

    async def hear(text):
        heard.append(text)

    async def story():
        async with AsyncClient(api.url, api.key) as client, await client.containers.create() as box:
            await box.tables.import_(("n.csv", Watched(b"n\n1\n2\n")), name="numbers", primary_key=["n"])
            rows, _, _ = await asyncio.gather(
                box.tables.query("SELECT sum(n) AS total FROM numbers WHERE n > ?", [0]),
                box.exec("echo a", on_stdout=hear),
                box.files.upload(write_files(tmp_path / "in", {"a/b.json": "1"})),
            )
            assert (rows.dicts(), heard) == ([{"total": 3}], ["a\n"])
            await box.files.download("in", tmp_path / "out")
            assert [each.id async for each in client.openai.containers.list()] == [box.id]

    asyncio.run(story())
    assert json.loads((tmp_path / "out/a/b.json").read_text()) == 1
    assert readers and threading.current_thread() not in readers


def test_a_feed_with_an_unused_label_warns_and_no_repr_shows_a_secret(api):
    with Client(api.url, api.key) as client, pytest.warns(UserWarning, match="No skill has the label 'stabel'"):
        feed = client.feeds.create(label="stabel")
        key, endpoint = client.keys.create("run"), client.webhooks.create("https://app.test/hook")
    for record, secret in ((feed, feed.url), (key, key.secret), (endpoint, endpoint.signing_secret)):
        assert record.id in repr(record) and secret not in repr(record)


def test_a_local_path_may_start_with_the_home_folder(client, tmp_path, monkeypatch):
    home = write_files(tmp_path / "home", skill_files("one") | {"a.csv": "a\n1\n"})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    client.skills.publish("~/one")
    client.skills.pull("one", "~/pulled")
    client.skills.sync("~/synced")
    with client.containers.create(files="~/a.csv") as box:
        box.tables.import_("~/a.csv", name="again")
        (file,) = box.files.upload("~/a.csv", "b.txt")
        box.files.download("b.txt", "~")
        client.artifacts.download(file, "~/c.txt")
        client.artifacts.download_all([file], "~/all")
        assert {path.name for path in home.iterdir()} == {"one", "a.csv", "pulled", "synced", "b.txt", "c.txt", "all"}

        (tmp_path / "~").write_text("A file of that name is not the home folder.")
        assert [each.path for each in box.files.upload("~")] == ["/mnt/data/~"]

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillyard_workers.guest.layout import HOME
from tests.rigs.containers import Box, refusal
from tests.rigs.indexes import package_name
from tests.rigs.model_server import Gate, shell, stall
from tests.rigs.service import eventually
from tests.rigs.story import STAMP, acting, export, publish, respond


def write(box, text):
    """The result of a command that makes a new version of one file."""
    return box.exec(f"echo {text} > notes.txt")


def prune(box, **body):
    return box.api.post(f"{box.path}/prune", body or None)


def is_stored(api, result):
    return api.http.head(f"/artifacts/{result['artifacts'][0]['digest']}").status_code == 200


def test_pruning_keeps_the_newest_captures_explicit_snapshots_forks_and_skills(api):
    box = Box.create(api, skills=[{"type": "skill_reference", "skill_id": (skill := publish(api))["id"]}])
    api.delete(f"/skills/{skill['id']}")
    long_output = box.exec("seq 20000")["output"][0]["stdout_digest"]
    first, saved = write(box, "first"), write(box, "saved")
    snapshot = box.snapshot()
    forked, fourth, fifth = (write(box, text) for text in ("forked", "fourth", "fifth"))
    fork = Box.create(api, snapshot=forked["snapshot"])
    versions = [first, saved, forked, fourth, fifth]

    assert prune(box, keep=100)["pruned_captures"] == 0
    pruned = prune(box, keep=2)
    assert pruned["kept_captures"] == 2 and pruned["freed_bytes"] > 0
    assert f"held by {fork.id}, this container's snapshots," in pruned["warnings"][0]["message"]
    assert [is_stored(api, version) for version in versions] == [False, True, True, True, True]
    assert (prune(box)["pruned_captures"], prune(box)["pruned_captures"]) == (1, 0)
    assert [is_stored(api, version) for version in versions] == [False, True, True, False, True]

    assert box.run(f"cat notes.txt; {STAMP} it") == "fifth\nstamped it\n"
    assert fork.run("cat notes.txt") == "forked\n"
    assert Box.create(api, snapshot=snapshot).run("cat notes.txt") == "saved\n"
    assert box.download(long_output).endswith(b"20000\n")

    gone = api.http.get(f"{box.path}/files/{first['artifacts'][0]['file_id']}/content")
    assert refusal(gone) == (404, "container_file_pruned")
    assert "pruned" in api.http.post("/containers", json={"name": "x", "snapshot": first["snapshot"]}).text
    told = [event["body"] for event in box.events() if event["type"] == "container.pruned"]
    assert told[-1] == {"reason": "request", "pruned_captures": 1, "kept_captures": 1} and len(told) == 2
    assert api.http.post(f"{box.path}/prune", json={"keep": 0}).status_code == 400


@pytest.mark.slow
def test_pruning_keeps_a_containers_build(builder, index):
    index.add(name := package_name(), "1.0")
    box = Box.create(builder, packages={"python": [name]})
    write(box, "old")
    write(box, "new")
    assert prune(box)["pruned_captures"] == 1
    assert all(map(box.download, builder.get(f"{box.path}/skills")["packages"]["build"].values()))


def test_a_fork_of_a_kept_snapshot_gets_attributes_that_were_kept(box):
    box.run("echo same > a; chmod 600 a")
    snapshot = box.snapshot()
    box.run("chmod 640 a")
    box.run("echo other > a")
    prune(box)
    assert Box.create(box.api, snapshot=snapshot).run("stat -c %a a") == "600\n"


def test_a_stored_session_keeps_its_files_even_while_it_runs_and_an_unstored_one_does_not(api, box, model_server):
    here = {"type": "container_reference", "container_id": box.id}
    unstored = respond(api, acting(model_server, shell("echo unstored > notes.txt"), "Done."), "Go.", here, store=False)
    write(box, "between")
    assert prune(box)["warnings"] == []
    assert not is_stored(api, unstored) and api.get(f"{box.path}/snapshots")["data"] == []

    gate = Gate()
    turns = shell("echo one > notes.txt"), shell("echo two > notes.txt"), shell("true") + stall(gate), "Done."
    with ThreadPoolExecutor() as pool:
        running = pool.submit(respond, api, acting(model_server, *turns), "Go.", here)
        assert gate.reached.wait(60)
        during = prune(box)
        gate.open()
    after = prune(box)
    assert during["pruned_captures"] == 0 and after["pruned_captures"] >= 2
    assert f"still held by {running.result()['session_id']}" in after["warnings"][0]["message"]
    assert b"one\n" in export(api, running.result()["session_id"])


@pytest.mark.slow
@pytest.mark.parametrize("database", [None, pytest.param("postgres", marks=pytest.mark.services)])
def test_pruning_unlocks_a_project_over_its_quota_and_a_setting_does_it_by_age(start_server, database, request):
    url = request.getfixturevalue(database).database() if database else ""
    server = start_server(project_max_bytes=1_000_000, database_url=url, secret_key=secrets.token_hex(32))
    box = Box.create(server.api)
    while (
        reply := server.api.http.post(f"{box.path}/files", files={"file": ("a", secrets.token_bytes(300_000))})
    ).is_success:
        pass
    assert refusal(reply) == (429, "insufficient_quota") and "/prune" in reply.text
    assert prune(box)["freed_bytes"] >= 900_000
    box.run("rm a; mkdir -p out/.git; for f in out/big out/.git/big ~/big; do head -c 1200000 /dev/urandom >$f; done")

    eventually(lambda: (stored := server.api.get("/usage")["storage"])["used"] > stored["limit"] == 1_000_000)
    assert "containers delete-files" in server.api.http.post(f"{box.path}/exec", json={"commands": ["true"]}).text
    assert "1.2 MB  /mnt/data/out/big" in server.api.cli("containers", "list-files", box.id).stdout
    assert server.api.cli("containers", "delete-files", box.id, "out/big").stdout == "Deleted /mnt/data/out/big\n"
    assert prune(box)["freed_bytes"] >= 1_200_000
    unlisted = server.api.cli("containers", "delete-files", box.id, "-r", "out", "~/big")
    assert unlisted.stdout == f"Deleted /mnt/data/out\nDeleted {HOME}/big\n"
    assert prune(box)["freed_bytes"] >= 2_400_000

    old, new = write(box, "old"), write(box, "new")
    server.restart(container_history_seconds=1)
    box = box.through(server.api)
    eventually(lambda: not is_stored(server.api, old))
    assert box.status == "sleeping" and box.events()[-1]["body"]["reason"] == "age"
    assert is_stored(server.api, new) and box.run("cat notes.txt") == "new\n"
    assert server.admin("check").returncode == 0

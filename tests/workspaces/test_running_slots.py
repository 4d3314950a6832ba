from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillyard.workspaces.eviction import Occupant, choose
from tests.rigs.service import eventually

USES = {"i": "idle", "j": "jobs", "o": "operations"}


@pytest.mark.parametrize(
    ("occupants", "chosen"),
    [
        ("aj ai ai", 1),
        ("aj ao", None),
        ("bi ci ci", 1),
        ("bi aj aj aj", None),
        ("bi ci di aj", 0),
        ("bo bj bj ci", 3),
        ("bo bj bj aj", 1),
        ("bj bj aj", None),
        ("bo bo", 0),
        ("bo bo bo aj", None),
        ("bo cj", None),
    ],
)
def test_which_container_makes_room_for_project_a(occupants, chosen):
    """Each occupant is a project and a use, the longest unused first."""
    listed = [Occupant(str(n), project, USES[use], n) for n, (project, use) in enumerate(occupants.split())]
    found = choose("a", listed, Counter(each.project for each in listed), limit=len(listed))
    assert found == (None if chosen is None else listed[chosen])


@pytest.mark.slow
def test_a_project_that_is_busy_in_every_slot_does_not_keep_another_out(start_server):
    server = start_server(max_running_containers=3, warm_containers=0)
    greedy, second, third = server.project(), server.project(), server.project()

    def create(api):
        return "/containers/" + api.post("/containers", {"name": "box"})["id"]

    def shell(api, box, command, **options):
        return api.post(f"{box}/exec", {"commands": [command], **options})

    def refused():
        reply = greedy.http.post("/containers", json={"name": "one more"})
        return reply.status_code, reply.json()["error"]["code"]

    def start_command(threads):
        box = create(greedy)
        call = threads.submit(shell, greedy, box, "echo kept > file; until [ -e stop ]; do sleep 0.05; done")
        eventually(lambda: greedy.get(f"{box}/files")["data"])
        return box, call

    with_job = create(greedy)
    shell(greedy, with_job, "sleep 999", yield_ms=0)
    with ThreadPoolExecutor(2) as threads:
        (older, cut_off), (newer, going_on) = start_command(threads), start_command(threads)
        assert refused() == (429, "containers_busy")

        # The job gives way first, and the slot is not taken back although its new container is idle.
        box = create(second)
        shell(second, box, "touch /tmp/mark")
        assert refused() == (429, "containers_busy")
        assert shell(second, box, "ls /tmp")["output"][0]["stdout"] == "mark\n"
        shell(second, box, "sleep 999", yield_ms=0)

        # A project with no slot gets one even from a command.
        last = create(third)
        assert shell(third, last, "echo in")["output"][0]["stdout"] == "in\n"
        eventually(lambda: cut_off.done() or going_on.done())
        if going_on.done():
            (older, cut_off), (newer, going_on) = (newer, going_on), (older, cut_off)
        assert cut_off.result()["status"] == "interrupted"
        shell(greedy, newer, "touch stop")
        assert going_on.result()["status"] == "completed"
    third.delete(last)
    assert shell(greedy, older, "cat file")["output"][0]["stdout"] == "kept\n"
    assert [warning["code"] for warning in shell(greedy, with_job, "true")["warnings"]] == ["container_woke"]

"""What the contract suite cannot see: the engine's side of a container, and other engines behind the same socket."""

import os

import pytest

from tests.rigs.containers import Box, refusal
from tests.rigs.service import eventually

pytestmark = pytest.mark.services


@pytest.fixture
def start_on_docker(start_server, engine, base_image):
    settings = {"runtime": "docker", "docker_url": engine.url, "images": {"default": base_image}, "warm_containers": 0}
    return lambda **changes: start_server(**settings | changes)


def sandboxes(engine):
    return engine.client.api.containers(all=True, filters={"label": "skillyard.installation"})


def test_a_container_takes_nothing_from_the_host_and_logs_nothing(start_on_docker, engine, base_image):
    before = {each["Id"] for each in sandboxes(engine)}
    box = Box.create(start_on_docker().api)
    box.run("echo private")

    (mine,) = [engine.client.api.inspect_container(each) for each in sandboxes(engine) if each["Id"] not in before]
    assert {mount["Type"] for mount in mine["Mounts"]} == {"volume"}
    assert mine["HostConfig"]["NetworkMode"] == "none"
    assert mine["LogPath"] == ""
    assert engine.client.images.get(base_image).id in str(box.events())


def test_a_killed_service_leaves_no_container_and_loses_no_file(start_on_docker, engine):
    before = len(sandboxes(engine)), len(engine.client.volumes.list())
    server = start_on_docker()
    box = Box.create(server.api)
    box.run("echo kept > note; sleep 600 &")

    server.kill()

    eventually(lambda: (len(sandboxes(engine)), len(engine.client.volumes.list())) == before, 90)
    server.restart()
    assert box.run("cat note") == "kept\n"


def test_a_request_can_name_only_the_images_of_the_settings(start_on_docker, base_image, tools_image):
    api = start_on_docker(images={"default": base_image, "tools": tools_image}).api

    assert Box.create(api, image="tools").run("node -p 6*7") == "42\n"
    assert refusal(api.http.post("/containers", json={"name": "x", "image": tools_image})) == (400, "image_not_found")


def test_a_missing_image_is_told_with_its_remedy(start_on_docker):
    server = start_on_docker(images={})

    reply = server.api.http.post("/containers", json={"name": "x"})

    assert reply.status_code == 503
    assert "docker build --target standard" in reply.text + server.log


def test_a_missing_engine_makes_the_service_unready(start_server, tmp_path):
    server = start_server(runtime="docker", docker_url=f"unix://{tmp_path}/absent.sock")

    eventually(lambda: server.api.http.get(f"{server.url}/readyz").json()["checks"]["runtime"] == "failed")
    assert "absent.sock" in server.log


@pytest.mark.parametrize("kind", ["podman", "gvisor"])
def test_the_runtime_works_on(request, start_on_docker, kind):
    settings = {"docker_url": request.getfixturevalue("podman")} if kind == "podman" else {"docker_runtime": "runsc"}
    box = Box.create(start_on_docker(**settings).api)
    content = b"\x10\x11" + os.urandom(3 << 20)  # It begins with the keys that detach from a container.
    box.put("in", content)

    (copy,) = box.exec("cp in /tmp/copy && cp /tmp/copy out")["artifacts"]
    (late,) = box.exec("setsid sleep 600 & sleep 600", timeout_ms=1000)["output"]

    assert box.download(copy["digest"]) == content
    assert late["outcome"] == {"type": "timeout"}
    eventually(lambda: box.run("pgrep --count --exact sleep; true") == "0\n")
    assert box.run("id -u; grep -c : /proc/net/dev; touch /skills/x /usr/x 2>&1 | wc -l") == "1000\n1\n2\n"
    assert (box.run("uname -r") == f"{os.uname().release}\n") == (kind == "podman")
    box.api.delete(box.path)

"""What the contract suite cannot see: the cluster's side of a container."""

import json

import pytest

from skillyard_workers.channel.errors import CannotIsolate
from skillyard_workers.runtimes.kubernetes.manifest import Placement
from skillyard_workers.runtimes.kubernetes.pods import Pods
from skillyard_workers.runtimes.kubernetes.runtime import KubernetesRuntime
from skillyard_workers.runtimes.pool import Sandboxes
from skillyard_workers.runtimes.protocol import Image, Spec
from tests.rigs.containers import Box
from tests.rigs.service import eventually

pytestmark = pytest.mark.services

NAMESPACE = "runtime"


@pytest.fixture(scope="module")
def settings(cluster, base_image):
    return {
        "env": {"KUBECONFIG": str(cluster.kubeconfig)},
        "runtime": "kubernetes",
        "kubernetes_namespace": cluster.make_namespace(NAMESPACE),
        "images": {"default": cluster.load(base_image)},
        "warm_containers": 0,
    }


@pytest.fixture(scope="module")
def api(start_module_server, settings):
    return start_module_server(**settings, kubernetes_scheduling={"nodeSelector": {"kubernetes.io/os": "linux"}}).api


@pytest.fixture
def box(api):
    box = Box.create(api)
    yield box
    api.delete(box.path)


def pod_of(cluster, box):
    uid = box.run("id -u").strip()
    (pod,) = [pod for pod in cluster.get("pods", "-n", NAMESPACE) if f":{uid}:" in str(pod["metadata"]["annotations"])]
    return pod


def test_a_pod_has_limits_and_no_token_and_logs_nothing(cluster, box):
    box.run("echo private; echo private >&2; echo private > file")
    pod = pod_of(cluster, box)

    assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == str(1 << 30)
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert box.run("whoami; find /run/secrets /var/run/secrets -type f 2>/dev/null; true") == "sandbox\n"
    assert cluster.kubectl("logs", "-n", NAMESPACE, pod["metadata"]["name"]) == ""


def test_a_cluster_without_network_policy_carries_no_traffic_to_or_from_a_pod(cluster, box, api, base_image):
    service = f"http://{cluster.offer(api.server.settings['port'])}/healthz"
    fetch = "curl --silent --max-time 5 --output /dev/null"
    ordinary = ["run", "ordinary", "-n", NAMESPACE, "--rm", "--attach", "--restart=Never", f"--image={base_image}"]
    cluster.kubectl(*ordinary, "--", *fetch.split(), service)
    box.run("python3 -m http.server 8000 >/dev/null 2>&1 &")
    box.run("until curl --silent --output /dev/null 127.0.0.1:8000; do sleep 0.1; done")
    address = pod_of(cluster, box)["status"]["podIP"]

    assert box.run(f"{fetch} {service} || echo unreachable") == "unreachable\n"
    assert cluster.namespaces.run("sh", "-c", f"{fetch} {address}:8000 || echo unreachable") == "unreachable\n"


def test_a_deleted_pod_comes_back_from_its_last_capture(cluster, box):
    box.run("echo captured > before")
    name = pod_of(cluster, box)["metadata"]["name"]

    with box.stream("echo lost > during; echo started; sleep 600") as events:
        assert any("started" in json.dumps(event) for event in events)
        cluster.kubectl("delete", "pod", "-n", NAMESPACE, name)
        told = json.dumps(list(events))

    assert "interrupted" in told
    assert box.run("cat before; ls") == "captured\nbefore\n"


def test_a_warm_pod_serves_one_container_and_is_replaced(cluster, start_server, settings):
    namespace = cluster.make_namespace("warm")
    server = start_server(**settings | {"kubernetes_namespace": namespace, "warm_containers": 1})

    def names():
        return {pod["metadata"]["name"] for pod in cluster.get("pods", "-n", namespace)}

    eventually(lambda: "skillyard_warm_sandboxes 1" in server.api.http.get(f"{server.url}/metrics").text, 120)
    (warm,) = names()
    box = Box.create(server.api)
    box.run("echo mine > marker")
    assert cluster.kubectl("exec", "-n", namespace, warm, "--", "cat", "/mnt/data/marker") == "mine\n"

    server.api.delete(box.path)
    eventually(lambda: len(names()) == 1 and warm not in names(), 120)
    server.stop()
    assert names() == set()


def test_a_full_cluster_refuses_new_containers_and_the_service_stays_ready(cluster, start_server, settings):
    namespace = cluster.make_namespace("full")
    cluster.kubectl("create", "quota", "none", "-n", namespace, "--hard=pods=0")
    cluster.kubectl("wait", "quota/none", "-n", namespace, "--for=jsonpath={.status.used.pods}=0", "--timeout=120s")
    server = start_server(**settings | {"kubernetes_namespace": namespace})

    reply = server.api.http.post("/containers", json={"name": "x"})

    assert reply.status_code in (429, 503)
    assert "exceeded quota" in reply.text + server.log
    assert server.api.http.get(f"{server.url}/readyz").status_code == 200


@pytest.mark.anyio
async def test_a_pod_that_cannot_cut_its_network_runs_nothing(cluster, settings):
    class WithoutNetAdmin(Pods):
        """As an admission webhook that strips capabilities would leave them."""

        async def create(self, pod):
            pod["spec"]["containers"][0]["securityContext"]["capabilities"]["add"].remove("NET_ADMIN")
            await super().create(pod)

    assert "CAP_NET_ADMIN" in await refused(WithoutNetAdmin(NAMESPACE, str(cluster.kubeconfig)), settings)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("namespace", "image", "placement", "cause"),
    [
        ("absent", None, {}, 'namespaces "absent" not found'),
        (NAMESPACE, "Not An Image", {}, "InvalidImageName"),
        (NAMESPACE, None, {"runtime_class": "absent"}, 'RuntimeClass "absent" not found'),
        (NAMESPACE, None, {"scheduling": {"nodeSelector": {"pool": "absent"}}}, "did not start in 10 s: Unschedulable"),
    ],
)
async def test_a_pod_that_cannot_start_is_explained(cluster, settings, namespace, image, placement, cause):
    seconds = 10 if "scheduling" in placement else 180
    assert cause in await refused(Pods(namespace, str(cluster.kubeconfig)), settings, image, seconds, **placement)


async def refused(pods, settings, image=None, seconds=180, **placement):
    """Why no sandbox could be had. No pod may be left."""
    runtime = KubernetesRuntime("refused", pods, Placement(**placement), seconds)
    with pytest.raises(CannotIsolate) as refusal:
        await Sandboxes(runtime, Spec(image=Image(reference=image or settings["images"]["default"]))).acquire()
    assert await runtime.list() == []
    return str(refusal.value)

"""A real Kubernetes cluster of one node, inside namespaces of its own.

It has no DNS and no kube-proxy, and its network plugin ignores NetworkPolicy: pods reach each other and the node.
"""

import contextlib
import json
import secrets
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.rigs import programs
from tests.rigs.namespaces import Namespaces

# Also the address of the `kubernetes` service, so that pods reach the API without kube-proxy.
NODE = "10.200.0.1"
PODS = "10.201.0.0/24"

# The kubelet writes these unless they hold its values already, and no namespace would contain the change.
_MACHINE_WIDE = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}

_CONTAINERD = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{folder}/network" }}
"""


class Cluster:
    def __init__(self, namespaces, engine):
        self._engine = engine
        self.namespaces = namespaces
        self._folder = namespaces.folder
        self._token = secrets.token_hex(16)
        self._loaded = set()

    def kubectl(self, *arguments, **options):
        return self.namespaces.run("kubectl", *arguments, **options)

    def helm(self, *arguments):
        return self.namespaces.run("helm", *arguments)

    def get(self, kind, *selectors):
        return json.loads(self.kubectl("get", kind, *selectors, "--output=json"))["items"]

    def make_namespace(self, name):
        self.kubectl("create", "namespace", name)
        self._wait_for_api(f"/api/v1/namespaces/{name}/serviceaccounts/default")
        return name

    def load(self, tag):
        """Puts an image that the Docker rig made on the node."""
        if tag not in self._loaded:
            importing = self.namespaces.command("ctr", "--namespace=k8s.io", "images", "import", "-")
            self._engine.send(tag, importing, self.namespaces.environment)
            self._loaded.add(tag)
        return tag

    def offer(self, port):
        """The address at which pods reach this port of the machine's loopback."""
        return f"{NODE}:{self.namespaces.outward(NODE, port)}"

    def start(self, pause, plugins):
        self._prepare_node()
        self._start_containerd(pause, plugins)
        self._start_api()
        self.load(pause)
        alone = [f"--kubeconfig={self._folder}/inside.json", "--leader-elect=false", "--secure-port=0"]
        self.namespaces.start("kube-scheduler", *alone)
        self.namespaces.start(
            "kube-controller-manager",
            *alone,
            f"--root-ca-file={self._folder}/apiserver.crt",
            "--flex-volume-plugin-dir=/run/volume-plugins",
            # A busy machine must not be taken for a dead node.
            "--controllers=*,-node-lifecycle-controller",
        )
        self._start_kubelet()
        self.kubectl("wait", "node/node", "--for=condition=Ready", "--timeout=180s")

    def _prepare_node(self):
        self.namespaces.in_memory("/var/lib")
        script = [
            "ip link add node type bridge",
            f"ip address add {NODE}/32 dev node",
            "ip link set node up",
        ]
        for setting, value in _MACHINE_WIDE.items():
            stand_in = f"/run/{Path(setting).name}"
            script += [f"echo {value} >{stand_in}", f"mount --bind {stand_in} /proc/sys/{setting}"]
        self.namespaces.run("bash", "-ec", "\n".join(script))
        root = Path("/sys/fs/cgroup")
        for hierarchy in [root] if (root / "cgroup.procs").exists() else root.iterdir():
            (hierarchy / self.namespaces.cgroup).mkdir(exist_ok=True)

    def _start_containerd(self, pause, plugins):
        addresses = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
        (self._folder / "network").mkdir()
        self._write("network/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
        settings = self._folder / "containerd.toml"
        settings.write_text(_CONTAINERD.format(folder=self._folder, pause=pause, plugins=plugins))
        self.namespaces.start("containerd", f"--config={settings}")

    def _start_api(self):
        folder = self._folder
        (folder / "tokens.csv").write_text(f"{self._token},tests,tests,system:masters")
        programs.run(programs.debian("openssl"), "genrsa", "-out", folder / "accounts.key")
        self.namespaces.start("etcd", "--data-dir=/run/etcd")
        self.namespaces.start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE}",
            "--secure-port=443",
            f"--service-cluster-ip-range={NODE[:-1]}0/24",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--service-account-issuer=tests",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
        )
        self.url = f"https://localhost:{self.namespaces.inward('127.0.0.1', 443)}"
        self._write_kubeconfig("inside.json", f"https://{NODE}")
        self.kubeconfig = self._write_kubeconfig("outside.json", self.url)
        self._wait_for_api("/readyz")

    def _start_kubelet(self):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupRoot": f"/{self.namespaces.cgroup}",
            "enforceNodeAllocatable": [],
            "evictionHard": {"memory.available": "1Mi"},
            "failCgroupV1": False,
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            "resolvConf": "",
            "volumePluginDir": "/run/volume-plugins",
        }
        self.namespaces.start(
            "kubelet",
            f"--config={self._write('kubelet.json', settings)}",
            f"--kubeconfig={self._folder}/inside.json",
            f"--node-ip={NODE}",
            "--hostname-override=node",
        )
        self._wait_for_api("/api/v1/nodes/node")

    def _wait_for_api(self, path):
        def answers():
            with contextlib.suppress(httpx.TransportError):
                headers = {"authorization": f"Bearer {self._token}"}
                return httpx.get(self.url + path, headers=headers, verify=False, trust_env=False).is_success

        self.namespaces.wait_for(f"the cluster's {path}", answers)

    def _write_kubeconfig(self, name, server):
        return self._write(
            name,
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "tests",
                "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
                "clusters": [{"name": "tests", "cluster": {"server": server, "insecure-skip-tls-verify": True}}],
                "users": [{"name": "tests", "user": {"token": self._token}}],
            },
        )

    def _write(self, name, content):
        (self._folder / name).write_text(json.dumps(content))
        return self._folder / name


def kubernetes_programs():
    specs = "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "kubernetes-helm"
    return programs.conda("kubelet", *specs).parent


@pytest.fixture(scope="session")
def cluster(engine):
    node = programs.unpacked("containernetworking-plugins", "catatonit")
    pause = engine.single("pause", node / "usr/bin/catatonit", 'ENTRYPOINT ["/pause", "-P"]')
    with tempfile.TemporaryDirectory(prefix="cluster-") as folder:
        environment = engine.namespaces.environment | {
            "PATH": f"{kubernetes_programs()}:{engine.namespaces.environment['PATH']}",
            "KUBECONFIG": f"{folder}/inside.json",
            "HOME": folder,
        }
        with contextlib.closing(Namespaces(Path(folder), environment, own_network=True)) as namespaces:
            cluster = Cluster(namespaces, engine)
            cluster.start(pause, node / "usr/lib/cni")
            yield cluster

"""The runtimes that need an engine, for the contract suite: each is a factory and an image."""

import secrets

import pytest


def _docker(url, image, **options):
    from skillyard_workers.runtimes.docker import DockerRuntime
    from skillyard_workers.runtimes.protocol import Image

    installation = secrets.token_hex(4)
    return lambda: DockerRuntime(installation, url=url, **options), Image(reference=image)


@pytest.fixture(scope="session")
def docker_runtime(engine, base_image):
    return _docker(engine.url, base_image)


@pytest.fixture(scope="session")
def gvisor_runtime(engine, base_image):
    return _docker(engine.url, base_image, oci_runtime="runsc")


@pytest.fixture(scope="session")
def podman_runtime(podman, base_image):
    return _docker(podman, base_image)


@pytest.fixture(scope="session")
def kubernetes_runtime(cluster, base_image):
    from skillyard_workers.runtimes.kubernetes.manifest import Placement
    from skillyard_workers.runtimes.kubernetes.pods import Pods
    from skillyard_workers.runtimes.kubernetes.runtime import KubernetesRuntime
    from skillyard_workers.runtimes.protocol import Image

    pods = Pods(cluster.make_namespace("contract"), str(cluster.kubeconfig))
    return lambda: KubernetesRuntime("tests", pods, Placement()), Image(reference=cluster.load(base_image))

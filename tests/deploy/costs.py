"""What a container and a step cost each part of a cluster, for docs/deployment.md.

A measurement, not a test: `.venv/bin/pytest --all -s tests/deploy/costs.py`.
"""

import time
from collections import Counter
from contextlib import suppress

import psutil
import psycopg
import pytest

from tests.rigs.containers import Box
from tests.rigs.model_server import shell
from tests.rigs.responses import respond

pytestmark = pytest.mark.services

CONTAINERS, STEPS, IDLE_SECONDS = 30, 200, 60
PARTS = {
    "postgres": "PostgreSQL",
    "minio": "MinIO",
    "kube-apiserver": "control plane",
    "kube-scheduler": "control plane",
    "kube-controller-manager": "control plane",
    "etcd": "control plane",
}


def test_costs(start_server, cluster, base_image, postgres, minio, model_server):
    database, bucket = postgres.database(), minio.bucket()
    server = start_server(
        forked=False,
        env=minio.environment | {"KUBECONFIG": str(cluster.kubeconfig)},
        runtime="kubernetes",
        kubernetes_namespace=cluster.make_namespace("costs"),
        kubernetes_cpu_request=0.01,
        images={"default": cluster.load(base_image)},
        warm_containers=0,
        database_url=database,
        blob_url=f"s3://{bucket}",
        secret_key="0" * 64,
        **model_server.settings,
    )

    def totals():
        spent = Counter({"wall ms": time.monotonic() * 1000})
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                part = "service" if process.pid == server.process.pid else PARTS.get(process.name(), "node")
                spent[f"{part}: CPU ms"] += 1000 * sum(process.cpu_times()[:4])
                spent[f"{part}: MB (PSS)"] += process.memory_full_info().pss / 1e6
        spent["service: descriptors"] = psutil.Process(server.process.pid).num_fds()
        with psycopg.connect(database) as db:
            query = "SELECT pg_current_wal_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
            log_bytes, writes = db.execute(query).fetchone()
        spent |= {"PostgreSQL: log KB": float(log_bytes) / 1000, "PostgreSQL: writing transactions": writes}
        spent["MinIO: new objects"] = len(list(minio.client().list_objects(bucket, recursive=True)))
        return spent

    def measure(title, count, work):
        before = totals()
        work()
        after = totals()
        print(f"\n{title}", *(f"  {key}: {(after[key] - before[key]) / count:.2f}" for key in sorted(after)), sep="\n")

    def run(steps):
        script = model_server.script(*(shell(f"date +%s%N > note-{step % 5}") for step in range(steps)), "Done.")
        return lambda: respond(server.api, script, store=True)

    run(5)()
    measure("A step of a stored run that changes one file", STEPS, run(STEPS))
    measure("A second, with few containers", IDLE_SECONDS, lambda: time.sleep(IDLE_SECONDS))
    measure("A new container", CONTAINERS, lambda: [Box.create(server.api).run("true") for _ in range(CONTAINERS)])
    measure(f"A second, with {CONTAINERS} more", IDLE_SECONDS, lambda: time.sleep(IDLE_SECONDS))
    print(f"\nThe service in all: {totals()['service: MB (PSS)']:.0f} MB")

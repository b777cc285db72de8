"""What `qualify` costs the API server and the runner, over 100 and 1,000 Node objects.

It needs an administrator's rights on a throwaway cluster. The nodes are objects only, so no pod
starts: this measures the survey and one round of jobs, from their creation to their removal.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.table import Row
from meshproof.launchers.kubernetes.cluster import Cluster
from meshproof.launchers.kubernetes.resources import NAMESPACES, NODES, Manifest

LABEL = "meshproof-benchmark"
_GPU = "nvidia.com/gpu"
_START_TIMEOUT = 5

# The runner itself, with each request that it sends counted.
_COUNTING_RUNNER = """
import atexit, itertools, sys, urllib3
from meshproof.cli import main
calls, send = itertools.count(), urllib3.PoolManager.urlopen
urllib3.PoolManager.urlopen = lambda *a, **k: (next(calls), send(*a, **k))[1]
atexit.register(lambda: print(next(calls), file=sys.stderr))
main()
"""


@dataclass(frozen=True)
class Cost:
    calls: int
    connections: int  # the most at once
    threads: int  # the most at once


def _cost(cluster: Cluster, size: int) -> Cost:
    """On fresh nodes: with no kubelet, one is taken for not ready within a minute."""
    name = f"{LABEL}-{secrets.token_hex(3)}"
    with _removed_after(cluster, name):
        cluster.create(NAMESPACES, _named("Namespace", name, name))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: cluster.create(NODES, fake_node(name, n)), range(size)))
        return _qualify(name, size)


@contextlib.contextmanager
def _removed_after(cluster: Cluster, name: str) -> Iterator[None]:
    try:
        yield
    finally:
        for resource in (NODES, NAMESPACES):
            with ThreadPoolExecutor(4) as pool:
                ours = cluster.items(resource, labelSelector=f"{LABEL}={name}")
                list(pool.map(lambda each, r=resource: cluster.delete(r, each, 60), ours))


def _named(kind: str, name: str, benchmark: str) -> Manifest:
    metadata = {"name": name, "labels": {LABEL: benchmark, "kubernetes.io/hostname": name}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata}


def fake_node(benchmark: str, number: int, gpus: int = 8) -> Manifest:
    offers = {"cpu": "8", "memory": "64Gi", "pods": "110", _GPU: str(gpus)}
    ready = [{"type": "Ready", "status": "True"}]
    status = {"capacity": offers, "allocatable": offers, "conditions": ready}
    return _named("Node", f"{benchmark}-{number}", benchmark) | {"status": status}


def _qualify(name: str, size: int) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        arguments = [
            *("qualify", "--image=meshproof:never-pulled", f"--namespace={name}", f"--out={out}"),
            *(f"--selector={LABEL}={name}", f"--start-timeout={_START_TIMEOUT}"),
            "--tolerate=node.kubernetes.io/not-ready",  # as each new node is for a while
        ]
        connections, threads = 0, 0
        runner = psutil.Popen(
            [sys.executable, "-c", _COUNTING_RUNNER, *arguments],
            cwd=Path(__file__).parent.parent,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        while runner.poll() is None:
            with contextlib.suppress(psutil.Error):
                connections = max(connections, len(runner.net_connections("tcp")))
                threads = max(threads, runner.num_threads())
            time.sleep(0.2)
        calls = int(runner.communicate()[1].split()[-1])
        nodes = json.loads((Path(out) / "results.json").read_text())["nodes"]
        if (tried := sum(node["why"].startswith("never started") for node in nodes)) != size:
            raise RuntimeError(f"only {tried} of {size} nodes were given a job: {nodes[-1:]}")
        return Cost(calls, connections, threads)


def rows(runs: int) -> list[Row]:
    """Counts, which one run gives."""
    os.environ["KUBECONFIG"] = os.environ["TEST_KUBECONFIG"]
    cluster = Cluster(None, None)
    small, large = _cost(cluster, 100), _cost(cluster, 1000)
    return [
        Row(f"`qualify` over 1,000 nodes, against 100: {what}", "", [many], [few], 12)
        for what, many, few in (
            ("API calls", large.calls, small.calls),
            ("most connections", large.connections, small.connections),
            ("most threads", large.threads, small.threads),
        )
    ]

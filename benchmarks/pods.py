"""A `smoke` run on two nodes, from start to exit, against the time for which its pods ran."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import datetime

from benchmarks.table import MESHPROOF, Row, passing_run

_ENDED = "{.status.containerStatuses[0].state.terminated"
_TIMES = f"jsonpath={{.metadata.name}} {{.status.startTime}} {_ENDED}.finishedAt}}{{'\\n'}}"


@contextlib.contextmanager
def _namespace() -> Iterator[str]:
    name = f"meshproof-bench-{secrets.token_hex(4)}"
    subprocess.check_output(["kubectl", "create", "namespace", name])
    try:
        yield name
    finally:
        subprocess.check_output(["kubectl", "delete", "namespace", name, "--wait=false"])


def measure(image: str, namespace: str) -> tuple[float, float]:
    """From the first pod's start to the last one's end, in the kubelet's whole seconds."""
    where = ("--on=k8s", f"--image={image}", f"--namespace={namespace}")
    world = ("--nodes=2", "--ranks-per-node=2", "--device=cpu", "--profile=smoke")
    watch = ["kubectl", "get", "pods", f"--namespace={namespace}", "--watch-only", "-o", _TIMES]
    with tempfile.TemporaryFile("w+") as seen, subprocess.Popen(watch, stdout=seen) as watcher:
        try:
            ran = passing_run(*where, *world)
        finally:
            watcher.terminate()
        seen.seek(0)
        own = (line.split() for line in seen if line.startswith(ran.results["run"]))
        ended = {pod: times for pod, *times in own if len(times) == 2}
    if len(ended) != 2:
        sys.exit(f"the ends of 2 pods were due, and {len(ended)} were seen")
    stamps = [datetime.strptime(t, "%Y-%m-%dT%H:%M:%S%z") for each in ended.values() for t in each]
    return ran.seconds, (max(stamps) - min(stamps)).total_seconds()


def rows(runs: int) -> list[Row]:
    os.environ["KUBECONFIG"] = os.environ["TEST_KUBECONFIG"]
    os.environ["DOCKER_HOST"] = os.environ["TEST_DOCKER_HOST"]
    image = f"{os.environ['TEST_REGISTRY']}/meshproof:bench-{secrets.token_hex(4)}"
    base = f"--base={os.environ['TEST_BASE_IMAGE']}"
    subprocess.check_output([*MESHPROOF, "build", base, f"--tag={image}", "--push"])
    with _namespace() as namespace:
        measure(image, namespace)  # the nodes pull the image
        # Whole seconds and the kubelets' one-second turns need more runs to average out.
        whole, own = zip(*(measure(image, namespace) for _ in range(3 * runs)), strict=True)
    return [Row("`smoke` on 2 cluster nodes, against its pods' run time", "s", whole, own, 1.15)]

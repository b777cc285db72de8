"""Each node's verdict as a label, with its record in an annotation of the same name."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from meshproof.analysis.fleet.labels import Label
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster, if_allowed
from meshproof.launchers.kubernetes.resources import NODES, dig

NAME = "meshproof/verdict"

_AT_ONCE = 8
_SECONDS = 20


def read(cluster: Cluster) -> dict[str, Label] | None:
    """None if this user may not list nodes."""
    with if_allowed():
        return {
            node["metadata"]["name"]: Label(said, dig(node, "metadata", "annotations", NAME) or "")
            for node in cluster.items(NODES, labelSelector=NAME)
            if (said := dig(node, "metadata", "labels", NAME))
        }
    return None


def write(cluster: Cluster, labels: Mapping[str, Label]) -> list[str]:
    """Returns what went wrong."""
    errors: list[str] = []

    def put_on(name: str, label: Label) -> None:
        changes = {"labels": {NAME: label.verdict}, "annotations": {NAME: label.record}}
        try:
            cluster.patch(NODES, name, {"metadata": changes}, 0 if errors else _SECONDS)
        except ApiError as error:
            errors.append(str(error))

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        list(pool.map(put_on, labels, labels.values()))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return errors

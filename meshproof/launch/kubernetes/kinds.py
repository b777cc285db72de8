"""What `--kind` chooses from."""

import base64

from meshproof.launch import shipment
from meshproof.launch.kubernetes.job import Job
from meshproof.launch.kubernetes.pod import Request
from meshproof.launch.kubernetes.pytorchjob import PyTorchJob
from meshproof.launch.kubernetes.resources import Manifest
from meshproof.launch.kubernetes.workload import Kind, metadata

KINDS: dict[str, Kind] = {"job": Job(), "pytorchjob": PyTorchJob()}


def manifests(request: Request) -> list[Manifest]:
    """The workload first: it owns the rest."""
    made = KINDS[request.settings.kind].manifests(request)
    if request.checks:
        content = {shipment.ARCHIVE: base64.b64encode(request.checks.archive).decode()}
        head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(request)}
        made.append({**head, "immutable": True, "binaryData": content})
    return made


def pod_template(request: Request) -> Manifest:
    return KINDS[request.settings.kind].template(manifests(request)[0])

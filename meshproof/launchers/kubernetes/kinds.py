"""What `--kind` chooses from."""

import base64

from meshproof.launchers import checks_archive
from meshproof.launchers.kubernetes.job import Job
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.pytorchjob import PyTorchJob
from meshproof.launchers.kubernetes.resources import Manifest
from meshproof.launchers.kubernetes.workload import Kind, metadata

KINDS: dict[str, Kind] = {"job": Job(), "pytorchjob": PyTorchJob()}


def manifests(request: Request) -> list[Manifest]:
    """The workload first: it owns the rest."""
    made = KINDS[request.settings.kind].manifests(request)
    if request.checks:
        content = {checks_archive.ARCHIVE: base64.b64encode(request.checks.archive).decode()}
        head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(request)}
        made.append({**head, "immutable": True, "binaryData": content})
    return made


def pod_template(request: Request) -> Manifest:
    return KINDS[request.settings.kind].template(manifests(request)[0])

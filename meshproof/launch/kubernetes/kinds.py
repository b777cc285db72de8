"""What `--kind` chooses from."""

from meshproof.launch.kubernetes.job import Job
from meshproof.launch.kubernetes.pod import Request
from meshproof.launch.kubernetes.pytorchjob import PyTorchJob
from meshproof.launch.kubernetes.resources import Manifest
from meshproof.launch.kubernetes.workload import Kind

KINDS: dict[str, Kind] = {"job": Job(), "pytorchjob": PyTorchJob()}


def manifests(request: Request) -> list[Manifest]:
    return KINDS[request.settings.kind].manifests(request)


def pod_template(request: Request) -> Manifest:
    return KINDS[request.settings.kind].template(manifests(request)[0])

"""What `--kind` chooses from."""

import base64
from dataclasses import dataclass

from meshproof.core.options import option
from meshproof.core.parsers import one_of
from meshproof.launchers import checks_archive
from meshproof.launchers.kubernetes.job import Job
from meshproof.launchers.kubernetes.options import KubernetesOptions
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.pytorchjob import PyTorchJob
from meshproof.launchers.kubernetes.resources import Manifest
from meshproof.launchers.kubernetes.workload import Kind, metadata

KINDS: dict[str, Kind] = {kind.name.lower(): kind for kind in (Job(), PyTorchJob())}

_HELP = f"What to submit: {', or '.join(kind.summary for kind in KINDS.values())}."


@dataclass(frozen=True, kw_only=True)
class Options(KubernetesOptions):
    """Apart from the rest, since the kinds themselves read the options."""

    kind: str = option(one_of(KINDS), "|".join(KINDS), _HELP, "job")


def manifests(request: Request) -> list[Manifest]:
    """The workload first: it owns the rest."""
    made = KINDS[request.settings.launcher.kind].manifests(request)
    if request.checks:
        content = {checks_archive.ARCHIVE: base64.b64encode(request.checks.archive).decode()}
        head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(request)}
        made.append({**head, "immutable": True, "binaryData": content})
    return made


def pod_template(request: Request) -> Manifest:
    return KINDS[request.settings.launcher.kind].template(manifests(request)[0])

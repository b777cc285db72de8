"""The workload as an Indexed Job, and the headless Service that names its pods."""

from meshproof.launch import labels
from meshproof.launch.kubernetes import pod
from meshproof.launch.kubernetes.pod import Manifest
from meshproof.settings import Settings

INDEX = "batch.kubernetes.io/job-completion-index"

_TIME_TO_LIVE = 24 * 3600  # for the logs of a run whose runner died
_TIME_FOR_CASES = 4 * 3600


def manifests(settings: Settings, run: str) -> list[Manifest]:
    """The workload first: it owns the rest."""
    metadata: Manifest = {"name": run, "labels": labels(run)}
    if settings.namespace:
        metadata["namespace"] = settings.namespace
    # The Job's uid is known to its pods alone, and appears in no manifest.
    uid = "metadata.labels['batch.kubernetes.io/controller-uid']"
    template = pod.template(
        settings, run, f"{run}-0.{run}", [pod.field_variable("MESHPROOF_TOKEN", uid)]
    )
    template["spec"]["subdomain"] = run
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            "completionMode": "Indexed",
            "completions": settings.nodes,
            "parallelism": settings.nodes,
            # No retries. `backoffLimit: 0` would also delete a red pod's peers, and their logs.
            "backoffLimitPerIndex": 0,
            "activeDeadlineSeconds": _deadline(settings),
            "ttlSecondsAfterFinished": _TIME_TO_LIVE,
            "template": template,
        },
    }
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": dict(metadata),
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels(run)},
    }
    return [job, service]


def _deadline(settings: Settings) -> int:
    """Only a backstop for a dead runner, so well beyond every limit of our own."""
    worlds = (settings.max_restarts + 2) * (settings.start_timeout + settings.case_timeout)
    return round(worlds + (settings.duration or 0) + _TIME_FOR_CASES * (settings.repeat or 1))

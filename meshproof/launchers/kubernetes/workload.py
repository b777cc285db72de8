"""What every kind of workload has: its labels, its own limits, and the settings for `attach`."""

import abc
import json

from meshproof.config.settings import FLEET_OPTIONS, Settings
from meshproof.launchers import labels
from meshproof.launchers.command import without_secrets
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.resources import Manifest, Resource, condition

SETTINGS = "meshproof/settings"
SUBMISSION = "meshproof/submission"  # tells our own create, sent twice, from another's
LIMITS = ("max_restarts", "start_timeout", "case_timeout", "queue_timeout", "duration", "repeat")
TIME_TO_LIVE = 24 * 3600  # for the logs of a run whose runner died

_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_TIME_FOR_CASES = 4 * 3600
_NOT_STORED = {"on", "kind", "nodes", "name", "namespace", "context", "out", "detach"}
_MOST_STORED_BYTES = 100_000  # annotations take 256 KiB in all, and `kubectl apply` doubles them


class Kind(abc.ABC):
    name: str
    resource: Resource

    @abc.abstractmethod
    def manifests(self, request: Request) -> list[Manifest]:
        """The workload first: it owns the rest."""

    @abc.abstractmethod
    def template(self, workload: Manifest) -> Manifest: ...

    @abc.abstractmethod
    def nodes(self, workload: Manifest) -> int: ...

    @abc.abstractmethod
    def is_suspended(self, workload: Manifest) -> bool: ...

    @abc.abstractmethod
    def node_rank(self, pod: Manifest) -> str | None: ...

    def flaw(self, created: Manifest) -> str:
        """What the server's copy shows that this cluster cannot do."""
        return ""

    def is_unattended(self, workload: Manifest) -> bool:
        """Whether it has yet to be seen by an operator that may not be there."""
        return False

    def awaits_gang(self, workload: Manifest) -> bool:
        """Whether a gang scheduler is why it has no pods."""
        return False


def ending(workload: Manifest) -> Manifest | None:
    """Says only that no more pods will come. The verdict is the records' to give."""
    return condition(workload, "Failed", "Complete", "Succeeded")


def metadata(request: Request) -> Manifest:
    namespace = request.settings.namespace
    place = {"namespace": namespace} if namespace else {}
    return {"name": request.run, **place, "labels": labels(request.run)}


def workload_metadata(request: Request) -> Manifest:
    settings, made = request.settings, metadata(request)
    if settings.queue:
        made["labels"][_QUEUE_LABEL] = settings.queue
    return made | {"annotations": {SETTINGS: _stored(settings)}}


def _stored(settings: Settings) -> str:
    shown = without_secrets(settings)
    if settings.baseline:  # `attach` may be called in another folder
        shown = shown.model_copy(update={"baseline": settings.baseline.resolve()})
    left_out = {*_NOT_STORED, *FLEET_OPTIONS}
    stored = shown.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
    for long in ("node", "waivers"):
        if len(json.dumps(stored)) > _MOST_STORED_BYTES:
            stored.pop(long, None)
    return json.dumps(stored)


def suspension(settings: Settings) -> Manifest:
    """Not left to Kueue's webhook: where that is off, the run would jump the queue."""
    return {"suspend": True} if settings.queue else {}


def deadline(settings: Settings) -> int:
    """Only a backstop for a dead runner, so well beyond every limit of our own."""
    worlds = (settings.max_restarts + 2) * (settings.start_timeout + settings.case_timeout)
    cases = (settings.duration or 0) + _TIME_FOR_CASES * (settings.repeat or 1)
    return min(round(settings.queue_timeout + worlds + cases), 2**30)

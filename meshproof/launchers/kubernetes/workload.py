"""What every kind of workload has: its labels, its own limits, and the settings for `attach`."""

import abc
import json
from dataclasses import dataclass

from meshproof.config.settings import FleetSettings
from meshproof.core.options import declared
from meshproof.core.serialization import to_data
from meshproof.launchers.container import labels
from meshproof.launchers.kubernetes.options import ClusterSettings, KubernetesOptions
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.resources import CONFIG_MAPS, Manifest, Resource, condition, dig

SETTINGS = "meshproof/settings"
SUBMISSION = "meshproof/submission"  # tells our own create, sent twice, from another's
LIMITS = ("max_restarts", "start_timeout", "case_timeout", "queue_timeout", "duration", "repeat")
TIME_TO_LIVE = 24 * 3600  # for the logs of a run whose runner died
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"

_TIME_FOR_CASES = 4 * 3600
_NOT_STORED = {"on", "kind", "nodes", "name", "namespace", "context", "out", "history", "detach"}
_MOST_STORED_BYTES = 100_000  # annotations take 256 KiB in all, and `kubectl apply` doubles them


@dataclass(frozen=True)
class OperatorAdvice:
    """What to tell a user whose cluster lacks the operator that a kind needs."""

    if_missing: str
    if_stopped: str


class Kind(abc.ABC):
    """What `--kind` names: `name` in small letters. A new one is listed in `kinds`."""

    name: str  # as in a manifest's `kind`
    summary: str  # for the help
    resource: Resource
    companions: tuple[Resource, ...] = ()  # what `manifests` makes beside the workload
    operator: OperatorAdvice | None = None

    def owns(self, checks: bool) -> list[Resource]:
        """What a run creates beside its workload, with or without `--checks`."""
        return [*self.companions, *[CONFIG_MAPS] * checks]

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


def other_scheduler(spec: Manifest) -> str:
    """The name of the pod's scheduler, unless that is the cluster's own."""
    name = spec.get("schedulerName") or ""
    return "" if name == "default-scheduler" else name


def is_for_a_gang_scheduler(template: Manifest) -> bool:
    queue = dig(template, "metadata", "annotations", VOLCANO_QUEUE)
    return bool(queue or other_scheduler(template["spec"]))


def metadata(request: Request) -> Manifest:
    namespace = request.settings.launcher.namespace
    place = {"namespace": namespace} if namespace else {}
    return {"name": request.run, **place, "labels": labels(request.run)}


def workload_metadata(request: Request) -> Manifest:
    settings, made = request.settings, metadata(request)
    if settings.launcher.queue:
        made["labels"][QUEUE_LABEL] = settings.launcher.queue
    return made | {"annotations": {SETTINGS: _stored(settings)}}


def _stored(settings: ClusterSettings) -> str:
    if baseline := settings.cases.baseline:  # `attach` may be called in another folder
        settings = settings.updated(baseline=baseline.resolve())
    shown, left_out = settings.without_secrets().changed(), {*_NOT_STORED, *declared(FleetSettings)}
    stored = {name: to_data(value) for name, value in shown.items() if name not in left_out}
    for long in ("node", "waivers"):
        if len(json.dumps(stored, default=str)) > _MOST_STORED_BYTES:
            stored.pop(long, None)
    return json.dumps(stored, default=str)


def suspension(options: KubernetesOptions) -> Manifest:
    """Not left to Kueue's webhook: where that is off, the run would jump the queue."""
    return {"suspend": True} if options.queue else {}


def deadline(settings: ClusterSettings) -> int:
    """Only a backstop for a dead runner, so well beyond every limit of our own."""
    limits = settings.limits
    worlds = (limits.max_restarts + 2) * (limits.start_timeout + limits.case_timeout)
    cases = (settings.cases.duration or 0) + _TIME_FOR_CASES * (settings.cases.repeat or 1)
    return min(round(settings.launcher.queue_timeout + worlds + cases), 2**30)

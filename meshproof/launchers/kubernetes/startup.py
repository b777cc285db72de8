"""The time before every pod runs: says why it waits, and gives up when a limit has passed."""

import time
from collections.abc import Callable, Sequence

from meshproof.core.errors import LaunchError
from meshproof.launchers.interface import NodesTaken, QuotaFull
from meshproof.launchers.kubernetes import kueue, waiting
from meshproof.launchers.kubernetes.cluster import Cluster
from meshproof.launchers.kubernetes.kinds import KINDS
from meshproof.launchers.kubernetes.options import ClusterSettings
from meshproof.launchers.kubernetes.pod import GRACE_SECONDS
from meshproof.launchers.kubernetes.resources import Manifest
from meshproof.launchers.kubernetes.waiting import Cause
from meshproof.launchers.kubernetes.workload import other_scheduler

_OPERATOR_SECONDS = 60  # enough for one that is restarting
# With --idle. The pods of the round before may hold their nodes while they are stopped.
_IDLE_SECONDS, _IDLE_QUEUE_SECONDS = GRACE_SECONDS + 10, 60


class Startup:
    def __init__(
        self,
        cluster: Cluster,
        settings: ClusterSettings,
        say: Callable[[str], None],
        waits_for_quota: bool = True,
    ) -> None:
        self._cluster, self._settings, self._say = cluster, settings, say
        self._kind, self._waits_for_quota = KINDS[settings.launcher.kind], waits_for_quota
        self._checked_at = time.monotonic()
        self._queued_for = self._starting_for = 0.0
        self._was_queued = self._kueue_knows_it = False
        self._kueue = kueue.Kueue(cluster, patience=None)

    def check(self, workload: Manifest, pending: Sequence[Manifest], started: int) -> None:
        """Raises LaunchError. `pending` are the pods that exist and have not started."""
        settings, now = self._settings, time.monotonic()
        elapsed, self._checked_at = now - self._checked_at, now
        uncreated = started + len(pending) < settings.world.nodes
        uncreated &= not self._kind.is_suspended(workload)
        refusal = waiting.of_workload(self._events(workload)) if uncreated else None
        if not started and not refusal and (queue := self._queue(workload, pending)):
            self._was_queued, self._starting_for = True, 0
            self._queued_for += elapsed
            self._say(f"queued: {queue.why}")
            limit = settings.launcher.queue_timeout
            if queue.no_operator:
                limit = min(limit, _OPERATOR_SECONDS)
            elif settings.fleet.idle:
                given = "queue_timeout" in settings.launcher.given
                if self._queued_for > (limit if given else _IDLE_QUEUE_SECONDS):
                    raise NodesTaken(f"gave way to other work: {queue.why}")
            if self._queued_for > limit:
                fix = queue.fix or "Raise --queue-timeout, or ask for less."
                raise LaunchError(f"still queued after {limit:g} s: {queue.why.rstrip('.')}. {fix}")
            return
        self._starting_for += 0 if self._was_queued else elapsed
        self.note_admission()
        cause = refusal or self._cause(workload, pending, started)
        pods = f"{settings.world.nodes - started} of {settings.world.nodes} pods"
        whole = f"{cause.why.rstrip('.')}. {cause.fix}"
        failure = QuotaFull if cause.quota_full else LaunchError
        if cause.hopeless or (cause.quota_full and not self._waits_for_quota):
            raise failure(f"{pods} cannot start: {whole}")
        limit = settings.limits.start_timeout
        if cause.no_operator:
            limit = min(limit, _OPERATOR_SECONDS)
        patience = min(limit, _IDLE_SECONDS)
        if settings.fleet.idle and cause.nodes_taken and self._starting_for > patience:
            raise NodesTaken(f"gave way to other work: {cause.why}")
        if self._starting_for > limit:
            raise failure(f"{pods} had not started after {limit:g} s: {whole}")
        self._say(f"waiting: {cause.why}")

    def note_admission(self) -> None:
        if self._was_queued:
            self._was_queued = False
            self._say(f"left the queue after {self._queued_for:.0f} s")

    def _queue(self, workload: Manifest, pending: Sequence[Manifest]) -> Cause | None:
        """What holds the pods back on purpose."""
        if self._kind.is_unattended(workload):
            return None
        if self._kind.is_suspended(workload):
            queue = self._settings.launcher.queue
            suspended = Cause(f"the {self._kind.name} is suspended")
            return self._in_kueue(workload, queue) if queue else suspended
        if not pending and self._kind.awaits_gang(workload):
            return Cause("its PodGroup has not been admitted")
        if any(map(waiting.is_gated, pending)):
            return Cause("the pods have a scheduling gate")
        # An operator or a webhook may name the scheduler on the pods alone.
        specs = [pod["spec"] for pod in (*pending, self._kind.template(workload))]
        scheduler = next(filter(None, map(other_scheduler, specs)), "")
        if scheduler and not any(pod["spec"]["nodeName"] for pod in pending):
            says = f": {waiting.of_status(pending[0])}" if pending else ""
            return Cause(f"{scheduler} has placed no pod yet{says}")
        return None

    def _in_kueue(self, workload: Manifest, queue: str) -> Cause:
        own = self._kueue.workloads(workload)
        said = self._kueue.why_waiting(self._kind.name, workload["metadata"]["name"], own or ())
        self._kueue_knows_it |= bool(own or said)
        if said or self._kueue_knows_it:
            return Cause(": ".join(filter(None, [f"in {queue}", said])))
        if own is None:
            fix = f"Kueue has said nothing of it. Raise --queue-timeout. Or: {kueue.NOT_MANAGED}"
            return Cause(f"in {queue}", fix=fix)
        why = f"in {queue}, and Kueue has yet to make a Workload for the {self._kind.name}"
        return Cause(why, fix=kueue.NOT_MANAGED, no_operator=True)

    def _cause(self, workload: Manifest, pending: Sequence[Manifest], started: int) -> Cause:
        if pending:
            pod = waiting.most_telling(pending)
            found = waiting.of_pod(pod, self._events(pod), pulled_elsewhere=bool(started))
            return waiting.after_kueue(pod, found) if self._settings.launcher.queue else found
        if (advice := self._kind.operator) and self._kind.is_unattended(workload):
            why = f"the {self._kind.name} exists, but no operator has taken it up"
            return Cause(why, fix=advice.if_stopped, no_operator=True)
        return Cause(f"the {self._kind.name} has not created every pod")

    def _events(self, about: Manifest) -> list[Manifest]:
        return self._cluster.events(f"involvedObject.uid={about['metadata']['uid']}")

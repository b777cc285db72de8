"""Follows a workload's pods from their creation to their end, and passes on what they print."""

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from meshproof.core.errors import LaunchError
from meshproof.core.records import NodeExited
from meshproof.launchers.event_queue import EventQueue
from meshproof.launchers.events import Behind, Progress, RunProblem
from meshproof.launchers.kubernetes import status, workload
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.kinds import KINDS
from meshproof.launchers.kubernetes.logs import Logs
from meshproof.launchers.kubernetes.options import ClusterSettings
from meshproof.launchers.kubernetes.pod import GRACE_SECONDS
from meshproof.launchers.kubernetes.resources import Manifest, condition, words
from meshproof.launchers.kubernetes.startup import Startup
from meshproof.launchers.kubernetes.watch import LONGEST_OUTAGE, PodWatch

_TICK_SECONDS = 0.25
_CHECK_SECONDS = 1.5
_QUICK_PATIENCE = 3.0
_CHECKS_FOR_LATE_PODS = 3  # the watch may lag behind the workload's own status
_RESTARTED = "was restarted, so this may be a second attempt: does a webhook change restartPolicy?"

Current = Callable[[], Manifest | None]


class Tracker:
    def __init__(
        self,
        cluster: Cluster,
        settings: ClusterSettings,
        created: Manifest,
        event_queue: EventQueue,
        waits_for_quota: bool = True,
    ) -> None:
        self._cluster, self._event_queue = cluster, event_queue
        self._kind, self._workload = KINDS[settings.launcher.kind], created
        self._nodes = settings.world.nodes
        self._name, self._uid = created["metadata"]["name"], created["metadata"]["uid"]
        self._changes: queue.Queue[tuple[Manifest, bool] | None] = queue.Queue()
        self._watch = PodWatch(cluster, self._name, lambda *change: self._changes.put(change))
        self._logs = Logs(
            cluster, event_queue, settings.limits.silence_timeout, lambda: self._changes.put(None)
        )
        self._startup = Startup(
            cluster, settings, lambda text: event_queue.put(Progress(text)), waits_for_quota
        )
        self._pods: dict[int, Manifest] = {}
        self._started: set[int] = set()
        self._ended: set[int] = set()
        self._leaving: dict[int, float] = {}  # when a pod's last status is no longer waited for
        self._checks_since_end = 0
        self._behind = False
        self._logs_seen_at = time.monotonic()

    @property
    def left_logs_unread(self) -> bool:
        return self._logs.left_unread

    def run(self, stopping: threading.Event) -> None:
        self._event_queue.fill_from(functools.partial(self._watch.run, stopping))
        next_check = time.monotonic() + _CHECK_SECONDS
        with contextlib.closing(self._logs):
            while not stopping.is_set() and not self._is_done():
                listed, outage = self._watch.listed, self._watch.outage
                self._take_changes()
                if outage:
                    self._event_queue.put(Progress(f"trying again: {outage}"))
                    self._logs.excuse_failures()
                elif listed and time.monotonic() > next_check:
                    self._check_startup()
                    next_check = time.monotonic() + _CHECK_SECONDS
                self._end_those_that_are_done()
                self._logs.advance()
                unsettled = (
                    outage or self._logs_are_out() or self._leaving or self._awaiting_late_pods
                )
                self._say_behind(bool(unsettled) or self._logs.are_behind)

    def _end_those_that_are_done(self) -> None:
        """A kubelet takes a second to report an exit, which could add nothing to these records."""
        for node in self._logs.ended_well():
            self._ended.add(node)
            self._leaving.pop(node, None)
            self._logs.end(NodeExited(node, "finished its run"))

    def _logs_are_out(self) -> bool:
        """The way from the API server to the kubelets can fail by itself. Raises LaunchError."""
        if not (outage := self._logs.outage):
            self._logs_seen_at = time.monotonic()
        elif time.monotonic() - self._logs_seen_at > LONGEST_OUTAGE:
            self._logs.left_unread = True
            raise LaunchError(f"no log could be read for {LONGEST_OUTAGE} s: {outage}")
        return bool(outage)

    def _say_behind(self, holds: bool) -> None:
        if holds != self._behind:
            self._behind = holds
            self._event_queue.put(Behind(holds))

    @property
    def _awaiting_late_pods(self) -> bool:
        return 0 < self._checks_since_end < _CHECKS_FOR_LATE_PODS

    def _is_done(self) -> bool:
        return len(self._ended) == self._nodes and not self._logs.are_behind

    def _take_changes(self) -> None:
        changes = []
        with contextlib.suppress(queue.Empty):
            changes.append(self._changes.get(timeout=_TICK_SECONDS))
            while True:
                changes.append(self._changes.get_nowait())
        current = functools.cache(self._current)  # one call, however many pods went at once
        for pod, gone in filter(None, changes):
            if (node := self._node_of(pod)) is not None:
                self._update(node, pod, gone, current)
        for node, deadline in list(self._leaving.items()):
            if time.monotonic() > deadline:  # on a dead node, it would stay for ever
                self._end(node, current, deleted=status.is_leaving(self._pods[node]))

    def _node_of(self, pod: Manifest) -> int | None:
        """None for a pod of an earlier run of this name, or one that replaces a pod that ran."""
        rank = self._kind.node_rank(pod) or ""
        if not rank.isdecimal() or (node := int(rank)) >= self._nodes:
            return None
        if node in self._started or node in self._ended:
            same = (
                node in self._pods and self._pods[node]["metadata"]["uid"] == pod["metadata"]["uid"]
            )
            return node if same else None
        owners = pod["metadata"].get("ownerReferences") or []
        return node if any(owner["uid"] == self._uid for owner in owners) else None

    def _update(self, node: int, pod: Manifest, gone: bool, current: Current) -> None:
        deleted = gone or status.is_leaving(pod)
        if node not in self._ended:
            if deleted or status.has_ended(pod):
                self._say_behind(True)
            if deleted and node not in self._started and self._is_queued_again(current()):
                self._pods.pop(node, None)
                return
            self._pods[node] = pod
            if status.was_restarted(pod):
                self._event_queue.put(RunProblem(f"{pod['metadata']['name']} {_RESTARTED}"))
            if node not in self._started and status.has_started(pod):
                self._started.add(node)
                self._startup.note_admission()
                self._event_queue.put(status.placement(node, pod))
                self._logs.add(node, pod["metadata"]["name"])
            settled = status.has_ended(pod) and (deleted or not status.may_yet_be_explained(pod))
            if gone or settled or (deleted and node not in self._started):
                self._end(node, current, deleted)
            elif deleted or status.has_ended(pod):
                self._leaving.setdefault(node, time.monotonic() + GRACE_SECONDS + 2)
        if gone:
            self._logs.forget_name(node)

    def _is_queued_again(self, found: Manifest | None) -> bool:
        return found is not None and self._kind.is_suspended(found) and not self._started

    def _end(self, node: int, current: Current, deleted: bool) -> None:
        self._ended.add(node)
        self._leaving.pop(node, None)
        pod = self._pods[node]
        ending = status.ending(node, pod, self._why_deleted(current()) if deleted else None)
        if deleted and ending.removed and (found := current()) and self._kind.is_suspended(found):
            ending = replace(ending, preempted=True)
        if node in self._started:
            self._logs.end(ending)
        else:
            self._event_queue.put(status.placement(node, pod))
            self._event_queue.put(ending)

    def _why_deleted(self, found: Manifest | None) -> str:
        if found is None:
            return f"the {self._kind.name} was deleted"
        if self._kind.is_suspended(found):
            return f"the {self._kind.name} was suspended, as when a queue preempts it"
        failed = condition(found, "Failed", "FailureTarget") or {}
        return words(failed) if "deadline" in words(failed).lower() else ""

    def _current(self) -> Manifest | None:
        """The workload, or None if it is gone. In an outage, as it was last seen."""
        with contextlib.suppress(ApiError):
            found = self._cluster.find(self._kind.resource, self._name, _QUICK_PATIENCE)
            if not found or found["metadata"]["uid"] != self._uid:
                return None
            self._workload = found
        return self._workload

    def _check_startup(self) -> None:
        begun = self._started | self._ended
        if len(begun) == self._nodes:
            return
        found = self._current()
        absent = [n for n in range(self._nodes) if n not in begun and n not in self._pods]
        if absent and (found is None or workload.ending(found)):
            self._checks_since_end += 1
            if self._checks_since_end >= _CHECKS_FOR_LATE_PODS:
                self._ended.update(absent)
                for node in absent:
                    self._event_queue.put(status.deleted(node, self._why_deleted(found)))
        elif not self._ended:  # or else that pod's own ending is the cause
            pending = [pod for node, pod in self._pods.items() if node not in begun]
            self._startup.check(found or self._workload, pending, len(begun))

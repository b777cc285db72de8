"""Submits the workload, watches its pods, and follows their logs."""

import contextlib
import functools
import itertools
import threading
import time
from collections import Counter

from meshproof.errors import LaunchError
from meshproof.launch import Event, Line, Progress
from meshproof.launch.kubernetes import job, pod, status
from meshproof.launch.kubernetes.cluster import ApiError, Cluster
from meshproof.launch.kubernetes.pod import Manifest
from meshproof.launch.mailbox import Mailbox, whole_lines
from meshproof.records import Exited
from meshproof.settings import Settings

_POLL_SECONDS = 0.5
_REMOVAL_SECONDS = 5


class KubernetesLauncher:
    def __init__(self, settings: Settings, run: str) -> None:
        self._settings, self._run = pod.for_cluster(settings), run
        self._cluster = Cluster(settings.context, settings.namespace)
        self._mailbox = Mailbox()
        self._stopping = threading.Event()
        self._submitted: list[str] = []
        self._followed: set[int] = set()
        self._endings: dict[int, Exited] = {}

    def start(self) -> None:
        workload, *others = job.manifests(self._settings, self._run)
        created = self._submit(workload)
        if "backoffLimitPerIndex" not in created["spec"]:
            raise LaunchError("this cluster would retry failed pods: Kubernetes 1.29 is needed")
        owner = {key: created[key] for key in ("apiVersion", "kind")}
        owner |= {key: created["metadata"][key] for key in ("name", "uid")}
        for manifest in others:
            manifest["metadata"]["ownerReferences"] = [owner]
            self._submit(manifest)
        self._mailbox.fill_from(self._watch)

    def _submit(self, manifest: Manifest) -> Manifest:
        self._submitted.append(manifest["kind"])  # first, since a signal may cut the call short
        try:
            return self._cluster.create(manifest)
        except ApiError as error:
            if not error.may_pass:
                self._submitted.pop()  # refused, and one of this name is someone else's
            raise

    def poll(self, seconds: float) -> list[Event]:
        return self._mailbox.take(seconds)

    def _watch(self) -> None:
        deadline = time.monotonic() + self._settings.start_timeout
        waiting = "no pod has been created"
        while not self._stopping.wait(_POLL_SECONDS):
            try:
                listed = self._cluster.pods(self._run)
                pods = {int(each["metadata"]["annotations"][job.INDEX]): each for each in listed}
                self._update(pods)
                waiting = self._why_waiting(pods)
            except ApiError as error:
                if not error.may_pass:
                    raise
            if waiting:
                self._mailbox.put(Progress(f"waiting: {waiting}"))
                if time.monotonic() > deadline:
                    raise LaunchError(f"after {self._settings.start_timeout:g} s, {waiting}")

    def _update(self, pods: dict[int, Manifest]) -> None:
        for node in self._followed - pods.keys():
            self._endings.setdefault(node, status.deleted(node))
        for node, each in pods.items():
            if ending := status.ending(node, each):
                self._endings.setdefault(node, ending)
            if node not in self._followed and (ending or status.has_started(each)):
                self._followed.add(node)
                self._mailbox.put(status.placement(node, each))
                name = each["metadata"]["name"]
                self._mailbox.fill_from(functools.partial(self._follow, node, name))
            elif status.is_hopeless(each):
                raise LaunchError(f"a pod cannot start: {status.why_waiting(each)}")

    def _why_waiting(self, pods: dict[int, Manifest]) -> str:
        total = self._settings.nodes
        pending = [node for node in range(total) if node not in self._followed]
        if not pending:
            return ""
        reasons = Counter(status.why_waiting(pods[node]) for node in pending if node in pods)
        causes = [why for why, _ in reasons.most_common(1)] or self._cluster.warnings(self._run)
        return ": ".join([f"{len(pending)} of {total} pods have not started", *causes[-1:]])

    def _follow(self, node: int, name: str) -> None:
        """Read to the container's end. A broken stream is read again, past the lines seen."""
        seen = 0
        while not self._stopping.is_set():
            ending, whole = self._endings.get(node), False
            with contextlib.suppress(ApiError):
                chunks = self._cluster.follow_log(name, 2 * self._settings.silence_timeout)
                for line in itertools.islice(whole_lines(chunks), seen, None):
                    self._mailbox.put(Line(node, line))
                    seen += 1
                whole = True
            if ending and (whole or ending.removed or not seen):
                self._mailbox.put(ending)
                return
            self._stopping.wait(_POLL_SECONDS)

    def stop(self) -> None:
        self._stopping.set()
        for kind in self._submitted:
            self._cluster.delete(kind, self._run)
        deadline = time.monotonic() + _REMOVAL_SECONDS
        while self._submitted and time.monotonic() < deadline:
            if not self._cluster.pods(self._run, timeout=(1, 2)):
                return
            time.sleep(0.2)

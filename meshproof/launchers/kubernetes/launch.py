"""Submits the workload, or takes up one that is there, and removes it in the end."""

import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus

from meshproof.core.errors import LaunchError
from meshproof.launchers.command import follow_up
from meshproof.launchers.event_queue import EventQueue, ThreadedLaunch
from meshproof.launchers.events import Created, Progress, RunProblem
from meshproof.launchers.interface import Outage
from meshproof.launchers.kubernetes import attempts, kinds, node_listing, preflight, runs
from meshproof.launchers.kubernetes.cluster import PATIENCE, ApiError, Cluster, unless_refused
from meshproof.launchers.kubernetes.flavors import ResourceGroup
from meshproof.launchers.kubernetes.nodes import Node
from meshproof.launchers.kubernetes.options import ClusterSettings
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.resources import COMPANIONS, Manifest, Resource, dig
from meshproof.launchers.kubernetes.runs import Submitted
from meshproof.launchers.kubernetes.tracker import Tracker
from meshproof.launchers.kubernetes.workload import SUBMISSION

_STOP_SECONDS = 6
_SECONDS_FOR_A_CREATE = 2


@dataclass(frozen=True)
class Shared:
    """What one of many runs takes from its caller, who has checked the rights for them all.

    Such a run does not wait for a full quota: two could each hold a part of it for ever.
    """

    cluster: Cluster
    nodes: Sequence[Node] | None  # None if they may not be listed
    flavors: tuple[ResourceGroup, ...] | None = None  # of the queue


class KubernetesLaunch(ThreadedLaunch):
    def __init__(
        self,
        settings: ClusterSettings,
        run: str,
        existing: Submitted | None = None,
        shared: Shared | None = None,
    ) -> None:
        self._settings, self._run, self._submitted, self._shared = settings, run, existing, shared
        self._kind = kinds.KINDS[settings.launcher.kind]
        self._request = None if existing else Request.of(settings, run)
        if self._request:
            kinds.manifests(self._request)  # a patch that does not fit is wrong usage
        cluster = (
            shared.cluster
            if shared
            else Cluster(settings.launcher.context, settings.launcher.namespace)
        )
        self._cluster = cluster.telling(self._note_retry)
        self._event_queue = EventQueue()
        self._stopping = threading.Event()
        self._creating = threading.Lock()
        self._submission = secrets.token_hex(16)
        self._may_exist = False
        self._tracker: Tracker | None = None

    def _work(self) -> None:
        if self._request:
            self._submit(self._request)
        elif self._submitted:
            self._look_back(self._submitted)
        if self._submitted and not self._stopping.is_set():
            self._event_queue.put(Created())
            if self._settings.launcher.detach:
                return
            workload, patient = self._submitted.workload, not self._shared
            self._tracker = Tracker(
                self._cluster, self._settings, workload, self._event_queue, patient
            )
            self._tracker.run(self._stopping)

    def _look_back(self, found: Submitted) -> None:
        """At what happened while no runner was there."""
        if (baseline := found.stored.get("baseline")) and not self._settings.cases.baseline:
            unread = f"the run's baseline {baseline} is not here, so nothing is compared"
            self._event_queue.put(
                RunProblem(f"{unread}: `meshproof compare` can do that afterwards")
            )
        events = self._cluster.events(f"involvedObject.uid={found.workload['metadata']['uid']}")
        if sign := attempts.sign_of_an_earlier(self._kind, found.workload, events):
            why = f"these pods may be a second attempt, and the first one's logs are gone: {sign}"
            self._event_queue.put(RunProblem(f"{why}. Start a new run."))

    def _note_retry(self, error: ApiError) -> None:
        self._event_queue.put(Progress(f"trying again: {error}"))

    def _submit(self, request: Request) -> None:
        if self._shared:
            request = replace(request, flavors=self._shared.flavors)
            listing = node_listing.fitted(request, self._shared.nodes)
            checks = preflight.OF_CAPACITY
        else:
            listing, checks = node_listing.read(self._cluster, request), preflight.CHEAP
        if not self._settings.launcher.skip_preflight:
            preflight.require(checks, self._cluster, listing)
        if share := listing.request.share:
            self._event_queue.put(
                Progress(f"asking for {share.count} {share.resource} on each node")
            )
        workload, *others = kinds.manifests(listing.request)
        for marked in (workload, self._kind.template(workload), *others):
            marked["metadata"].setdefault("annotations", {})[SUBMISSION] = self._submission
        with self._creating:
            if self._stopping.is_set():
                return
            self._may_exist = True
            created = self._create(self._kind.resource, workload)
            self._submitted = Submitted(self._settings.launcher.kind, created)
            if flaw := self._kind.flaw(created):
                raise LaunchError(flaw)
            owner = {key: workload[key] for key in ("apiVersion", "kind")}
            owner |= {key: created["metadata"][key] for key in ("name", "uid")}
            for companion in others:
                companion["metadata"]["ownerReferences"] = [owner]
                self._create(COMPANIONS[companion["kind"]], companion)

    def _create(self, resource: Resource, manifest: Manifest) -> Manifest:
        """A create whose answer was lost is sent again, and then meets its own object."""
        try:
            created, warnings = self._cluster.create(resource, manifest)
        except ApiError as error:
            # A quota is charged before a name is compared, so it may be the one to refuse.
            refused = error.status in (HTTPStatus.CONFLICT, HTTPStatus.FORBIDDEN)
            if refused and (own := self._own(resource, PATIENCE)):
                return own
            self._may_exist = isinstance(error, Outage)
            if error.status == HTTPStatus.CONFLICT:
                raise LaunchError(
                    f"{error}. Choose another --name, or if that is a run of yours, "
                    f"`meshproof attach {self._run}` or `meshproof cleanup {self._run}`."
                ) from error
            raise
        for warning in warnings:
            self._event_queue.put(Progress(f"the cluster warns: {warning}"))
        return created

    def _own(self, resource: Resource, patience: float) -> Manifest | None:
        with unless_refused():
            found = self._cluster.find(resource, self._run, patience)
            if dig(found or {}, "metadata", "annotations", SUBMISSION) == self._submission:
                return found
        return None

    def stop(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        self._stopping.set()
        if self._creating.acquire(timeout=_SECONDS_FOR_A_CREATE):
            self._creating.release()
        if self._settings.launcher.keep:
            return
        if self._tracker and self._tracker.left_logs_unread:
            again = follow_up("attach", self._settings, self._run)
            raise LaunchError(f"the pods are kept for the logs that could not be read: `{again}`")
        if self._may_exist and not self._submitted:
            own = self._own(self._kind.resource, _SECONDS_FOR_A_CREATE)
            self._submitted = Submitted(self._settings.launcher.kind, own) if own else None
        if self._submitted:
            runs.remove(self._cluster, self._submitted, deadline - time.monotonic())

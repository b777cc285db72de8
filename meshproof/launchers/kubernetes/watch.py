"""Every change to a run's pods, over one connection."""

import json
import math
import threading
import time
from collections.abc import Callable

from meshproof.core.errors import LaunchError
from meshproof.launchers.container import labels
from meshproof.launchers.event_queue import whole_lines
from meshproof.launchers.kubernetes import status
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.resources import PODS, Manifest, selecting, words

_WATCH_SECONDS = 20  # short, so that a connection that died in silence is soon noticed
LONGEST_OUTAGE = 300
_SLOW_LIST_SECONDS = 3
_LONGEST_PAUSE = 3.0


class PodWatch:
    def __init__(self, cluster: Cluster, run: str, tell: Callable[[Manifest, bool], None]) -> None:
        """`tell` gets each pod that changed, and whether it is gone."""
        self._cluster, self._tell = cluster, tell
        self._selector = selecting(labels(run))
        self._known: dict[str, Manifest] = {}
        self._version = ""
        self._failing_since: float | None = None
        self._failure = ""
        self._listing_since = math.inf
        self.listed = False

    @property
    def outage(self) -> str:
        """Why the pods cannot be seen just now. While lists work they can, even with no watch."""
        slow = time.monotonic() - self._listing_since > _SLOW_LIST_SECONDS
        return self._failure or ("the list of pods is slow to come" if slow else "")

    def run(self, stopping: threading.Event) -> None:
        pause = 0.1
        while not stopping.is_set():
            began = time.monotonic()
            try:
                if not self._version:
                    self._list()
                self._watch(stopping)
            except ApiError as error:
                self._version = ""
                stopping.wait(error.pause)
            # However it ended, one that ends at once has shown nothing, and must not be rushed.
            if time.monotonic() - began < 1:
                self._version, pause = "", min(2 * pause, _LONGEST_PAUSE)
            else:
                pause = 0.1
            stopping.wait(pause)

    def _note(self, error: ApiError) -> None:
        """A 403 is borne too: a server that has just restarted may not know its roles yet."""
        self._failure = str(error)
        self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() - self._failing_since > LONGEST_OUTAGE:
            raise LaunchError(self._failure)

    def _list(self) -> None:
        self._listing_since = time.monotonic()
        try:
            pods, self._version = self._cluster.listing(
                PODS, None, keep=status.slim, labelSelector=self._selector
            )
        except ApiError as error:
            self._note(error)
            raise
        finally:
            self._listing_since = math.inf
        present = {pod["metadata"]["uid"] for pod in pods}
        for uid in self._known.keys() - present:
            self._change(self._known[uid], gone=True)
        # Of a pod and one that replaces it, the first to be told is the one that counts.
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            self._change(pod, gone=False)
        self.listed, self._failure, self._failing_since = True, "", None

    def _watch(self, stopping: threading.Event) -> None:
        chunks = self._cluster.stream(
            "watch pods",
            PODS.path(self._cluster.namespace),
            _WATCH_SECONDS + 5,
            watch="true",
            allowWatchBookmarks="true",
            timeoutSeconds=_WATCH_SECONDS,
            resourceVersion=self._version,
            labelSelector=self._selector,
        )
        for line in whole_lines(chunks):
            try:
                event = json.loads(line)
                change, found = event["type"], event["object"]
            except (ValueError, KeyError, TypeError):
                raise ApiError("watch pods", "an event could not be read") from None
            if change == "ERROR":
                raise ApiError("watch pods", words(found), found.get("code", 0))
            self._version = found["metadata"]["resourceVersion"]
            if change != "BOOKMARK":
                self._change(status.slim(found), gone=change == "DELETED")
            if stopping.is_set():
                return

    def _change(self, pod: Manifest, gone: bool) -> None:
        if gone:
            self._known.pop(pod["metadata"]["uid"], None)
        else:
            self._known[pod["metadata"]["uid"]] = pod
        self._tell(pod, gone)

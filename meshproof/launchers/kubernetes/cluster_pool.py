"""A fleet on Kubernetes. Its nodes are listed once a round, and only `--label` changes them."""

import difflib
import re
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http import HTTPStatus

from meshproof.analysis.fleet import previous
from meshproof.config.settings import Settings
from meshproof.core import file_limit, job_names
from meshproof.core.errors import LaunchError, UsageError
from meshproof.core.records import FleetNode, NodesDiscovered
from meshproof.core.results import Node as Judged
from meshproof.core.results import NodeVerdict, Results
from meshproof.core.text import counted, in_order
from meshproof.launchers import Launcher
from meshproof.launchers.kubernetes import (
    accelerators,
    conditions,
    findings,
    kinds,
    preflight,
    survey,
)
from meshproof.launchers.kubernetes.cluster import ApiError, Cluster
from meshproof.launchers.kubernetes.inventory import Inventory
from meshproof.launchers.kubernetes.launcher import KubernetesLauncher, Shared
from meshproof.launchers.kubernetes.nodes import Node
from meshproof.launchers.kubernetes.pod import Request
from meshproof.launchers.kubernetes.resources import NODES, QUOTAS, Manifest
from meshproof.launchers.node_pool import Capacity

VERDICT_LABEL = "meshproof/verdict"

_CORDON = "node.kubernetes.io/unschedulable:NoSchedule"
_BIND = "Bind the ClusterRole in k8s/node-{}.yaml"
_UNLISTED = "you may not list nodes, so neither their conditions nor missing devices were seen"
_GONE = "the cluster has no such node"
_LABELS_AT_ONCE = 8
_LABEL_SECONDS = 20
_MOST_GUESSES = 5
_DESCRIPTORS = 8192  # each job in flight needs two, and macOS starts a process with 256
_QUOTA_LAG = 2  # seconds for which a quota may still count the pods of the round before


class ClusterPool:
    def __init__(self, settings: Settings, run: str) -> None:
        self._given, self._run = settings, run
        tolerated = (*settings.tolerate, *([_CORDON] if settings.include_cordoned else []))
        self.settings = settings.model_copy(update={"node": (), "nodes": 1, "tolerate": tolerated})
        shown = self.settings.image or (preflight.NO_IMAGE if settings.plan else None)
        self._request = Request.of(self.settings.model_copy(update={"image": shown}), run)
        kinds.manifests(self._request)  # a patch that does not fit is wrong usage
        file_limit.raise_limit(_DESCRIPTORS)
        self._cluster = Cluster(settings.context, settings.namespace)
        self._nodes: dict[str, Node] | None = None
        self._kinds: dict[str, list[str]] = defaultdict(list)
        self._ours: set[str] = set()
        self._has_quota = False
        self._on_accelerators = bool(accelerators.candidates(settings))

    def enrol(
        self, named: Sequence[str], earlier: Results | None
    ) -> tuple[NodesDiscovered, Capacity]:
        self._list_nodes()
        self._require_rights()
        settings, proven = self.settings, previous.proven(earlier)
        if earlier and not named and not settings.selector:
            named = [node.name for node in earlier.nodes]
        if self._nodes is None:
            return self._enrol_unseen(named, proven)
        nodes = list(self._nodes.values())
        stock = Inventory(nodes, accelerators.candidates(settings), list(settings.resources))
        chosen = {node.name: node for node in survey.fitted(self._request, nodes).nodes or ()}
        wanted = stock.should_have_accelerators
        named = named or [name for name in chosen if settings.selector or wanted(chosen[name])]
        self._require_count(named)
        sound = {n.name for n in nodes if n.name in proven and n.ready and not stock.defect(n)}
        names = sorted({*named, *(proven - sound), *(proven & chosen.keys())}, key=in_order)
        strangers = self._strangers(names, chosen)
        members = [
            replace(
                self._member(chosen[name], stock) if name in chosen else strangers[name],
                proven=name in sound,
            )
            for name in names
        ]
        self._ours = chosen.keys() & names
        for member in members:
            if not (member.obstacle or member.defect):
                self._kinds[member.kind].append(member.name)
        room = self._room()
        placed = (replace(m, obstacle=room.away.get(m.name, m.obstacle)) for m in members)
        return NodesDiscovered(tuple(map(self._with_sickness, placed)), self._caveats(names)), room

    def _sickness(self, name: str) -> str:
        node = (self._nodes or {}).get(name)
        sick = self._on_accelerators and node and node.sickness
        return f"the cluster reported {sick}" if sick else ""

    def _with_sickness(self, member: FleetNode) -> FleetNode:
        """A monitor often cordons the node too, and the cordon alone would not say why."""
        if member.obstacle and (sickness := self._sickness(member.name)):
            return replace(member, obstacle=f"{sickness}; {member.obstacle}")
        return member

    def _caveats(self, names: Sequence[str]) -> tuple[str, ...]:
        """The conditions that keep no node from qualifying."""
        by_node = {
            node.name: [c for c in node.complaints if not (c.sick and self._on_accelerators)]
            for node in self._listed(names) or ()
        }
        return tuple(f"the cluster reported {line}" for line in conditions.summary(by_node))

    def _member(self, node: Node, stock: Inventory) -> FleetNode:
        domain = node.labels.get(self.settings.topology_key or "", "")
        member = FleetNode(node.name, stock.kind(node), domain)
        if not node.ready:
            return replace(member, obstacle="not ready")
        if node.cordoned and not self._given.include_cordoned:
            hint = "" if self._sickness(node.name) else "; --include-cordoned would test it"
            return replace(member, obstacle=f"cordoned{hint}")
        return replace(member, defect=stock.defect(node))

    def _strangers(self, names: Sequence[str], chosen: Collection[str]) -> dict[str, FleetNode]:
        known, found = self._nodes or {}, dict[str, str]()
        for name in (name for name in names if name not in chosen):
            if name in known:
                found[name] = "it does not match --selector or the pod's own placement"
                continue
            guessing = len(found) < _MOST_GUESSES
            close = difflib.get_close_matches(name, known, 1, 0.5) if guessing else []
            found[name] = _GONE + "".join(f" (is it {each}?)" for each in close)
        return {name: FleetNode(name, obstacle=why) for name, why in found.items()}

    def _enrol_unseen(
        self, named: Sequence[str], proven: set[str]
    ) -> tuple[NodesDiscovered, Capacity]:
        if not named or self.settings.topology_key:
            other = "leave out --topology-key" if named else "name them with --node or --nodes-file"
            raise LaunchError(f"you may not list nodes. {_BIND.format('reader')}, or {other}.")
        self._require_count(named)
        self._kinds[""] = names = sorted({*named, *proven}, key=in_order)
        self._ours = set(names)
        members = tuple(FleetNode(name, proven=name in proven) for name in names)
        return NodesDiscovered(members, (_UNLISTED,)), self._room()

    def _require_count(self, names: Sequence[str]) -> None:
        given, key = self._given, self.settings.topology_key
        if not names:
            sought = " or ".join(accelerators.candidates(given))
            if given.selector or not sought:
                raise LaunchError("no node matches. Check --selector and --context.")
            raise LaunchError(
                f"no node offers {sought}. Check the device plugin, name another --accelerator, "
                "or use --device cpu."
            )
        if "nodes" in given.model_fields_set and given.nodes not in (len(given.node), len(names)):
            raise UsageError(
                f"--nodes is {given.nodes}, but the fleet has {counted(len(names), 'node')}, "
                "and qualify tests them all. Leave it out, or choose with --node or --selector."
            )
        if key and not any(key in node.labels for node in (self._nodes or {}).values()):
            raise UsageError(f"--topology-key {key}: no node has that label.")

    def _require_rights(self) -> None:
        if self._given.plan:
            return
        if not self.settings.skip_preflight:
            preflight.require(
                preflight.OF_ACCESS, self._cluster, survey.fitted(self._request, None)
            )
        if self._given.label and not preflight.may(self._cluster, "patch", NODES):
            raise LaunchError(f"you may not label nodes. {_BIND.format('labeler')}.")

    def _list_nodes(self) -> None:
        try:
            self._nodes = {node.name: node for node in map(Node.of, self._cluster.items(NODES))}
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN or "system:anonymous" in error.why:
                raise

    def look_again(self) -> Capacity:
        if self._nodes is not None:
            self._list_nodes()
        if self._has_quota:
            time.sleep(_QUOTA_LAG)
        room = self._room()
        # The load of a round is what brings many a fault out.
        sick = {name: why for name in self._ours if (why := self._sickness(name))}
        return replace(room, away={**room.away, **sick})

    def _room(self) -> Capacity:
        away: dict[str, str] = {}
        surveys = []
        for names in self._kinds.values():
            surveys.append(each := survey.fitted(self._request, self._listed(names)))
            if self._nodes is not None:
                away |= {name: _GONE for name in names if name not in self._nodes}
            unfit = ((node.name, findings.unfit(node, each)) for node in each.nodes or ())
            away |= {name: re.sub("^with ", "it has ", why) for name, why in unfit if why}
        # With a queue or a priority, the pods are meant to wait for others or to preempt them.
        asking = [each for each in surveys if each.nodes and findings.demand(each.spec)]
        if asking and not (self.settings.queue or asking[0].spec.get("priorityClassName")):
            others = [
                pod for pod in preflight.running_pods(self._cluster) or () if self._other(pod)
            ]
            busy = (name for each in asking for name in findings.busy(each, others))
            away = dict.fromkeys(busy, "busy: other pods hold what it needs") | away
        quotas = self._quotas()
        usable = [each for each in surveys if each.nodes is None or findings.fitting(each)]
        limits = list(filter(None, (findings.pods_within(each, quotas) for each in usable)))
        self._has_quota = bool(limits)
        return Capacity(away, min(limits, default=None))

    def _other(self, pod: Manifest) -> bool:
        return not re.fullmatch(job_names.runs_of(self._run), pod["run"])

    def _quotas(self) -> list[Manifest]:
        try:
            return self._cluster.items(QUOTAS)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            return []

    def _listed(self, names: Sequence[str]) -> list[Node] | None:
        known = self._nodes
        return None if known is None else [known[name] for name in names if name in known]

    def placed(self, settings: Settings, nodes: Sequence[str]) -> Settings:
        return settings.model_copy(update={"node": tuple(nodes), "nodes": len(nodes)})

    def launcher(self, settings: Settings, run: str, nodes: Sequence[str]) -> Launcher:
        return KubernetesLauncher(settings, run, shared=Shared(self._cluster, self._listed(nodes)))

    def label(self, nodes: Collection[Judged]) -> list[str]:
        """The bad ones first: a stale `qualified` on one of them does the most harm."""
        due = [node for node in nodes if node.name in self._ours and not self._bears_verdict(node)]
        due.sort(key=lambda node: node.verdict is NodeVerdict.QUALIFIED)
        errors: list[str] = []

        def put_on(node: Judged) -> None:
            changes = {"metadata": {"labels": {VERDICT_LABEL: node.verdict.value}}}
            try:
                self._cluster.patch(NODES, node.name, changes, 0 if errors else _LABEL_SECONDS)
            except ApiError as error:
                errors.append(str(error))

        pool = ThreadPoolExecutor(_LABELS_AT_ONCE)
        try:
            list(pool.map(put_on, due))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return errors

    def _bears_verdict(self, node: Judged) -> bool:
        seen = (self._nodes or {}).get(node.name)
        return seen is not None and seen.labels.get(VERDICT_LABEL) == node.verdict.value

"""Adds one run's results."""

import hashlib
from dataclasses import replace
from datetime import datetime

from meshproof.analysis.fleet import previous
from meshproof.analysis.open_failures import checks_run
from meshproof.core import legacy
from meshproof.core.results import Node, NodeVerdict, Results
from meshproof.core.times import stamp, unix_time
from meshproof.store.history import failures, figures, findings, nodes
from meshproof.store.history.database import Database, dumped, found, inserted, loaded
from meshproof.store.history.devices import Devices

_UNKNOWN = "9999"  # as the present time, it makes no verdict one from the future


def why_not_kept(results: Results) -> str:
    if why := previous.why_no_evidence(results):
        return why
    is_dated = results.started and stamp(unix_time(results.started)) == results.started
    return "" if is_dated else "does not say when it started, as in 2026-12-25T08:00:00+00:00"


def add(database: Database, results: Results, ended: datetime | None) -> bool:
    """Whether the run is new. Stored results do not say when it `ended`.

    If it ends now, a verdict with a later date came from a wrong clock, and is the older one."""
    named = {node.name: node for node in results.nodes if not node.unnamed}
    verdicts = [(n.name, n.verdict.value, n.run, n.tested) for n in named.values()]
    digest = hashlib.sha256(dumped(verdicts).encode()).hexdigest()[:16]
    key = {"name": results.run, "started": results.started, "digest": digest}
    if found(database, "runs", **key):
        return False
    results = _dated(database, previous.completed(replace(results, nodes=tuple(named.values()))))
    worlds = [each.nodes for each in results.sweeps] if results.of_fleet else [list(named)]
    outcome = {"verdict": results.verdict.value, "reason": results.reason}
    ran = {"checks": dumped(sorted(checks_run(results))), "worlds": dumped(worlds)}
    run = inserted(database, "runs", **key, **outcome, **ran)
    ranks, devices = results.ranks_by_node(), Devices(database)
    end = _end(results, ended)
    now = end if ended else _UNKNOWN
    nodes.add(database, run, results, ranks, devices, now)
    failures.Update(database, run, results, ranks, devices).apply(end, now)
    findings.add(database, run, results)
    tested = (node.name for node in results.nodes if nodes.was_measured(node, results))
    measured = {name: ranks.get(name, ()) for name in tested}
    figures.add(database, run, results, measured, devices)
    return True


def _end(results: Results, ended: datetime | None) -> str:
    started = unix_time(results.started)
    end = max(ended.timestamp(), started + 1) if ended else started + max(1, results.seconds_tested)
    return stamp(end) or results.started


def _dated(database: Database, results: Results) -> Results:
    """The first release did not date its verdicts, nor say which passes it had carried over."""
    undated = [n for n in results.nodes if n.run and not n.tested]
    passes = [node for node in undated if node.verdict is NodeVerdict.QUALIFIED]
    carried = set()
    if passes and (count := legacy.carried_passes(results.caveats)):
        carried = {node.name for node in passes if _is_stored(database, node)}
        carried = carried if len(carried) == count else {node.name for node in passes}
    own = {n.name for n in undated if n.run == results.run and not n.carried_from} - carried
    dated = (replace(n, tested=results.started) if n.name in own else n for n in results.nodes)
    return replace(results, nodes=tuple(dated))


def _is_stored(database: Database, node: Node) -> bool:
    rows = database.execute("SELECT latest FROM nodes WHERE name = ?", (node.name,))
    return any(loaded(Node, text).why == node.why for (text,) in rows)

"""Each run's findings in words, and its suspects, by which later reports still name the part."""

import json
from collections.abc import Iterator
from dataclasses import replace

from meshproof.analysis.device_identity import Identity, identity_of
from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import findings_of
from meshproof.analysis.fleet import previous
from meshproof.core.results import Results, Suspect
from meshproof.store.history.database import Database, dumped, inserted, loaded


def add(database: Database, run: int, results: Results) -> None:
    bad = {n.name for n in results.nodes if n.verdict.is_bad and previous.is_fresh(n, results)}
    if not bad:
        return
    for finding in findings_of(results):
        for name in bad.intersection(finding.nodes) if finding.level.is_failure else ():
            inserted(database, "findings", run=run, node=name, finding=str(finding))
    names = DeviceNames(results.ranks)
    for suspect in (each for each in results.suspects if bad.intersection(each.nodes)):
        ranks = filter(None, map(names.ranks.get, suspect.ranks))
        places = [(r.node, names.local_ranks[r.rank], identity_of(r)) for r in ranks]
        inserted(database, "suspects", run=run, suspect=dumped(suspect), places=dumped(places))


def suspects(database: Database, standing: Results) -> Iterator[Suspect]:
    """Those behind the bad nodes' verdicts, unless a device that they name has been taken out."""
    ranks = standing.ranks_by_node()
    bad = {(n.name, n.run, n.tested) for n in standing.nodes if n.verdict.is_bad}
    for run in sorted({each[1:] for each in bad}):
        for text, places in database.execute(
            "SELECT suspect, places FROM suspects JOIN runs ON runs.id = run"
            " WHERE name = ? AND started = ?",
            run,
        ):
            suspect, named = loaded(Suspect, text), json.loads(places)
            there = [
                rank.rank
                for node, local_rank, identity in named
                for rank in ranks.get(node, [])[local_rank : local_rank + 1]
                if not identity_of(rank).is_other(Identity(identity["serial"], identity["uuid"]))
            ]
            if len(there) == len(named) and any((name, *run) in bad for name in suspect.nodes):
                yield replace(suspect, ranks=tuple(there))


def of_verdicts(database: Database) -> dict[tuple[str, str, str], str]:
    """By node, run and its start, the gravest finding."""
    rows = database.execute(
        "SELECT node, name, started, finding FROM findings JOIN runs ON runs.id = run"
        " ORDER BY findings.rowid DESC"
    )
    return {(node, run, started): finding for node, run, started, finding in rows}

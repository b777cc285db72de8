"""Each node's verdicts, and the latest of them with its ranks."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace

from meshproof.analysis import coverage
from meshproof.analysis.device_identity import Identity, identity_of
from meshproof.analysis.fleet import previous
from meshproof.analysis.history.standing import Latest, held_now
from meshproof.core.coverage import Coverage
from meshproof.core.errors import UsageError
from meshproof.core.results import Node, NodeVerdict, Rank, Results
from meshproof.core.text import in_order, one_line, some_of
from meshproof.store.history.database import Database, dumped, id_of, inserted, loaded
from meshproof.store.history.devices import Devices

_OF_A_RANK = {field.name for field in fields(Rank)}  # a later release may store more


def latest(database: Database) -> list[Latest]:
    rows = database.execute("SELECT latest, ranks, seen, tried FROM nodes")
    found = (
        Latest(replace(loaded(Node, node), tried=tried), ranks_in(ranks), seen)
        for node, ranks, seen, tried in rows
    )
    return sorted(found, key=lambda each: in_order(each.node.name))


def ranks_in(text: str) -> tuple[Rank, ...]:
    """Without a check of each fact's type, which would take most of a command's time."""
    return tuple(Rank(**{k: v for k, v in r.items() if k in _OF_A_RANK}) for r in json.loads(text))


def last_tested(database: Database) -> dict[str, str]:
    return dict(database.execute("SELECT name, tested FROM nodes WHERE tested != ''"))


def require(database: Database, name: str) -> None:
    names = sorted((each for (each,) in database.execute("SELECT name FROM nodes")), key=in_order)
    if name not in names:
        has = f"It has {some_of(names)}." if names else "It is empty."
        raise UsageError(one_line(f"the history has no node called '{name}'. {has}"))


def remove(database: Database, name: str) -> Sequence[Rank]:
    """Its past runs stay. Returns its ranks, but for those whose device is in another node now."""
    require(database, name)
    ranks = held_now(latest(database))[name]
    database.execute("DELETE FROM nodes WHERE name = ?", (name,))
    return ranks


def took_part(node: Node, results: Results, ranks: Sequence[Rank]) -> bool:
    """A fleet's results also hold the verdicts and the ranks of earlier runs."""
    if previous.is_fresh(node, results):
        return True
    if not results.of_fleet:
        return bool(ranks)
    was_due = node.verdict is NodeVerdict.UNTESTED and not node.deferred
    return was_due or (node.tried == results.started and node.verdict.is_bad)


def was_measured(node: Node, results: Results) -> bool:
    """A node that the cluster itself calls bad has an earlier run's ranks, and no coverage."""
    ran = node.coverage or node.verdict is NodeVerdict.QUALIFIED
    return not results.of_fleet or bool(ran and previous.is_fresh(node, results))


def add(
    database: Database,
    run: int,
    results: Results,
    ranks: Mapping[str, Sequence[Rank]],
    devices: Devices,
    now: str,
) -> None:
    measured = (ranks.get(node.name, ()) for node in results.nodes if was_measured(node, results))
    _undate_former_holders(database, [rank for own in measured for rank in own], now)
    for node in results.nodes:
        own = ranks.get(node.name, ())
        if previous.is_fresh(node, results) or (own and not results.of_fleet):
            why = "" if node.verdict is NodeVerdict.QUALIFIED else node.why
            row = {"run": run, "node": node.name, "verdict": node.verdict.value, "why": why}
            inserted(database, "verdicts", **row, inventory=_inventory(database, own, devices))
        _update(database, run, results, node, own, now)
    for node in results.departed:
        _update(database, run, results, node, (), now)


def _undate_former_holders(database: Database, measured: Sequence[Rank], now: str) -> None:
    """A node that a wrong clock saw in the future would keep its claim to these ranks' devices."""
    rows = database.execute("SELECT name, ranks FROM nodes WHERE seen > ?", (now,)).fetchall()
    here = {name for rank in measured for name in identity_of(rank).names} if rows else set()
    for name, ranks in rows:
        if any(here.intersection(identity_of(rank).names) for rank in ranks_in(ranks)):
            database.execute("UPDATE nodes SET seen = '' WHERE name = ?", (name,))


def _inventory(database: Database, ranks: Sequence[Rank], devices: Devices) -> int | None:
    numbers = set(filter(None, numbers_of(ranks, devices)))
    if not numbers:
        return None
    return id_of(database, "inventories", node=ranks[0].node, devices=dumped(sorted(numbers)))


def numbers_of(ranks: Sequence[Rank], devices: Devices) -> Iterator[int | None]:
    return (devices.add(identity_of(rank), rank.facts.get("device_name", "")) for rank in ranks)


def _update(
    database: Database, run: int, results: Results, node: Node, ranks: Sequence[Rank], now: str
) -> None:
    """Runs may come in any order, and each may carry verdicts that are long out of date."""
    statement = "SELECT judged, tested, tried, seen, latest, ranks FROM nodes WHERE name = ?"
    row = database.execute(statement, (node.name,)).fetchone()
    judged, tested, tried, seen, stored, stored_ranks = row or ("",) * 6
    fresh, took = previous.is_fresh(node, results), took_part(node, results, ranks)
    if took:
        judged, tested, tried = ("" if time > now else time for time in (judged, tested, tried))
    measured = was_measured(node, results)
    if not measured and stored and node.verdict is not NodeVerdict.QUALIFIED:
        measured = not _devices_in(ranks) <= _devices_in(ranks_in(stored_ranks))
        took = took or measured
    tested, tried = max(tested, node.tested), max(tried, node.tried)
    when = results.started if took else node.tested
    is_news = not stored or when > judged or (took and when == judged)
    # A run that knew of the stored verdict is the later one, whatever the runners' clocks said.
    is_news = is_news or (fresh and previous.is_among(loaded(Node, stored), node.history))
    if not is_news:
        statement = "UPDATE nodes SET tested = ?, tried = ? WHERE name = ?"
        database.execute(statement, (tested, tried, node.name))
        return
    if stored and not node.history:  # a `run` knows of no other
        old = loaded(Node, stored)
        node = replace(node, history=previous.remembered(old.history, previous.as_earlier(old)))
    if not previous.is_borne_out(node, ranks, results):
        node = replace(node, coverage=None)
    passed = fresh and node.verdict is NodeVerdict.QUALIFIED
    kept = replace(node, deferred=None, quarantined=False, open_failures=())
    database.execute(
        "INSERT OR REPLACE INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(node.name, dumped(kept), dumped(ranks)),
            *(when if measured or not took else seen, when, tested, tried),
            *((run, dumped(_reached(node, results, ranks))) if passed else (None, None)),
        ),
    )


def _devices_in(ranks: Sequence[Rank]) -> set[Identity]:
    return set(map(identity_of, ranks))


def _reached(node: Node, results: Results, ranks: Sequence[Rank]) -> Coverage:
    if node.coverage:
        return node.coverage
    presumed = coverage.reached(coverage.presumed(results), results, ranks)
    return replace(presumed, with_peers=presumed.with_peers and not node.caveat)

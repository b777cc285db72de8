"""What changed in the environment. Only a fall from RDMA to sockets is a regression."""

from collections.abc import Iterator, Mapping, Sequence

from meshproof.analysis import environment
from meshproof.core.expectations import TRANSPORT, is_sockets
from meshproof.core.records import Change
from meshproof.core.results import Results
from meshproof.core.text import counted, one_line, some_of

ENVIRONMENT = "environment"

_Spread = Mapping[str, Sequence[str]]  # the nodes that have each value of a fact


def changes(old: Results, new: Results) -> Iterator[Change]:
    before, after = environment.summary(old), environment.summary(new)
    spread_before, spread_after = environment.spread(old), environment.spread(new)
    same_devices = environment.device_kinds(old) == environment.device_kinds(new)
    for name in before | after:
        was, now = before.get(name, "unset"), after.get(name, "unset")
        earlier, later = spread_before.get(name, {}), spread_after.get(name, {})
        if name == TRANSPORT and same_devices and (fall := _fall_to_sockets(earlier, later)):
            yield fall
            continue
        if was == now and len(later) > 1:  # as halfway through an upgrade
            was, now = _tally(earlier), _tally(later)
        if was != now:
            yield Change(ENVIRONMENT, name, one_line(was), one_line(now))


def _tally(spread: _Spread) -> str:
    return some_of(f"{value} on {counted(len(spread[value]), 'node')}" for value in sorted(spread))


def _fall_to_sockets(before: _Spread, after: _Spread) -> Change | None:
    """Where a fleet has always had both, a node that only one run knows tells nothing."""
    had_rdma, had_sockets = _nodes(before, sockets=False), _nodes(before, sockets=True)
    has_rdma, has_sockets = _nodes(after, sockets=False), _nodes(after, sockets=True)
    plain = had_rdma and not (had_sockets and has_rdma)
    new = {n for n in has_sockets if n not in had_sockets and (plain or n in had_rdma)}
    fallen = [n for n in has_sockets if n in new or (n in had_rdma and n not in has_rdma)]
    if not fallen:
        return None
    was = some_of(sorted(value for value in before if not is_sockets(value)))
    now = some_of(sorted(filter(is_sockets, after))) + f" on {some_of(fallen, 4)}" * bool(has_rdma)
    return Change(ENVIRONMENT, TRANSPORT, one_line(was), one_line(now), regression=True)


def _nodes(spread: _Spread, sockets: bool) -> dict[str, None]:
    return {node: None for v, nodes in spread.items() if is_sockets(v) is sockets for node in nodes}

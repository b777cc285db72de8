"""When an RDMA port's readings fail its node, and when they only warn.

A port that the run cannot open only ever warns, since it may be there for storage.
"""

from collections.abc import Callable, Iterator

from meshproof.core.measurements import Finding
from meshproof.core.text import some_of
from meshproof.health import rdma
from meshproof.health.readings import Period

_FATAL_COUNTERS = (
    "link_downed",
    "excessive_buffer_overrun_errors",
    "local_link_integrity_errors",
    "rnr_nak_retry_err",
)
_SYMBOL_ERRORS_AN_HOUR = 120


def rdma_ports(period: Period, choice: str) -> Iterator[Finding]:
    """Many an adapter has a second port that was never given a cable. `choice` is NCCL_IB_HCA."""
    were_up = {port.name for port in period.first.ports if port.active}
    never_up = []
    for port in (port for port in period.last.ports if not port.active):
        has_had_a_link = port.errors.get("link_downed") or port.physical_state == "LinkUp"
        if port.name in were_up:
            why = "went down during the run"
        elif rdma.is_named(port, choice):
            why = f"is {port.state}, though NCCL_IB_HCA names it"
        elif has_had_a_link:
            why = f"is {port.state}, though it has had a link"
        else:
            never_up.append(port.name)
            continue
        yield Finding(f"RDMA port {port.name} {why}", fatal=port.given, of_nic=True)
    if never_up:
        hint = "if they have no cable, leave them out with NCCL_IB_HCA"
        yield Finding(f"RDMA ports are down: {some_of(never_up, 8)} ({hint})", of_nic=True)
    if gone := sorted(were_up - {port.name for port in period.last.ports}):
        yield Finding(f"RDMA port {some_of(gone)} vanished during the run", True, of_nic=True)


def rdma_errors(period: Period, _: str) -> Iterator[Finding]:
    before = {port.name: port.errors for port in period.first.ports}
    most_symbols = _SYMBOL_ERRORS_AN_HOUR * max(1, period.seconds / 3600)
    for port in period.last.ports:
        was = before.get(port.name, {})
        rises = {name: n - was[name] for name, n in port.errors.items() if n > was.get(name, n)}
        if rises:
            fatal = rises.keys() & _FATAL_COUNTERS or rises.get("symbol_error", 0) > most_symbols
            listed = ", ".join(f"{name} +{rise}" for name, rise in rises.items())
            text = f"RDMA port {port.name} counted errors: {listed}"
            yield Finding(text, fatal=bool(fatal) and port.given, of_nic=True)
    if mute := [port.name for port in period.last.ports if port.active and not port.errors]:
        yield Finding(f"the error counters of {some_of(mute, 3)} were not read", of_nic=True)


Rule = Callable[[Period, str], Iterator[Finding]]
BEFORE_LOAD: tuple[Rule, ...] = (rdma_ports,)
AFTER_LOAD = (*BEFORE_LOAD, rdma_errors)

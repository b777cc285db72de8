"""Throughputs and bandwidths that moved beyond noise."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from meshproof.analysis import environment, units
from meshproof.core.measurements import BUS, MATMUL, MEMORY, METRICS, RDMA_RATE
from meshproof.core.records import Change
from meshproof.core.results import Results
from meshproof.core.text import counted

SPEED = "speed"


@dataclass(frozen=True)
class _Band:
    """As shares of the other run's value."""

    noise: float
    regression: float


_ON_ONE_DEVICE, _BETWEEN_DEVICES = _Band(0.9, 0.9), _Band(0.8, 0.8)
_ON_CPUS = _Band(1 / 4, 1 / 50)  # whose cores other ranks and other work share


def changes(old: Results, new: Results) -> Iterator[Change]:
    on_cpus = environment.device_kinds(new) == "cpu"
    for name, subject, unit, was, now in (*_metrics(old, new), *_peaks(old, new)):
        band = _ON_ONE_DEVICE if name in (MATMUL, MEMORY) else _BETWEEN_DEVICES
        band = _ON_CPUS if on_cpus and name != RDMA_RATE else band
        if min(was, now) < band.noise * max(was, now):
            amounts = (f"{units.amount(value)} {unit}" for value in (was, now))
            yield Change(SPEED, subject, next(amounts), next(amounts), now < band.regression * was)
    if _work(old) != _work(new) and any(rank.figures for rank in old.ranks):
        yield Change(SPEED, "the ranks' metrics, not compared", _work(old), _work(new))
    if _span(old) != _span(new):
        before, after = (f"a world of {counted(_span(run), 'node')}" for run in (old, new))
        yield Change(SPEED, "bus bandwidth across nodes, not compared", before, after)


_Pair = tuple[str, str, str, float, float]


def _work(results: Results) -> str:
    """The sizes at which ranks measure depend on it."""
    largest = max((size for curve in results.curves for size in curve.sizes), default=0)
    return results.profile + (f", up to {units.size(largest)}" if largest else "")


def _span(results: Results) -> int:
    """The nodes in its largest world. Bus bandwidth across nodes depends on it."""
    swept = (len(sweep.nodes) for sweep in results.sweeps if results.of_fleet)
    return max(swept, default=len(results.nodes))


def _metrics(old: Results, new: Results) -> Iterator[_Pair]:
    """The median rank of each model of device. A straggler fails a case of its own run."""
    if _work(old) != _work(new):
        return
    models = [{rank.facts.get("device_name", "") for rank in run.ranks} for run in (old, new)]
    by_model = len(models[0] | models[1]) > 1 and bool(models[0] & models[1])
    before, after = _medians(old, by_model), _medians(new, by_model)
    for (name, model), was in before.items():
        if (name, model) in after and (name != BUS or _span(old) == _span(new)):
            subject = METRICS[name].title + (f" of {model}" if model else "")
            yield name, subject, METRICS[name].unit, was, after[name, model]


def _medians(results: Results, by_model: bool) -> dict[tuple[str, str], float]:
    values = defaultdict(list)
    for rank in results.ranks:
        model = rank.facts.get("device_name", "") if by_model else ""
        for name in METRICS:
            if name in rank.figures:
                values[name, model].append(rank.figures[name])
    return {key: statistics.median(each) for key, each in values.items()}


def _peaks(old: Results, new: Results) -> Iterator[_Pair]:
    """Each collective at its best, among the sizes that both runs sent."""
    before, after = (
        {
            curve.title: dict(zip(curve.sizes, curve.bandwidths, strict=False))
            for curve in run.curves
            if not curve.across_nodes or _span(old) == _span(new)
        }
        for run in (old, new)
    )
    for name, was in before.items():
        if sizes := was.keys() & after.get(name, {}).keys():
            peaks = [max(curve[size] for size in sizes) for curve in (was, after[name])]
            yield "", f"peak bus bandwidth of {name}", "GB/s", peaks[0], peaks[1]

"""Each throughput and bandwidth in both runs, and those that moved beyond noise."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from meshproof.analysis import environment, units
from meshproof.core.measurements import (
    BUS,
    METRICS,
    NODE_BUS,
    OF_THE_DEVICE,
    OF_WORLD,
    RDMA_RATE,
    STEP_SPREAD,
    TRAINING_LOAD,
)
from meshproof.core.records import Change, ComparedFigure
from meshproof.core.results import Results
from meshproof.core.text import counted

SPEED = "speed"

# The shares by which a figure may fall.
_ON_ONE_DEVICE, _BETWEEN_DEVICES = 0.1, 0.2
_ON_CPUS, _NOISE_ON_CPUS = 0.98, 0.75  # whose cores other ranks and other work share
_FEW_POINTS = 5  # a small percentage may double by chance


def figures(
    old: Results, new: Results, bands: Mapping[str, float], alike: bool
) -> list[ComparedFigure]:
    """All that either run has. Unless the runs are `alike`, none is judged."""
    usual = dict.fromkeys(METRICS, _BETWEEN_DEVICES)
    usual |= dict.fromkeys(OF_THE_DEVICE, _ON_ONE_DEVICE)
    if environment.device_kinds(new) == "cpu":
        usual |= {name: _ON_CPUS for name in METRICS if name != RDMA_RATE}
        del usual[STEP_SPREAD]
    held = {**usual, **bands} if alike else {}
    if _span(old) != _span(new):
        held.pop(BUS, None)
    if _load(old) != _load(new):
        held = {name: band for name, band in held.items() if name not in OF_WORLD}
    return [*_metrics(old, new, held if _work(old) == _work(new) else {}), *_peaks(old, new, held)]


def changes(old: Results, new: Results, compared: Iterable[ComparedFigure]) -> Iterator[Change]:
    for each in compared:
        if each.band is not None and each.old is not None and each.new is not None:
            low, high = sorted((each.old, each.new))
            moved = low < (1 - min(each.band, _NOISE_ON_CPUS)) * high
            if each.regression or (moved and (each.unit != "%" or high - low > _FEW_POINTS)):
                was, now = (f"{units.amount(value)} {each.unit}" for value in (each.old, each.new))
                yield Change(SPEED, each.subject, was, now, each.regression)
    if _work(old) != _work(new) and any(rank.figures for rank in old.ranks):
        yield Change(SPEED, "the ranks' metrics, not compared", _work(old), _work(new))
    if _span(old) != _span(new):
        before, after = (f"a world of {counted(_span(run), 'node')}" for run in (old, new))
        yield Change(SPEED, "bus bandwidth across nodes, not compared", before, after)
    if _load(old) != _load(new) and _load(old) and _load(new):
        yield Change(SPEED, "the speed of training, not compared", _load(old), _load(new))


def _load(results: Results) -> str:
    """What was trained, and on which mesh. Of a fleet's groups, the commonest."""
    loads = Counter(filter(None, (rank.facts.get(TRAINING_LOAD) for rank in results.ranks)))
    return max(sorted(loads), key=loads.__getitem__, default="")


def _work(results: Results) -> str:
    """The sizes at which ranks measure depend on it."""
    largest = max((size for curve in results.curves for size in curve.sizes), default=0)
    return results.profile + (f", up to {units.size(largest)}" if largest else "")


def _span(results: Results) -> int:
    """The nodes in its largest world. Bus bandwidth across nodes depends on it."""
    swept = (len(sweep.nodes) for sweep in results.sweeps if results.of_fleet)
    return max(swept, default=len(results.nodes))


def _figure(
    metric: str, subject: str, was: float | None, now: float | None, band: float | None
) -> ComparedFigure:
    unit = METRICS[metric].unit
    if was is None or now is None or band is None:
        return ComparedFigure(subject, unit, was, now)
    # The spread is itself a share of a step's time, so its band is in points.
    worse = now > was + 100 * band if metric == STEP_SPREAD else now < (1 - band) * was
    return ComparedFigure(subject, unit, was, now, band, worse)


def _metrics(old: Results, new: Results, bands: Mapping[str, float]) -> Iterator[ComparedFigure]:
    """The median rank of each model of device. A straggler fails a case of its own run."""
    models = [{rank.facts.get("device_name", "") for rank in run.ranks} for run in (old, new)]
    by_model = len(models[0] | models[1]) > 1 and bool(models[0] & models[1])
    before, after = _medians(old, by_model), _medians(new, by_model)
    for key in before | after:
        name, model = key
        subject = METRICS[name].title + (f" of {model}" if model else "")
        yield _figure(name, subject, before.get(key), after.get(key), bands.get(name))


def _medians(results: Results, by_model: bool) -> dict[tuple[str, str], float]:
    values, load = defaultdict(list), _load(results)
    for rank in results.ranks:
        model = rank.facts.get("device_name", "") if by_model else ""
        for name in METRICS:
            other_load = name in OF_WORLD and rank.facts.get(TRAINING_LOAD, "") != load
            if name in rank.figures and not other_load:
                values[name, model].append(rank.figures[name])
    return {key: statistics.median(each) for key, each in values.items()}


def _peaks(old: Results, new: Results, bands: Mapping[str, float]) -> Iterator[ComparedFigure]:
    """Each collective at its best, among the sizes that both runs sent."""
    before, after = (
        {
            (BUS if curve.across_nodes else NODE_BUS, curve.title): dict(
                zip(curve.sizes, curve.bandwidths, strict=False)
            )
            for curve in run.curves
        }
        for run in (old, new)
    )
    for key in before | after:
        (metric, title), curves = key, (before.get(key, {}), after.get(key, {}))
        sizes = curves[0].keys() & curves[1].keys()
        was, now = (max((each[size] for size in sizes or each), default=None) for each in curves)
        band = bands.get(metric) if sizes else None
        yield _figure(metric, f"peak bus bandwidth of {title}", was, now, band)

"""What the ranks measured: facts, metrics, curves and sweeps, and who is slower than its peers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from meshproof.analysis.blame_ranks import Blame
from meshproof.analysis.record_set import RecordSet
from meshproof.core import stragglers
from meshproof.core.measurements import METRICS, Curve, Reading, Steps
from meshproof.core.records import CaseEnded
from meshproof.core.results import Rank, Status, Sweep
from meshproof.core.text import name_ranks, one_line, some_of

_VERSIONS = ("torch", "driver", "nccl")


def readings(parts: Iterable[CaseEnded]) -> list[Reading]:
    return [reading for part in parts if part.measures for reading in part.measures.readings]


@dataclass(frozen=True)
class SlowRank:
    metric: str
    limit: float  # the least value that is not slow
    text: str


def slowness(parts: Sequence[CaseEnded]) -> Blame | None:
    if not (slow := slow_ranks(parts)):
        return None
    message = f"slower than its peers: {slow[min(slow)].text} ({name_ranks(slow)})"
    return Blame(Status.FAILED, message, tuple(sorted(slow)), slow=True)


def slow_ranks(parts: Sequence[CaseEnded]) -> dict[int, SlowRank]:
    """Each metric is the best of several passes, so one that is slow was so in all of them."""
    kinds: dict[tuple[str, str], list[tuple[float, Reading]]] = defaultdict(list)
    for reading in readings(parts):
        for name, value in reading.figures.items():
            if reading.slow_below and name in METRICS:
                kinds[name, reading.like].append((value, reading))
    slow: dict[int, SlowRank] = {}
    for (name, _), found in kinds.items():
        values, metric = [value for value, _ in found], METRICS[name]
        limit, typical = (
            stragglers.slow_limit(values, found[0][1].slow_below),
            stragglers.typical(values),
        )
        for value, reading in found:
            if value < limit:
                hint = f": {reading.if_slow}" * bool(reading.if_slow)
                own = f"{metric.title} of {value:g} {metric.unit} at best"
                text = f"{own}, where they have {typical:g}{hint}"
                slow[reading.rank] = SlowRank(name, limit, text)
    return slow


def with_readings(
    ranks: Sequence[Rank],
    record_set: RecordSet,
    worst: Callable[[float, float], float] | None = None,
) -> list[Rank]:
    """Of several repeats, the latest facts and the worst metrics."""
    facts: dict[int, dict[str, str]] = defaultdict(dict)
    values: dict[int, dict[str, float]] = defaultdict(dict)
    for reading in readings(part for _, part in record_set.every(CaseEnded)):
        facts[reading.rank] |= reading.facts
        own = values[reading.rank]
        for name, now in reading.figures.items():
            higher_is_worse = name in METRICS and METRICS[name].lower_is_better
            own[name] = (worst or (max if higher_is_worse else min))(now, own.get(name, now))
    return [replace(r, facts=r.facts | facts[r.rank], figures=values[r.rank]) for r in ranks]


def curves(record_set: RecordSet) -> list[Curve]:
    found: dict[tuple[str, bool], Curve] = {}
    for _, part in record_set.every(CaseEnded):
        if part.measures and (curve := part.measures.curve) and not part.repeat:
            key = curve.collective, curve.across_nodes
            # Blocks of unequal size have unequal messages, and the first block's stand for all.
            alike = key not in found or found[key].sizes == curve.sizes
            found[key] = found.get(key, curve) + curve if alike else found[key]
    return list(found.values())


def steps(record_set: RecordSet) -> Steps | None:
    """Of several repeats, the slowest, as for the metrics."""
    every = (part.measures.steps for _, part in record_set.every(CaseEnded) if part.measures)
    timed = (each for each in every if each and each.seconds)
    return max(timed, key=lambda each: sum(each.seconds) / len(each.seconds), default=None)


def sweeps(record_set: RecordSet, names: Sequence[str]) -> list[Sweep]:
    rows = {
        node: part.measures.links
        for node, part in record_set.every(CaseEnded)
        if part.measures and len(part.measures.links) == len(names) > 1
    }
    unmeasured = (0.0,) * len(names)
    every = tuple(rows.get(node, unmeasured) for node in range(len(names)))
    return [Sweep(tuple(names), every)] if rows else []


def unused_devices(ranks: Sequence[Rank]) -> Iterator[str]:
    """Local nodes are one machine, and have devices of different numbers."""
    there = max((rank.accelerators for rank in ranks), default=0)
    used = {rank.device for rank in ranks if not rank.on_cpu}
    if 0 < len(used) < there:
        yield f"only {len(used)} of {there} accelerators per machine were tested"


def odd_versions(ranks: Sequence[Rank]) -> Iterator[str]:
    """A caveat for each version that is not the commonest."""
    for fact in _VERSIONS:
        versions = {rank.node: rank.facts[fact] for rank in ranks if fact in rank.facts}
        common = Counter(versions.values()).most_common()
        for version, _ in common[1:]:
            odd = some_of(node for node, own in versions.items() if own == version)
            yield one_line(f"{fact} is {version} on {odd}, but {common[0][0]} on the rest")

"""The timed steps of training, laid out for SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

from meshproof.core.measurements import TRAINING_LOAD
from meshproof.core.results import Results
from meshproof.core.text import one_line
from meshproof.reports.html.curves import HEIGHT, WIDTH, round_step, ticks_to

_MOST_STEPS = 1000
_LARGEST = 1e30


@dataclass(frozen=True)
class StepChart:
    title: str
    detail: str
    series: dict[str, Sequence[float]]  # from step 1
    steps: int
    ticks: list[float]

    @property
    def step_ticks(self) -> list[int]:
        every = max(1, round(round_step(self.steps)))
        return list(range(every, self.steps + 1, every))

    def x(self, step: int) -> float:
        return round(WIDTH * (step - 0.5) / self.steps, 1)

    def y(self, value: float) -> float:
        return round(HEIGHT * (1 - value / self.ticks[-1]), 1)


def of(results: Results) -> list[StepChart]:
    if not (steps := results.steps):
        return []
    times = {
        "the largest world" if results.of_fleet else "the whole world": steps.seconds,
        "its first node alone": steps.within_node,
    }
    in_ms: dict[str, Sequence[float]] = {n: [1000 * s for s in each] for n, each in times.items()}
    loads = {rank.facts.get(TRAINING_LOAD, "") for rank in results.ranks}
    load = loads.pop() if len(loads) == 1 else ""
    charts = (
        _chart("Training steps", "milliseconds for each", in_ms),
        _chart("Loss", one_line(load), {"at each step": steps.losses}),
    )
    return list(filter(None, charts))


def _chart(title: str, detail: str, series: dict[str, Sequence[float]]) -> StepChart | None:
    shown: dict[str, Sequence[float]] = {
        name: values[:_MOST_STEPS]
        for name, values in series.items()
        if values and all(0 <= value < _LARGEST for value in values)
    }
    if not shown:
        return None
    steps, most = max(map(len, shown.values())), max(map(max, shown.values()))
    return StepChart(title, detail, shown, steps, ticks_to(most))

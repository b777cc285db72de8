"""The error of every module along a model, laid out for SVG."""

import itertools
import math
import re
from dataclasses import dataclass

from meshproof.core.records import Phase
from meshproof.core.results import Case

WIDTH, HEIGHT = 900, 56  # of each phase's panel
_DECADES_BELOW, _DECADES_ABOVE = 4, 5  # of the tolerance
_WIDEST_STEP = 40
_LETTER = 6.2  # the width of one, in a label
_BLOCK = re.compile(r"(.*?\.)?\d+(?=\.|$)")  # up to its first number, as in layers.2
_TITLES = {Phase.FORWARD: "forward →", Phase.BACKWARD: "← backward", Phase.UPDATE: "update"}


@dataclass(frozen=True)
class Bar:
    module: str
    x: float
    error: float  # as a multiple of the tolerance
    first: bool  # the case's location

    @property
    def height(self) -> float:
        return max(1.0, height_of(self.error))


@dataclass(frozen=True)
class Band:
    """Neighbouring modules of one block."""

    label: str
    x: float
    width: float


@dataclass(frozen=True)
class Picture:
    step: int
    pitch: float  # from one module to the next
    width: float
    panels: dict[str, list[Bar]]
    bands: list[Band]


def on_log_scale(error: float, length: float, decades_above: int) -> float:
    """The place of a multiple of the tolerance, on a scale of this length."""
    decades = math.log10(min(max(error, 10**-_DECADES_BELOW), 10**decades_above))
    return length * (decades + _DECADES_BELOW) / (_DECADES_BELOW + decades_above)


def height_of(error: float) -> float:
    return round(on_log_scale(error, HEIGHT, _DECADES_ABOVE), 1)


def of(case: Case) -> Picture | None:
    if not case.modules or not case.modules.errors:
        return None
    errors, at = case.modules.errors, case.location
    pitch = min(WIDTH / len(errors), _WIDEST_STEP)
    wrong = at.module or "" if at and at.step == case.modules.step else None
    while wrong and wrong not in errors:  # a large model's innermost modules are not kept
        wrong = wrong.rpartition(".")[0]
    panels: dict[str, list[Bar]] = {}
    for column, (phase, title) in enumerate(_TITLES.items()):
        here = at is not None and at.phase is phase
        bars = [
            Bar(name or "the model", round(index * pitch, 1), error, here and name == wrong)
            for index, (name, row) in enumerate(errors.items())
            for error in row[column : column + 1]
            if error is not None
        ]
        panels |= {title: bars} if bars else {}
    return Picture(case.modules.step, pitch, pitch * len(errors), panels, _bands(errors, pitch))


def _bands(modules: dict[str, tuple[float | None, ...]], pitch: float) -> list[Band]:
    bands, x = [], 0.0
    for block, members in itertools.groupby(modules, _block_of):
        width = pitch * len(list(members))
        parts = (block or "model").split(".")
        shorter = (".".join(parts[start:]) for start in range(len(parts)))
        label = next((each for each in shorter if len(each) * _LETTER <= width), "")
        bands.append(Band(label, round(x, 1), round(width, 1)))
        x += width
    return bands


def _block_of(module: str) -> str:
    found = _BLOCK.match(module)
    return found[0] if found else module

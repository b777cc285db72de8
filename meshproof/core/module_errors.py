"""The error of every module of a model, at one step of a training check."""

from dataclasses import dataclass
from itertools import zip_longest


@dataclass(frozen=True)
class ModuleErrors:
    """For each module, in the order of execution: forward, backward and update.

    Each error is a multiple of its tolerance, or None where nothing was compared.
    """

    step: int
    errors: dict[str, tuple[float | None, ...]]

    def __add__(self, other: "ModuleErrors") -> "ModuleErrors":
        """The worst over some ranks, at the earliest step that any of them has."""
        if self.step != other.step:
            return min(self, other, key=lambda each: each.step)
        both = {
            name: zip_longest(self.errors.get(name, ()), other.errors.get(name, ()))
            for name in self.errors | other.errors
        }
        return ModuleErrors(self.step, {name: tuple(map(_worst, both[name])) for name in both})


def _worst(errors: tuple[float | None, ...]) -> float | None:
    return max((error for error in errors if error is not None), default=None)

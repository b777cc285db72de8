"""The batches of one step, and the part that each has in the loss."""

from typing import Any

from meshproof.testing.training.check.recipe import Recipe
from meshproof.testing.training.task import DISTINCT_BATCHES, DataSplit


class Batches:
    """Every rank makes them all. Past eight ranks they repeat, as `DataSplit` describes."""

    def __init__(self, recipe: Recipe, seed: int, step: int, split: DataSplit) -> None:
        self.own, self._size = split.batch, split.size
        self.is_counted = recipe.count is not None
        self.ranks = list(map(len, split.ranks_by_batch()))
        self.data: list[list[Any]] = [  # by microbatch, then by batch
            [recipe.data(seed, step, index, batch) for batch in range(len(self.ranks))]
            for index in range(recipe.accumulate)
        ]
        count = recipe.count or (lambda _: 1)
        self.counts = [[float(count(each)) for each in microbatch] for microbatch in self.data]
        if not all(count > 0 for counts in self.counts for count in counts):
            raise ValueError(f"count() must be above 0 for every batch, and gave {self.counts}")
        self._totals = [
            sum(count * ranks for count, ranks in zip(counts, self.ranks, strict=True))
            for counts in self.counts
        ]
        repeated = split.size > DISTINCT_BATCHES
        self.own_weight = split.weight if repeated else 1.0
        self._weights = split.batch_weights() if repeated else [1 / split.size] * split.size

    def share_of_microbatch(self, index: int) -> float:
        """A plan sees one microbatch at a time, so weighing those is not left to it."""
        return self._totals[index] / sum(self._totals)

    def share_of_batch(self, batch: int, index: int) -> float:
        """Of the ranks that have it, in that microbatch's loss."""
        return self.ranks[batch] * self.counts[index][batch] / self._totals[index]

    def weight(self, batch: int, index: int) -> float:
        """In that microbatch's gradient."""
        return self._weights[batch] * self._size * self.counts[index][batch] / self._totals[index]

    def weight_without_count(self, batch: int) -> float:
        return self._weights[batch]

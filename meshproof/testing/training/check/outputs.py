"""Holds a model's outputs and its loss against the reference's."""

from collections.abc import Sequence

import torch

from meshproof.core.records import Phase
from meshproof.testing.training.check.batches import Batches
from meshproof.testing.training.check.peers import Peers
from meshproof.testing.training.check.plain import Expected, Pass
from meshproof.testing.training.comparison import widened
from meshproof.testing.training.shards import Shard, shard_of
from meshproof.testing.training.step_comparison import StepComparison


def compare_outputs(
    step: StepComparison, found: Sequence[Pass], expected: Expected, batches: Batches, peers: Peers
) -> list[str]:
    """Returns the paths of those that it had to pass over."""
    passed_over = []
    for index, one in enumerate(found):
        shards = {path: shard_of(tensor) for path, tensor in one.outputs.items()}
        numbers = {p: float(widened(s.values)) for p, s in shards.items() if s.values.numel() == 1}
        of_ranks = peers.gather(numbers)
        wholes = expected.passes[batches.own][index].outputs
        for path, whole in sorted(wholes.items(), key=lambda item: item[1].numel() == 1):
            what = f"{path} of microbatch {index + 1}" if len(found) > 1 else path
            shard = shards.get(path)
            if whole.numel() == 1 and all(path in each for each in of_ranks):
                mean = sum(each[path] for each in of_ranks) / len(of_ranks)
                due = [float(each[index].outputs[path]) for each in expected.passes.values()]
                pairs = _readings(numbers[path], mean, due, batches, index)
                right = (p for p in pairs if abs(p[0] - p[1]) <= step.tolerance * abs(p[1]))
                actual, whole = torch.tensor(next(right, pairs[0]), dtype=torch.float64)
                step.compare(Phase.FORWARD, what, Shard(actual), whole)
            elif shard and (shard.cuts or shard.values.shape == whole.shape):
                step.compare(Phase.FORWARD, what, shard, whole.double())
            else:  # a plain piece, such as a cache of this rank's heads
                step.evidence.pass_over()
                passed_over.append(path)
    return passed_over


def _readings(
    own: float, mean: float, due: Sequence[float], batches: Batches, index: int
) -> list[tuple[float, float]]:
    """A loss is that of this rank's batch, or its part in that of all. Each with what is due."""
    of_all = sum(batches.share_of_batch(batch, index) * value for batch, value in enumerate(due))
    summed = [(mean * sum(batches.ranks), of_all)] if batches.is_counted else []
    return [(own, due[batches.own]), (mean, of_all), *summed]

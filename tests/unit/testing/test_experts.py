import pytest
import torch

from meshproof.testing.training.experts import PER_RANK, MixtureOfExperts
from meshproof.testing.training.models import Models, blocks_of


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("ep", [2, 3, 8])
def test_splits_are_uneven_and_in_the_second_layer_the_last_rank_gets_nothing(device, ep):
    task, splits = Models(ep, 1, torch.device(device), seed=ep).moe(ep), []
    model = task.build()
    for block in blocks_of(model):
        block.moe.experts.register_forward_pre_hook(
            lambda _, given: splits.append((given[1] != 0).sum(0).view(ep, PER_RANK).sum(1))
        )
    model(task.data(1, 0)[0])
    first, second = splits
    assert 0 < first.min() < first.max()
    assert second[-1] == 0 < second[0]


def test_a_choice_that_rounding_turns_round_changes_neither_output_nor_gradient():
    torch.manual_seed(0)
    mixture, token = MixtureOfExperts(8, 4, 3, idle=0).double(), torch.randn(1, 8).double()

    def with_score(score):
        with torch.no_grad():
            mixture.router.bias[0] += 1
            mixture.router.bias[1] += score - mixture.router(token)[0, 1]
        output = mixture(token)
        gradients = torch.autograd.grad(output.sum(), list(mixture.parameters()))
        mixture.router.bias.data[0] -= 1
        return torch.cat([each.flatten() for each in (output, *gradients)])

    chosen, passed_over = with_score(1e-7), with_score(-1e-7)
    assert 0 < (chosen - passed_over).abs().max() < 1e-6 * chosen.abs().max()

import torch

from meshproof.testing.sdc.differences import bits_of
from meshproof.testing.sdc.float64 import Doubt, doubt_of
from meshproof.testing.torch_dispatch import Call, operator_of, overload_named


def call(name, *args):
    return Call(operator_of(overload_named(name)), args, {})


def flipped(tensor, bit):
    wrong = tensor.clone()
    bits_of(wrong).view(-1)[0] ^= 1 << bit
    return wrong


def test_a_sum_that_cancels_never_speaks_against_the_healthy_device():
    generator = torch.Generator().manual_seed(0)
    for _ in range(100):
        x = torch.randn(4096, generator=generator)
        summed = call("aten.sum", x - x.mean())
        healthy = summed.run()
        for bit in (0, 1, 3, 12, 22):
            assert doubt_of(healthy, flipped(healthy, bit), summed, 0) is Doubt.NONE


def test_nor_does_an_overflow_on_the_way_to_a_finite_answer():
    norm = call("aten.linalg_vector_norm", torch.full((4096,), 1e18))
    healthy = norm.run()
    assert healthy.isinf()
    assert doubt_of(healthy, flipped(healthy, 26), norm, 0) is Doubt.NONE


def test_a_large_error_is_wrong_and_a_small_one_in_an_exact_operation_is_doubted():
    added = call("aten.add.Tensor", torch.arange(1.0, 513.0), torch.full((512,), 0.3))
    healthy = added.run()
    assert doubt_of(flipped(healthy, 22), healthy, added, 0) is Doubt.WRONG
    assert doubt_of(flipped(healthy, 0), healthy, added, 0) is Doubt.LESS_EXACT
    assert doubt_of(healthy, flipped(healthy, 0), added, 0) is Doubt.NONE

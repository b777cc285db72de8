import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshproof.testing.sdc.digest import digest, readable, weights_on

WEIGHTS = weights_on("cpu")
DTYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int64)
SIZES = st.sampled_from([1, 2, 3, 7, 64, 65_536, 65_537, 200_001])


@pytest.fixture(scope="module", params=[readable, torch.as_tensor], ids=["host", "accelerator"])
def of(request):
    return lambda tensor: int(digest(request.param(tensor), WEIGHTS))


@given(st.sampled_from(DTYPES), SIZES, st.data())
def test_every_bit_counts(of, dtype, size, data):
    values = torch.arange(size).to(dtype)
    before, raw = of(values), values.view(torch.uint8)
    raw[data.draw(st.integers(0, len(raw) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert of(values) != before


@pytest.mark.parametrize(("one", "other"), [(0, 1), (1, 65_536), (3, 131_075), (5, 200_000)])
def test_positions_count(of, one, other):
    values = torch.arange(200_001.0)
    swapped = values.clone()
    swapped[[one, other]] = values[[other, one]]
    assert of(swapped) != of(values)


def test_two_wrong_signs_do_not_cancel(of):
    values = torch.ones(2, dtype=torch.float64)
    assert of(-values) != of(values)


def test_the_layout_in_memory_does_not_count(of):
    values = torch.arange(12.0).view(3, 4)
    assert of(values.t().contiguous().t()) == of(values)
    assert of(values[1:2, 1]) == of(torch.tensor(5.0))
    assert of(values.bfloat16().flatten()[1:3]) == of(torch.tensor([1, 2]).bfloat16())


def test_zeros_without_memory_are_read_as_zeros():
    assert readable(torch._efficientzerotensor(3)) == bytes(12)

import pytest
import torch

from meshproof.core.records import Phase
from meshproof.testing.hardware.products import PRECISIONS
from meshproof.testing.sdc.inputs import Inputs
from meshproof.testing.sdc.peers import likeness
from meshproof.testing.sdc.trace import Tracer
from meshproof.testing.sdc.work import Workload

CPU = torch.device("cpu")
FLOAT32 = next(each for each in PRECISIONS if each.name == "float32")


def trained(seed):
    return Tracer(CPU, room=0).run(Workload(CPU, 64, seed).training(FLOAT32)[1])


def test_training_repeats_bit_for_bit_and_each_seed_has_new_inputs():
    first = trained(0)
    assert not first.error
    assert trained(0).digests == first.digests
    assert len(set(trained(1).digests) & set(first.digests)) < len(first.digests) / 4
    assert {(each.step, each.phase) for each in first.outputs} == {
        (step, phase) for step in (1, 2) for phase in Phase
    }
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_values_are_of_the_kind_that_they_are_called(dtype):
    def sizes(values):
        return Inputs("cpu", dtype, values, 64, 64, False).new().detach().abs().double()

    limits = torch.finfo(dtype)
    assert 0 < sizes("denormal").median() < limits.tiny < sizes("tiny").median() < 0.01
    assert sizes("huge").median() > limits.max**0.5 / 100
    assert sizes("extreme").max() > limits.max**0.7
    zeros = Inputs("cpu", dtype, "zeros", 64, 64, False).new()
    assert set(zeros[zeros == 0].signbit().tolist()) == {True, False}


def test_a_setting_that_chooses_kernels_parts_peers(monkeypatch):
    before = likeness(CPU)
    monkeypatch.setenv("HOSTNAME", "another")
    assert likeness(CPU) == before
    monkeypatch.setenv("MKL_CBWR", "COMPATIBLE")
    assert likeness(CPU) != before

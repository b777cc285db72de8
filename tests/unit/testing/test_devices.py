import pytest
import torch

from meshproof.testing import devices


@pytest.mark.parametrize(
    ("device", "backend", "limited"),
    [
        ("cpu", "gloo", False),
        ("cuda", "nccl", False),
        ("cuda", "cpu:gloo,cuda:nccl", False),
        ("cuda", "gloo", True),
        ("cuda", "cpu:gloo,cuda:gloo", True),
    ],
)
def test_only_gloo_on_an_accelerator_limits_the_cases(device, backend, limited):
    assert devices.shares_through_gloo(torch.device(device), backend) is limited

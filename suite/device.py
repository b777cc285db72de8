"""Each device alone. Nothing is communicated, so a failure names one device."""

import math

import pytest
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from meshproof.core.measurements import HOST, MATMUL, MEMORY
from meshproof.health.monitor import Monitor
from meshproof.testing import Evidence, World, devices
from meshproof.testing.fixtures import skip_without
from meshproof.testing.hardware import memory
from meshproof.testing.hardware.load import MIB, LoadProfile
from meshproof.testing.hardware.products import (
    PRECISIONS,
    Precision,
    dense_product,
    exact_product,
    training_precision,
)
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.hardware.verification import DeviceVerifier

pytestmark = pytest.mark.scope("device")

_MOST_EXACT_SIDE = 2048  # the host works out all of that answer
_ATTENTION_TOLERANCES = {torch.float32: 2e-4, torch.bfloat16: 0.5}


@pytest.mark.smoke("float32")
@pytest.mark.gate("float32")
@pytest.mark.parametrize("precision", PRECISIONS, ids=lambda precision: precision.name)
def test_matmul(
    world: World, verifier: DeviceVerifier, load_profile: LoadProfile, precision: Precision
) -> None:
    """A product of integers is exact. A dense one is near float64's, and the same each time."""
    skip_without(precision.dtype, world.device)
    exact = exact_product(precision, min(load_profile.side, _MOST_EXACT_SIDE), world.device)
    verifier.exact("a product of integers", exact.compute, exact.answer)

    dense = dense_product(precision, load_profile.side, world.device)
    verifier.close("a dense product", dense.sampled, dense.answer, precision.tolerance)
    verifier.steady("a dense product", dense.compute)


@pytest.mark.parametrize("dtype", _ATTENTION_TOLERANCES, ids=["float32", "bfloat16"])
def test_attention(
    world: World, verifier: DeviceVerifier, load_profile: LoadProfile, dtype: torch.dtype
) -> None:
    """The fused causal kernel is near the formula in float64, and the same each time."""
    skip_without(dtype, world.device)
    inputs = torch.randn(3, 1, 8, load_profile.sequence, 64).to(dtype)
    query, key, value = inputs.double()
    future = torch.ones(load_profile.sequence, load_profile.sequence, dtype=torch.bool).triu(1)
    scores = (query @ key.mT / math.sqrt(64)).masked_fill(future, -math.inf)
    on_device = inputs.to(world.device)

    def attend() -> Tensor:
        return scaled_dot_product_attention(*on_device, is_causal=True)  # type: ignore[misc]

    verifier.close("attention", attend, scores.softmax(-1) @ value, _ATTENTION_TOLERANCES[dtype])
    verifier.steady("attention", attend)


def test_copies(world: World, verifier: DeviceVerifier, load_profile: LoadProfile) -> None:
    """Random bits reach the device and come back, through pageable and pinned memory."""
    bits = torch.empty(load_profile.copy_bytes // 8, dtype=torch.int64).random_(-(2**63), None)
    there = torch.empty_like(bits, device=world.device)
    for pinned in (False, True) if devices.can_pin_memory(world.device) else (False,):
        host = torch.empty(bits.shape, dtype=bits.dtype, pin_memory=pinned)

        def there_and_back(host: Tensor = host) -> Tensor:
            there.zero_().copy_(host.copy_(bits))
            return host.zero_().copy_(there)

        verifier.exact(f"{'pinned' if pinned else 'pageable'} copies", there_and_back, bits)


def test_memory(
    world: World, verifier: DeviceVerifier, load_profile: LoadProfile, evidence: Evidence
) -> None:
    """Every bit of a share of the memory holds a 0 and a 1, and every word its own address."""
    with memory.claim(world.device, load_profile.memory_share, load_profile.copy_bytes) as claimed:
        evidence.facts["memory_tested"] = f"{claimed.bytes // MIB} MiB"
        for pattern in memory.PATTERNS:
            verifier.hold(pattern, lambda pattern=pattern: claimed.flaw_in(pattern))  # type: ignore[misc]


@pytest.mark.smoke
@pytest.mark.gate
def test_matmul_throughput(
    world: World,
    verifier: DeviceVerifier,
    load_profile: LoadProfile,
    evidence: Evidence,
    monitor: Monitor,
) -> None:
    """Products stay right under load, and at its end are about as fast as on like devices."""
    precision = training_precision(world.device)
    dense = dense_product(precision, load_profile.side, world.device)
    verifier.close("a dense product", dense.sampled, dense.answer, precision.tolerance)
    with monitor.under_load():
        seconds = verifier.under_load(
            "a dense product under load", dense.compute, load_profile.load_seconds
        )

    if world.device.type == "cpu":  # its ranks share cores, so only the best moments tell
        seconds = verifier.best_seconds(dense.compute, samples=20)
    evidence.compare_speed(
        MATMUL, 2 * load_profile.side**3 / seconds / 1e12, load_profile.slow_device
    )


def test_memory_bandwidth(
    world: World, verifier: DeviceVerifier, load_profile: LoadProfile, evidence: Evidence
) -> None:
    """Copies within the device are about as fast as on like devices. Reads and writes count."""
    source = torch.arange(load_profile.timed_bytes // 8, device=world.device)
    target = torch.zeros_like(source)

    seconds = verifier.best_seconds(lambda: target.copy_(source), samples=20)
    evidence.compare_speed(MEMORY, 2 * source.nbytes / seconds / 1e9, load_profile.slow_device)
    verifier.exact("a copy", lambda: target.zero_().copy_(source), source)


def test_host_bandwidth(
    world: World,
    verifier: DeviceVerifier,
    load_profile: LoadProfile,
    evidence: Evidence,
    store_exchange: StoreExchange,
) -> None:
    """Copies from pinned memory are about as fast as on like devices."""
    if not devices.can_pin_memory(world.device):
        pytest.skip("the CPU is its own host")
    source = torch.arange(load_profile.timed_bytes // 8).pin_memory()
    target = torch.zeros_like(source, device=world.device)

    with store_exchange.in_turn():  # neighbours share a PCIe switch
        seconds = verifier.best_seconds(lambda: target.copy_(source, non_blocking=True), samples=3)
    evidence.compare_speed(HOST, source.nbytes / seconds / 1e9, load_profile.slow_host)
    verifier.exact("a copy from the host", lambda: target.zero_().copy_(source), source)

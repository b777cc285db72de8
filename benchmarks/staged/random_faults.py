"""Faults drawn at random beneath the operations in SURVEY, each under `device` and then `sdc`.

Each is made to fit one call that training really makes, so it would strike there.
"""

import functools
import inspect
import json
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch

from meshproof.core.records import Phase
from meshproof.node.faults import kernels
from meshproof.node.faults.changes import flip, scaled, stuck
from meshproof.node.faults.injection import Injection
from meshproof.node.faults.kernels import KernelFault
from meshproof.testing import Evidence, World
from meshproof.testing.hardware.load import LoadProfile
from meshproof.testing.hardware.products import PRECISIONS
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.hardware.verification import DeviceVerifier
from meshproof.testing.sdc.trace import Trace, Tracer
from meshproof.testing.sdc.vote import Vote
from meshproof.testing.sdc.work import Piece, Workload
from meshproof.testing.torch_dispatch import operator_of, overload_named
from suite import device

pytestmark = pytest.mark.scope("device")

_SURVEY = {
    name: calls
    for name, calls in json.loads(Path(os.environ["SURVEY"]).read_text()).items()
    # Such an operator has no kernel. It only calls others.
    if not overload_named(name).has_kernel_for_dispatch_key(
        torch.DispatchKey.CompositeImplicitAutograd
    )
}
_PLACES = (slice(1), slice(-1, None), slice(0, None, 32), slice(-3, None), slice(None))
_run = Tracer.run
_healthy: dict[str, Trace] = {}


def _drawn(number: int) -> tuple[KernelFault, str]:
    draw = random.Random(f"{os.environ['CAMPAIGN_SEED']} {number}")
    overload = draw.choice(list(_SURVEY))
    call = draw.choice(_SURVEY[overload])
    dtype, at = getattr(torch, call["dtype"].removeprefix("torch.")), draw.choice(_PLACES)
    bit = draw.randrange(1 if dtype is torch.bool else 8 * dtype.itemsize)
    changes = {"flip": flip(bit, at), "stuck": stuck(bit, at)}
    if dtype.is_floating_point:
        changes["scaled"] = scaled(1 + 10 ** -draw.uniform(0, 2), at)
    numel, odd = torch.Size(call["shape"]).numel(), call["shape"][-1:] and call["shape"][-1] % 2
    conditions: dict[str, kernels.Condition] = {
        "always": lambda *_: True,
        "parity": lambda *seen: kernels.odd_shape(*seen) == bool(odd),
        "size": lambda _, output: numel / 4 <= output.numel() <= 4 * numel,
    }
    if (size := call["size"]) and not operator_of(overload_named(overload)).written:
        conditions["values"] = kernels.inputs_within(size / 2, 2 * size)
    change, condition = draw.choice(list(changes)), draw.choice(list(conditions))
    phase, every = draw.choice([None, Phase(call["phase"])]), draw.choice([1, 1, 1, 2, 5, 20])
    fault = KernelFault(overload, changes[change], dtype, phase, conditions[condition], every)
    return fault, f"{overload} {call} {change} bit {bit} {at} {condition} {phase} every {every}"


def _remembered(tracer: Tracer, piece: Piece, examined: Any = None) -> Trace:
    """Healthy ranks get the same each time, and would spend most of the campaign on it."""
    if examined:
        return _run(tracer, piece, examined)
    if str(piece) not in _healthy:
        _healthy[str(piece)] = _run(tracer, piece)
    return _healthy[str(piece)]


def _device_checks(
    world: World, load: LoadProfile, evidence: Evidence
) -> Iterator[Callable[[], Any]]:
    verifier = DeviceVerifier(world.device, evidence, load.repeats)
    given = {"world": world, "verifier": verifier, "load_profile": load, "evidence": evidence}
    cases: list[tuple[Callable[..., None], dict[str, Any]]] = [
        *((device.test_matmul, {"precision": each}) for each in PRECISIONS),
        *((device.test_attention, {"dtype": each}) for each in (torch.float32, torch.bfloat16)),
        *((check, {}) for check in (device.test_copies, device.test_memory)),
    ]
    for check, own in cases:
        wanted = inspect.signature(check).parameters
        yield functools.partial(check, **{k: v for k, v in given.items() if k in wanted}, **own)


@pytest.mark.parametrize("number", range(int(os.environ["CAMPAIGN_FAULTS"])))
def test_fault(
    world: World,
    evidence: Evidence,
    workload: Workload,
    load_profile: LoadProfile,
    monkeypatch: pytest.MonkeyPatch,
    number: int,
) -> None:
    (fault, described), is_bad = _drawn(number), world.rank == number % world.size
    found = {"fault": described, "rank": world.rank, "device": False}
    # The cases of its own precision come first, since the first that fails ends the trial.
    kinds = sorted(PRECISIONS, key=lambda each: each.dtype is not fault.dtype)
    kinds = [each for each in kinds if each.is_on(world.device)]
    cases = [make(each) for each in kinds for make in (workload.sweep, workload.training)]
    with Injection(world.device) as injection:
        if is_bad:
            fault.inject(injection)
            for check in _device_checks(world, load_profile, alone := Evidence()):
                try:
                    check()
                except (RuntimeError, IndexError):
                    found["device"] = True
            found["device"] = found["device"] or bool(alone.mismatches)
        else:
            monkeypatch.setattr(Tracer, "run", _remembered)
        for index, work in enumerate([*cases, workload.sample()]):
            exchange = StoreExchange(world, f"{number}-{index}")
            Vote(world, evidence, exchange, {}).hold(work)
            if exchange.decide(bool(evidence.mismatches), any):
                break
    evidence.notes = [json.dumps(found | {"struck": injection.triggered})] * is_bad

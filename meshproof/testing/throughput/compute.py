"""One device's time in compute. It trains a layer with no communication, so it waits for nobody."""

import copy
import math
import statistics
import zlib
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from meshproof.core import stragglers
from meshproof.core.grouping import grouped
from meshproof.core.measurements import BACKWARD, FORWARD
from meshproof.testing import clocks, devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.load import LoadProfile
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.throughput.llama import LlamaLayer, LlamaShape
from meshproof.testing.training.task import as_reference

TOLERANCE = 0.3  # on the worst element, relative to the root mean square. Healthy ones reach 0.05
_CHECKED_TOKENS = 16
_INPUT_SCALE = 0.125  # so that the input, which passes through, does not hide the layer's work
_IN_DOUBT = 0.85  # of the peers' rate. While a device is under it, all are measured again
_MOST_ROUNDS = 11
_ROUNDS_TO_HEAT = 3
_ROUND_SECONDS_ON_A_CPU = 0.1
_FEWEST_STEPS = 4


class LoneLayer:
    def __init__(self, shape: LlamaShape, device: torch.device) -> None:
        self.shape, self.device = shape, device
        with device:
            self._layer = LlamaLayer(shape).bfloat16()
            inputs, gradient = torch.randn(2, shape.rows, shape.length, shape.width).bfloat16()
        self._inputs, self._gradient = (_INPUT_SCALE * inputs).requires_grad_(), gradient
        # With no rate, so that every step is the same work and has the same result.
        self._optimizer = torch.optim.AdamW(self._layer.parameters(), lr=0, fused=True)

    def step(self, after_forward: Callable[[], None] = lambda: None) -> Tensor:
        output: Tensor = self._layer(self._inputs)
        after_forward()
        output.backward(self._gradient)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._inputs.grad = None
        return output.detach()

    def first_tokens(self) -> Tensor:
        return self.step()[:1, :_CHECKED_TOKENS]

    @as_reference()
    @torch.no_grad()
    def reference(self) -> Tensor:
        """For the first tokens, which no later one bears on. So it is cheap at any size."""
        plain = copy.deepcopy(self._layer).cpu().double()
        return plain(self._inputs[:1, :_CHECKED_TOKENS].cpu().double())  # type: ignore[no-any-return]

    def seconds(self, steps: int) -> tuple[float, float]:
        """Of a forward pass, and of the rest of a step. Means, since a stall costs as much."""
        watch = clocks.Stopwatch(self.device, clocks.own_seconds)
        for _ in range(steps):
            self.step(after_forward=watch.lap)
            watch.lap()
        laps = watch.laps()
        return statistics.mean(laps[::2]), statistics.mean(laps[1::2])


def compare_with_peers(
    layer: LoneLayer, load_profile: LoadProfile, exchange: StoreExchange, evidence: Evidence
) -> None:
    """Records the medians of a device's rounds. All devices take each round at the same time."""
    on_cpu, slow_below = layer.device.type == "cpu", load_profile.slow_device
    if on_cpu and slow_below and exchange.decide(clocks.leaves_out_other_work(), all):
        slow_below = stragglers.OF_CPUS_OWN_TIME
    seconds = _ROUND_SECONDS_ON_A_CPU if on_cpu else load_profile.load_seconds / 4
    steps = max(_FEWEST_STEPS, math.ceil(seconds / sum(layer.seconds(1))))
    steps = exchange.decide(steps, statistics.median_high)
    for _ in range(0 if on_cpu else _ROUNDS_TO_HEAT):  # a device throttles only when it is hot
        evidence.step()
        layer.seconds(steps)

    work = f"{layer.shape} {devices.cpu_features() * on_cpu}"
    like = f" {zlib.crc32(work.encode()):x}"
    third = layer.shape.tokens * layer.shape.layer_flops / 3e12
    rounds = []
    for _ in range(_MOST_ROUNDS):
        evidence.step()
        rounds.append(layer.seconds(steps))
        forward, backward = map(statistics.median, zip(*rounds, strict=True))
        rates = {FORWARD: third / forward, BACKWARD: 2 * third / backward}
        own = {f"{name} {devices.model(layer.device)}{like}": rates[name] for name in rates}
        if not slow_below or not exchange.decide(own, any_in_doubt):
            break
    for name, rate in rates.items():
        evidence.compare_speed(name, rate, slow_below, like=like)


def any_in_doubt(ranks: Sequence[Mapping[str, float]]) -> bool:
    """Each rank has its rates, by what makes them comparable."""
    peers = grouped(each for rates in ranks for each in rates.items())
    return any(min(each) < _IN_DOUBT * stragglers.typical(each) for each in peers.values())

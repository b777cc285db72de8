"""One device's time in compute. It trains a layer with no communication, so it waits for nobody."""

import copy
import math
import statistics
import zlib
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from meshproof.core import stragglers
from meshproof.core.measurements import COMPUTE
from meshproof.testing import clocks, devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.hardware.load import LoadProfile
from meshproof.testing.hardware.store_exchange import StoreExchange
from meshproof.testing.throughput.llama import LlamaLayer, LlamaShape
from meshproof.testing.training.task import as_reference

TOLERANCE = 0.3  # on the worst element, relative to the root mean square. Healthy ones reach 0.04
_CHECKED_TOKENS = 16
_INPUT_SCALE = 0.125  # so that the input, which passes through, does not hide the layer's work
_IN_DOUBT = 0.85  # of the peers' rate. While a device is under it, all are measured again
_MOST_ROUNDS = 11
_ROUND_SECONDS_ON_A_CPU = 0.12
_FEWEST_PASSES = 4


class LoneLayer:
    def __init__(self, shape: LlamaShape, device: torch.device) -> None:
        self.shape, self.device = shape, device
        with device:
            self._layer = LlamaLayer(shape).bfloat16()
            inputs, self._gradient = torch.randn(
                2, shape.rows, shape.length, shape.width
            ).bfloat16()
        self._inputs = (_INPUT_SCALE * inputs).requires_grad_()

    def train(self) -> Tensor:
        """A forward and a backward pass."""
        output: Tensor = self._layer(self._inputs)
        torch.autograd.grad(output, [self._inputs, *self._layer.parameters()], self._gradient)
        return output.detach()

    def first_tokens(self) -> Tensor:
        return self.train()[:1, :_CHECKED_TOKENS]

    @as_reference()
    @torch.no_grad()
    def reference(self) -> Tensor:
        """For the first tokens, which no later one bears on. So it is cheap at any size."""
        plain = copy.deepcopy(self._layer).cpu().double()
        return plain(self._inputs[:1, :_CHECKED_TOKENS].cpu().double())  # type: ignore[no-any-return]


def compare_with_peers(
    layer: LoneLayer, load_profile: LoadProfile, exchange: StoreExchange, evidence: Evidence
) -> None:
    """Records the median of a device's rounds. All devices take each round at the same time."""
    device, shape = layer.device, layer.shape
    on_cpu, share = device.type == "cpu", load_profile.slow_device
    if on_cpu and share and clocks.leaves_out_other_work():
        share = stragglers.OF_CPUS_OWN_TIME
    seconds = _ROUND_SECONDS_ON_A_CPU if on_cpu else load_profile.load_seconds / 4
    passes = max(_FEWEST_PASSES, math.ceil(seconds / _seconds_of_a_pass(layer, 2)))
    passes = exchange.decide(passes, statistics.median_high)
    if not on_cpu:  # a device that throttles does so only when it is hot
        for _ in range(3):
            evidence.step()
            _seconds_of_a_pass(layer, passes)
    work = f"{shape} {devices.cpu_features() * on_cpu}"
    like, rates = f" {zlib.crc32(work.encode()):x}", list[float]()
    while len(rates) < _MOST_ROUNDS:
        evidence.step()
        rates.append(shape.tokens * shape.layer_flops / _seconds_of_a_pass(layer, passes) / 1e12)
        own = (devices.model(device) + like, statistics.median(rates))
        if not share or (len(rates) % 2 and not exchange.decide(own, any_in_doubt)):
            break
    evidence.compare_speed(COMPUTE, statistics.median(rates), share, like=like)


def any_in_doubt(rates: Sequence[tuple[str, float]]) -> bool:
    peers = defaultdict(list)
    for like, rate in rates:
        peers[like].append(rate)
    return any(min(each) < _IN_DOUBT * stragglers.typical(each) for each in peers.values())


def _seconds_of_a_pass(layer: LoneLayer, passes: int) -> float:
    """The mean, since a device that stalls now and then holds training up as much."""
    watch = clocks.Stopwatch(layer.device, clocks.own_seconds)
    for _ in range(passes):
        layer.train()
    watch.lap()
    return watch.laps()[0] / passes

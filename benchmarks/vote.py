"""What the family `sdc` costs: in floors on 4 CPU ranks, and the share that goes to digests."""

import statistics
import time
from typing import Any

import torch

from benchmarks.profiles import floor
from benchmarks.table import Row, passing_run
from meshproof.testing import devices
from meshproof.testing.hardware.products import training_precision
from meshproof.testing.sdc.trace import Tracer
from meshproof.testing.sdc.work import Workload

_SIDES = {"cpu": 192}  # an accelerator has 4,096


def rows(runs: int) -> list[Row]:
    seconds, floors, after = [], [], floor()
    for _ in range(runs):
        ran = passing_run("--device=cpu", "--ranks-per-node=4", "--profile=standard")
        cases = ran.results["cases"]
        seconds.append(sum(each["seconds"] for each in cases if each["id"].startswith("sdc::")))
        before, after = after, floor()
        floors.append(statistics.mean((before, after)))
    device = torch.device(devices.accelerators()[0] or "cpu", 0)
    device = torch.device("cpu") if device.type == "cpu" else device
    digests, whole = zip(*(_seconds_of_digests(device) for _ in range(runs)), strict=True)
    return [
        Row("the cases of `sdc` in `standard`, against the floor", "s", seconds, floors, 1),
        Row(f"its digests on one {device.type} rank, against all its work", "s", digests, whole),
    ]


def _seconds_of_digests(device: torch.device) -> tuple[float, float]:
    torch.set_num_threads(1)
    workload = Workload(device, _SIDES.get(device.type, 4096), seed=0)
    precision = training_precision(device)
    work, nothing = [*workload.training(precision), *workload.sweep(precision)], torch.zeros(())

    class WithoutDigests(Tracer):
        def digest(self, values: Any) -> torch.Tensor:
            return nothing

    def seconds(kind: type[Tracer]) -> float:
        tracer, began = kind(device, room=0), time.perf_counter()
        for piece in work:
            tracer.run(piece)
        devices.synchronize(device)
        return time.perf_counter() - began

    seconds(Tracer)  # kernels are loaded at their first call
    whole = seconds(Tracer)
    return whole - seconds(WithoutDigests), whole

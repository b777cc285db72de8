"""Faults of one device, one NIC or one link, injected under torch's operators and messages."""

import importlib
import itertools
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from meshproof.core.expectations import SOCKET
from meshproof.core.rank_config import RankConfig
from meshproof.health.nccl_log import Paths
from meshproof.health.rdma import Port
from meshproof.node.faults.changes import Change, changed, flip_lowest_bit, scale_largest
from meshproof.node.faults.injection import (
    Fault,
    Inject,
    Injection,
    is_rank,
    judges_device_speed,
    several_ranks,
)
from meshproof.node.faults.messages import (
    all_gather,
    all_reduce,
    all_to_all,
    broadcast,
    corrupting,
    if_over,
    on_rank,
    one_bit,
    only_call,
    point_to_point,
    reduce_scatter,
    rotated,
    summed,
)
from meshproof.testing import devices
from meshproof.testing.hardware import transport
from meshproof.testing.hardware.load import MIB, load_for
from meshproof.testing.hardware.sensors import monitor_of
from meshproof.testing.torch_dispatch import Call, Watching
from meshproof.testing.world import World

_PRODUCTS = ("mm", "_scaled_mm")
_COLLECTIVE = "fabric::test_collective"

Run = Callable[[Injection, Callable[[], Any]], Any]  # gets the call that it is to corrupt


def _under(names: tuple[str, ...], make: Callable[[], Run]) -> Inject:
    """On the last rank, for the operators whose names begin so."""

    def inject(injection: Injection) -> None:
        run = make()

        def watch(call: Call) -> Any:
            concerned = call.operator.name.partition(".")[2].startswith(names)
            return run(injection, call.run) if concerned else call.run()

        if is_rank(-1):
            injection.enter_context(Watching(watch))

    return inject


def _changed(change: Change, only_call: int = 0) -> Run:
    calls = itertools.count(1)

    def run(injection: Injection, call: Callable[[], Any]) -> Any:
        result = call()
        if only_call in (0, next(calls)):
            values = result[0] if isinstance(result, tuple) else result
            injection.overwrite(values, changed(values, change))
        return result

    return run


def _stuck_bit(values: Tensor) -> None:
    values.view(torch.uint8)[-1] |= 4


def _slowed(injection: Injection, call: Callable[[], Any]) -> Any:
    began, result = time.perf_counter(), call()
    if isinstance(result, Tensor):
        devices.synchronize(result.device)
    done = began + 5 * (time.perf_counter() - began)
    while time.perf_counter() < done:
        injection.triggered = True
    return result


def _slow_messages(injection: Injection) -> None:
    def exchange(real: Any, operations: list[dist.P2POp]) -> list[dist.Work]:
        _slowed(injection, lambda: [work.wait() for work in real(operations)])
        return []

    if is_rank(-1):
        injection.wrap(dist, "batch_isend_irecv", exchange)


def _link_down(injection: Injection) -> None:
    def exchange(real: Any, operations: list[dist.P2POp]) -> Any:
        if {dist.get_rank(), operations[0].peer} == {0, 1}:
            injection.triggered = True
            raise dist.DistNetworkError("connection reset")
        return real(operations)

    injection.wrap(dist, "batch_isend_irecv", exchange)


def _seeming_rdma(network: str, ports_down: int) -> Inject:
    def inject(injection: Injection) -> None:
        states = ["DOWN"] * ports_down * is_rank(-1) + ["ACTIVE"] * 8
        ports = [
            Port(f"mlx5_{number}/1", state, "400 Gb/sec (4X NDR)", "InfiniBand", True)
            for number, state in enumerate(states[:8])
        ]
        injection.disable(transport, "logged", Paths(network))
        injection.disable(transport, "usable_ports", ports)
        injection.disable(transport, "chosen_ports", ports)

    return inject


def _nvml_says(call: str, answer: object) -> Inject:
    def inject(injection: Injection) -> None:
        if is_rank(-1):
            injection.disable(importlib.import_module("pynvml"), call, answer)

    return inject


def _is_read(world: World, _: RankConfig) -> bool:
    return monitor_of(world).gpu is not None


FAULTS = (
    Fault(
        "row-remap-failed",
        "NVML says that a row remap of the last rank's GPU has failed",
        _nvml_says("nvmlDeviceGetRemappedRows", (0, 9, 0, 1)),
        ("health::test_before_load row_remap", "health::test_after_load row_remap"),
        judged=_is_read,
    ),
    Fault(
        "matmul-one-element",
        "one element of each of the last rank's products is 1% too large",
        _under(_PRODUCTS, lambda: _changed(scale_largest(1.01))),
        (
            *(f"device::test_matmul [{name}]" for name in ("float64", "float32", "tf32")),
            *(f"device::test_matmul [{name}]" for name in ("float16", "bfloat16", "float8")),
        ),
    ),
    Fault(
        "matmul-one-bit-once",
        "the lowest bit of one element is flipped, in the last rank's second product alone",
        _under(_PRODUCTS, lambda: _changed(flip_lowest_bit, only_call=2)),
        ("device::test_matmul [float32]",),
    ),
    Fault(
        "matmul-one-bit-under-load",
        "the lowest bit of one element is flipped, in the last rank's tenth product alone",
        _under(_PRODUCTS, lambda: _changed(flip_lowest_bit, only_call=10)),
        ("device::test_matmul_throughput",),
    ),
    Fault(
        "attention-one-element",
        "one element of the last rank's attention is 1% too large",
        _under(("_scaled_dot_product",), lambda: _changed(scale_largest(1.01))),
        ("device::test_attention float32",),
    ),
    Fault(
        "attention-one-bit-once",
        "the lowest bit of one element is flipped, in the last rank's third attention alone",
        _under(("_scaled_dot_product",), lambda: _changed(flip_lowest_bit, only_call=3)),
        ("device::test_attention bfloat16",),
    ),
    Fault(
        "copy-one-bit-once",
        "one bit is flipped in the last rank's fifth copy alone",
        _under(("copy_",), lambda: _changed(flip_lowest_bit, only_call=5)),
        ("device::test_copies",),
    ),
    Fault(
        "memory-stuck-bit",
        "one bit of each block that the last rank writes stays set",
        _under(("copy_",), lambda: _changed(_stuck_bit)),
        ("device::test_memory", "device::test_memory_bandwidth", "device::test_host_bandwidth"),
    ),
    Fault(
        "slow-device",
        "the last rank's products and copies take five times as long",
        _under((*_PRODUCTS, "copy_"), lambda: _slowed),
        ("device::test_matmul_throughput", "device::test_memory_bandwidth"),
        needs=several_ranks,
        judged=judges_device_speed,
    ),
    Fault(
        "large-message-one-bit",
        "one bit is flipped in each message of over 1 MiB that the last rank receives",
        corrupting(
            lambda: on_rank(-1, if_over(MIB, one_bit())),
            *(all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, point_to_point),
        ),
        (
            "fabric::test_pairs",
            *(f"{_COLLECTIVE} {name}" for name in ("reduce_sum", "all_gather", "reduce_scatter")),
            *(f"{_COLLECTIVE} {name}" for name in ("broadcast", "send_receive")),
        ),
    ),
    Fault(
        "all-to-all-one-bit-once",
        "one bit is flipped in the first rank's third all-to-all alone",
        corrupting(lambda: on_rank(0, only_call(3, one_bit())), all_to_all),
        (f"{_COLLECTIVE} all_to_all",),
    ),
    Fault(
        "all-to-all-swapped",
        "an all-to-all's pieces arrive in their neighbours' places",
        corrupting(rotated, all_to_all),
        (f"{_COLLECTIVE} all_to_all",),
    ),
    Fault(
        "average-sums",
        "an all-reduce sums where it should average",
        corrupting(summed, all_reduce),
        (f"{_COLLECTIVE} average",),
    ),
    Fault(
        "slow-nic",
        "the last rank's messages take five times as long",
        _slow_messages,
        ("fabric::test_pairs",),
        needs=lambda layout: layout.dp * layout.tp > 2,  # or its one pair has no peer
        judged=lambda world, rank_config: load_for(world, rank_config).slow_link > 0,
    ),
    Fault("link-down", "the first two ranks lose each other", _link_down, ("fabric::test_pairs",)),
    Fault(
        "sockets-past-rdma",
        "the back end reports sockets, on nodes that seem to have InfiniBand",
        _seeming_rdma(SOCKET, ports_down=0),
        ("fabric::test_transport",),
    ),
    Fault(
        "rdma-port-down",
        "the last rank seems to have seven InfiniBand ports, and the others eight",
        _seeming_rdma("ib", ports_down=1),
        ("fabric::test_transport",),
    ),
)

"""What a node makes of its machine before the first case."""

import asyncio
import resource
import sys
from types import SimpleNamespace

import pytest

from meshproof.core.errors import UsageError
from meshproof.health.presence import Presence
from meshproof.node.supervisor import accelerators, machine
from meshproof.node.supervisor.accelerators import Accelerators, Unusable, require_working
from tests.standins import sysfs
from tests.standins.sysfs import DOWN, IB

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12080)."


@pytest.fixture
def inspect(monkeypatch, root):
    def with_limit(limit=8 << 20, environment=None, shared=False, **job):
        monkeypatch.setattr(machine, "_raise_lock_limit", lambda: limit)
        job = SimpleNamespace(**{"device": "cuda", "nodes": 2, "backend": ""} | job)
        return machine.inspect(job, environment or {}, shared)

    return with_limit


def test_a_lock_limit_too_low_for_rdma_is_an_obstacle_with_its_fix(inspect, root):
    sysfs.add_ports(root, [IB])
    found = inspect()
    assert (found.facts["locked_memory"], found.facts["rdma_devices"]) == ("8192 KiB", "mlx5_0")
    assert "8192 KiB" in found.obstacle
    assert "--lock-memory" in found.obstacle


def test_a_limit_that_does_not_matter_is_no_obstacle(inspect, root):
    assert not inspect().obstacle
    sysfs.add_ports(root, [DOWN])
    assert not inspect().obstacle
    sysfs.add_ports(root, [IB])
    for harmless in (
        *(
            {"limit": resource.RLIM_INFINITY},
            {"nodes": 1},
            {"shared": True},
            {"device": "cpu"},
            {"backend": "gloo"},
        ),
        *({"environment": {"NCCL_IB_DISABLE": "1"}}, {"environment": {"NCCL_NET": "Socket"}}),
    ):
        assert not inspect(**harmless).obstacle, harmless
    sysfs.write(root, {"proc/self/status": "CapEff:\t0000000000004000"})
    assert not inspect().obstacle


def test_rdma_devices_that_the_pod_was_not_given_are_named(inspect, root):
    sysfs.add_ports(root, [IB], given=False)
    found = inspect()
    assert (found.facts["rdma_devices"], found.obstacle) == ("none", "")
    assert "--resource" in found.warnings[0]


@pytest.mark.parametrize(
    ("found", "environment", "error", "said"),
    [
        (
            Accelerators(complaint="Error 802: system not yet initialized"),
            {},
            Unusable,
            "Error 802",
        ),
        (
            Accelerators(complaint=TOO_OLD),
            {"CUDA_VISIBLE_DEVICES": "0"},
            Unusable,
            "12080.*cuda12.6",
        ),
        (
            Accelerators(present=Presence(8, "Not Loaded"), torch_can=True),
            {},
            Unusable,
            "8 GPUs: Not L",
        ),
        (
            Accelerators("cuda", 7, Presence(8, "GPU is lost", True), True),
            {},
            Unusable,
            "GPU is lost",
        ),
        (Accelerators(present=Presence(8)), {}, UsageError, "not built for them"),
        (
            Accelerators(present=Presence(1), torch_can=True),
            {"CUDA_VISIBLE_DEVICES": "7"},
            UsageError,
            "CUDA_V",
        ),
    ],
)
def test_gpus_that_cannot_be_used_never_make_a_cpu_run(found, environment, error, said):
    with pytest.raises(error, match=said):
        require_working(found, environment)


@pytest.mark.parametrize(
    ("found", "environment"),
    [
        (Accelerators(torch_can=True), {}),
        (Accelerators(complaint=TOO_OLD), {"CUDA_VISIBLE_DEVICES": "-1"}),
        (Accelerators(present=Presence(0, "Driver Not Loaded"), torch_can=True), {}),
        (Accelerators("cuda", 8, Presence(8), True), {}),
        (Accelerators(present=Presence(8), torch_can=True), {"CUDA_VISIBLE_DEVICES": ""}),
        (
            Accelerators("cuda", 1, Presence(8, "GPU is lost", True), True),
            {"CUDA_VISIBLE_DEVICES": "0"},
        ),
    ],
)
def test_no_gpus_or_hidden_ones_are_no_fault(found, environment):
    assert require_working(found, environment) is None


@pytest.mark.parametrize(("loads", "error"), [("print(flush=True)", Unusable), ("", UsageError)])
def test_a_hung_driver_is_the_nodes_fault_and_a_slow_start_of_torch_is_not(
    monkeypatch, loads, error
):
    stuck = [sys.executable, "-c", f"{loads}\nimport time; time.sleep(60)"]
    monkeypatch.setattr(accelerators.boot, "command", lambda _: stuck)
    monkeypatch.setattr(accelerators, "_SECONDS_FOR_A_DRIVER", 0)
    with pytest.raises(error, match="had not"):
        asyncio.run(accelerators.find(3 if loads else 0.1))

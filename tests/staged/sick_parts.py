"""NCCL's log and a flapping port, staged under the built-in checks on the stand-in accelerator."""

import dataclasses

from meshproof import health
from meshproof.testing.hardware import pairs, transport

LOG = """\
gpu-a:71:93 [0] NCCL INFO NET/OFI Selected provider is tcp, fabric is 192.0.2.0/24 (found 1 nics)
gpu-a:71:93 [0] NCCL INFO Using network Libfabric"""
sweep, logged = pairs.PairSweep.meet_every_peer, transport.logged


def flapping(self):
    sweep(self)
    if health.ROOT.name == "node1":
        (health.ROOT / "sys/class/infiniband/mlx5_0/ports/1/counters/link_downed").write_text("43")


def as_nccl(world):
    print(LOG, flush=True)
    return logged(dataclasses.replace(world, backend="nccl"))


pairs.PairSweep.meet_every_peer, transport.logged = flapping, as_nccl


def test_nothing():
    """--checks wants one."""

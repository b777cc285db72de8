"""This rank's health monitor."""

import functools
import os

from meshproof.core.scratch import Scratch
from meshproof.health import nvml, rdma
from meshproof.health.monitor import Monitor
from meshproof.testing import devices
from meshproof.testing.hardware import transport
from meshproof.testing.world import World


@functools.cache
def monitor_of(world: World) -> Monitor:
    nics = None if rdma.is_declined(os.environ) else transport.nic_choice(world)
    return Monitor(_gpu(world), nics, Scratch.of_this_rank().health(world.rank))


def facts_of(world: World) -> dict[str, str]:
    """What this rank loaded, and what its sensors say that it is."""
    return devices.facts(world.device, world.backend) | monitor_of(world).facts


def _gpu(world: World) -> nvml.Gpu | nvml.Unavailable:
    if not devices.may_be_nvidia(world.device):
        return nvml.Unavailable("meshproof reads only NVIDIA's sensors")
    try:
        return nvml.Gpu(devices.uuid(world.device))
    except nvml.Unavailable as error:
        return error

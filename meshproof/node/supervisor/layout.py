"""Which devices a node uses, and how many ranks. Nothing falls back in silence."""

import os
from dataclasses import dataclass
from pathlib import Path

from meshproof.core.errors import UsageError
from meshproof.core.options import CaseOptions, values_of
from meshproof.core.rank_config import RankConfig
from meshproof.core.text import counted
from meshproof.node.supervisor import accelerators
from meshproof.node.supervisor.options import Options

CPU_RANKS = 4
_GROUP_TIMEOUT_MARGIN = 120  # the supervisor's clock must fire before any group's


class TooFewDevices(UsageError):
    pass


@dataclass(frozen=True)
class Layout:
    device: str
    ranks_per_node: int
    shares_device: bool = False


def choose(options: Options, accelerator: str, count: int) -> Layout:
    device, sharers = options.device, options.nodes if options.shared_machine else 1
    if device == "auto":
        if options.allow_cpu and not count:
            device = "cpu"
        elif not count:
            raise TooFewDevices("this node has no accelerator. To test its CPU, add --device cpu.")
        else:
            device = accelerator
    if device == "cpu":
        return Layout(device, options.ranks_per_node or CPU_RANKS)
    if device != accelerator:
        found = counted(count, f"{accelerator} device") if count else "no accelerator"
        raise TooFewDevices(
            f"--device {device} was asked for, but torch finds {found} here. Check the driver "
            f"and that torch is a {device} build, or test the CPU with --device cpu."
        )
    ranks = options.ranks_per_node or max(1, count // sharers)
    if ranks * sharers > count and options.backend != "gloo":
        # On a cluster, or where the device was named, too few of them is what must be told.
        if count == 1 and options.device == "auto" and options.allow_cpu:
            return Layout(device, ranks, shares_device=True)
        raise TooFewDevices(
            f"{ranks * sharers} ranks need as many accelerators, and torch finds {count}. "
            "Ask for fewer ranks, or let them share with --backend gloo."
        )
    return Layout(device, ranks)


async def find(options: Options) -> Layout:
    """Raises UsageError, or Unusable."""
    if options.device == "cpu":
        return choose(options, "", 0)
    found = await accelerators.find(options.start_timeout)
    accelerators.require_working(found, os.environ)
    return choose(options, found.accelerator, found.count)


def rank_config(options: Options, layout: Layout) -> RankConfig:
    longest = max(options.case_timeout, options.start_timeout) + 2 * options.silence_timeout
    slot = options.node_rank if options.slot is None else options.slot
    cases = values_of(options, CaseOptions)
    cases["checks"] = tuple(str(Path(path).resolve()) for path in options.checks)
    cases["shared_dir"] = options.shared_dir and str(Path(options.shared_dir).resolve())
    return RankConfig(
        **cases,
        node_name=options.name,
        nodes=options.nodes,
        ranks_per_node=layout.ranks_per_node,
        device=layout.device,
        backend=options.backend,
        first_device=slot * layout.ranks_per_node if options.shared_machine else 0,
        shares_device=layout.shares_device,
        case_timeout=options.case_timeout,
        group_timeout=longest + _GROUP_TIMEOUT_MARGIN,
    )

"""What a launch tells the runner."""

from dataclasses import dataclass

from meshproof.core.records import NodeExited, NodePlaced
from meshproof.core.text import describe_exit


@dataclass(frozen=True)
class Line:
    node: int
    data: bytes


@dataclass(frozen=True)
class Progress:
    text: str


@dataclass(frozen=True)
class Created:
    """The run now goes on by itself, whatever becomes of the runner."""


@dataclass(frozen=True)
class Behind:
    """While the launcher has yet to read what nodes printed, their silence proves nothing."""

    holds: bool


@dataclass(frozen=True)
class RunProblem:
    """The run is followed to its end, but cannot pass."""

    why: str


Event = Line | Progress | Created | Behind | RunProblem | NodePlaced | NodeExited


def exited(node: int, code: int, out_of_memory: bool = False) -> NodeExited:
    """From a process's exit code, or a container's, where 128 + n stands for signal n."""
    if out_of_memory:
        return NodeExited(node, "was killed for lack of memory", crashed=True)
    code = 128 - code if 128 < code < 128 + 65 else code
    return NodeExited(node, describe_exit(code), crashed=code < 0)

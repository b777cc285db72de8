"""What a run asks of Slurm, given its settings and what is known of the nodes."""

import math
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from meshproof.core.errors import UsageError
from meshproof.core.text import counted, some_of
from meshproof.launchers.local_suite import missing_package, require_shared_folder
from meshproof.launchers.slurm import allocation, containers, inventory, passed_options
from meshproof.launchers.slurm.allocation import Allocation
from meshproof.launchers.slurm.containers import Image
from meshproof.launchers.slurm.inventory import Inventory, Node
from meshproof.launchers.slurm.options import SlurmSettings

_USUAL_GPUS = 8
_SECONDS_A_PASS = 3600  # far more than any profile takes, since the limit only bounds the job


@dataclass(frozen=True)
class Request:
    settings: SlurmSettings
    run: str
    workdir: Path
    image: Image | None = None
    held: Allocation | None = None
    known: Inventory = field(default_factory=Inventory)
    reserved: tuple[str, ...] = ()  # the nodes of --reservation

    @staticmethod
    def of(settings: SlurmSettings, run: str) -> "Request":
        """Without asking the cluster. Raises UsageError."""
        image = containers.image(settings.launcher.image) if settings.launcher.image else None
        return Request(settings, run, Path.cwd(), image)

    @staticmethod
    def to_start(settings: SlurmSettings, run: str) -> "Request":
        """For a run from this very process. Raises UsageError."""
        image, held = Request.of(settings, run).image, allocation.current()
        if held:
            _require_fit(settings, held)
        if not image and (package := missing_package()):
            raise UsageError(
                f"the nodes use this Python environment, which has no {package}. Install "
                'meshproof\'s `suite` extra (pip install ".[suite]"), or give an --image.'
            )
        require_shared_folder(settings.cases)
        return Request(settings, run, Path.cwd(), image, held)

    def informed(self) -> "Request":
        """With what Slurm says now. Raises LaunchError."""
        known = inventory.read(hidden_too=bool(self.asked_partitions))
        reservation = None if self.held else self.reservation
        reserved = inventory.reserved(reservation) if reservation else ()
        return replace(self, known=known, reserved=reserved)

    @property
    def reservation(self) -> str | None:
        return self.settings.launcher.reservation or os.environ.get("SBATCH_RESERVATION")

    @property
    def asked_partitions(self) -> list[str]:
        if self.held:
            asked = self.held.terms["partition"]
        else:
            asked = self.settings.launcher.partition or os.environ.get("SBATCH_PARTITION", "")
        return list(filter(None, asked.split(",")))

    @property
    def named(self) -> tuple[str, ...]:
        """The nodes that the job is to be given. In an allocation it takes the first ones."""
        named = self.settings.launcher.node
        return (named or self.held.nodes)[: self.settings.world.nodes] if self.held else named

    @cached_property
    def partitions(self) -> list[str]:
        chosen = self.named or self.reserved
        found = self.known.partition_of(chosen) if chosen else self.known.default_partition
        return self.asked_partitions or ([found] if found else [])

    @cached_property
    def candidates(self) -> list[Node]:
        """The nodes that Slurm may choose from, in service or not."""
        if self.named:
            return [self.known.nodes[name] for name in self.named if name in self.known.nodes]
        nodes = self.known.within(self.partitions or self.known.partitions)
        allowed = set(self.reserved or self.known.nodes)
        allowed.difference_update(passed_options.excluded(self.settings.launcher.passed))
        return [node for node in nodes if node.name in allowed]

    @cached_property
    def usable(self) -> list[Node]:
        return [node for node in self.candidates if not node.is_out_of_service]

    @property
    def on_accelerators(self) -> bool:
        return self.settings.world.device != "cpu"

    @property
    def most_gpus(self) -> int:
        return max((node.gpus for node in self.candidates), default=0)

    @property
    def chooses_gpus(self) -> bool:
        """Otherwise an allocation or the user's own option has chosen them."""
        passed = passed_options.choose_gpus(self.settings.launcher.passed)
        return self.on_accelerators and not self.held and not passed

    @property
    def gpus(self) -> int:
        """For each node: as many as enough nodes have, so that none is left untested in silence."""
        if not self.chooses_gpus:
            return 0
        if not self.known.nodes:
            return self.settings.world.ranks_per_node or _USUAL_GPUS
        counts = sorted((n.gpus for n in self.usable or self.candidates if n.gpus), reverse=True)
        return min(counts[: self.settings.world.nodes], default=0)

    @property
    def most_minutes(self) -> int | None:
        known = self.known.partitions
        limits = [known[name].most_minutes for name in self.partitions if name in known]
        return min(filter(None, limits), default=None)

    @property
    def minutes(self) -> int:
        """A partition's default may end a burn-in early, and a job over its limit never starts."""
        cases = self.settings.cases
        seconds = (cases.duration or 0) + _SECONDS_A_PASS * (
            1 if cases.duration else cases.repeat or 1
        )
        wanted = min(math.ceil((seconds + self.settings.limits.start_timeout) / 60), 365 * 24 * 60)
        return min(wanted, self.most_minutes or wanted)


def _require_fit(settings: SlurmSettings, held: Allocation) -> None:
    options, job = settings.launcher, f"this allocation, job {held.job},"
    fix = "Leave it out, or start meshproof outside the allocation."
    if strangers := [name for name in options.node if name not in held.nodes]:
        raise UsageError(f"--node names {some_of(strangers)}, which {job} does not have. {fix}")
    if settings.world.nodes > len(held.nodes):
        has = counted(len(held.nodes), "node")
        raise UsageError(f"--nodes is {settings.world.nodes}, and {job} has {has}. {fix}")
    for term, value in held.terms.items():
        if (asked := getattr(options, term)) and value.lower() not in asked.lower().split(","):
            raise UsageError(f"--{term} is {asked}, and {job} has {value or 'none'}. {fix}")

"""The options of `--on slurm`."""

from dataclasses import dataclass, replace

from typing_extensions import Self

from meshproof.config import node_names
from meshproof.config.settings import LauncherOptions, Settings
from meshproof.core.options import Trait, option, switch
from meshproof.core.parsers import matching, seconds
from meshproof.core.redaction import looks_secret
from meshproof.launchers.slurm import allocation, passed_options

LAUNCHER_NAME = "slurm"

_name = matching(r"\w[!-~]*", "a name without spaces")
_image = matching(r"[^\x00-\x20\x7f-][^\x00-\x1f\x7f]*", "an image's name, file or folder")


@dataclass(frozen=True, kw_only=True)
class SlurmOptions(LauncherOptions):
    image: str | None = option(_image, "REF", "By default nodes use this Python environment.")
    node: tuple[str, ...] = option(
        node_names.parser(node_names.as_typed),
        "NAME",
        "Run on this node.",
        (),
        traits=Trait.CHOOSES_NODES,
    )
    detach: bool = switch("Only submit the run. `meshproof attach` finishes it.")
    keep: bool = switch("Leave the job for `meshproof cleanup`.")
    skip_preflight: bool = switch("Submit without checks.")
    queue_timeout: float = option(seconds, "S", "For the job to start.", 3600.0)

    partition: str | None = option(
        _name,
        "NAME",
        "By default the one that has the nodes of --node, or else Slurm's default.",
        traits=Trait.CHOOSES_NODES,
    )
    account: str | None = option(_name, "NAME", "That the job is charged to.")
    reservation: str | None = option(
        _name, "NAME", "Run on the nodes of this reservation.", traits=Trait.CHOOSES_NODES
    )
    slurm_option: tuple[str, ...] = option(
        passed_options.parse,
        "OPTION",
        "For sbatch, or in an allocation for srun, as in --slurm-option=--qos=high.",
        (),
        traits=Trait.FREE_TEXT,
    )

    @property
    def passed(self) -> dict[str, str]:
        return passed_options.by_name(self.slurm_option)

    def default_nodes(self) -> int:
        held = allocation.current()
        return len(held.nodes) if held else super().default_nodes()

    def without_secrets(self) -> Self:
        parts = (each.partition("=") for each in self.slurm_option)
        shown = (f"{n}=..." if v and looks_secret(n, v) else n + is_ + v for n, is_, v in parts)
        return replace(self, slurm_option=tuple(shown))


SlurmSettings = Settings[SlurmOptions]

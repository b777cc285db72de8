"""The options of `--on docker`."""

from dataclasses import dataclass

from meshproof.config import runner_parsers
from meshproof.config.settings import CaseSettings, InvalidOptions, WorldSettings
from meshproof.core.options import option
from meshproof.launchers.container import ContainerOptions


@dataclass(frozen=True, kw_only=True)
class DockerOptions(ContainerOptions):
    base: str | None = option(
        runner_parsers.image_name, "REF", "Without --image, the image with torch to build one on."
    )

    def check(self, world: WorldSettings, cases: CaseSettings) -> None:
        if world.nodes > 1:
            why = "Docker runs one node. Leave out --nodes, or use --on k8s."
            raise InvalidOptions(why, "nodes", "on")
        if self.base and self.image:
            why = "--base has no use with --image, which is built already. Give one."
            raise InvalidOptions(why, "base", "image")

"""The options of `--on docker`."""

from dataclasses import dataclass

from meshproof.config import values
from meshproof.config.settings import Cases, InvalidOptions, World
from meshproof.core.options import option
from meshproof.launchers.container import ContainerOptions


@dataclass(frozen=True, kw_only=True)
class DockerOptions(ContainerOptions):
    base: str | None = option(
        values.image_name, "REF", "Without --image, the image with torch to build one on."
    )

    def check(self, world: World, cases: Cases) -> None:
        if world.nodes > 1:
            why = "Docker runs one node. Leave out --nodes, or use --on k8s."
            raise InvalidOptions(why, "nodes", "on")
        if self.base and self.image:
            why = "--base has no use with --image, which is built already. Give one."
            raise InvalidOptions(why, "base", "image")

"""What the containers of every launcher have in common."""

from dataclasses import dataclass

from meshproof.config import runner_parsers
from meshproof.config.settings import LauncherOptions
from meshproof.core.options import option

ENTRY_POINT = "/usr/local/bin/meshproof-node"  # in the image
SHARED_MOUNT = "/shared"  # where containers see --shared-dir
NAME_LABEL, RUN_LABEL = "app.kubernetes.io/name", "app.kubernetes.io/instance"
ANY_RUN = (f"{NAME_LABEL}=meshproof", RUN_LABEL)  # selects what any run has made


@dataclass(frozen=True, kw_only=True)
class ContainerOptions(LauncherOptions):
    image: str | None = option(
        runner_parsers.image_name, "REF", "The image that `meshproof build` made."
    )


def labels(run: str) -> dict[str, str]:
    return {NAME_LABEL: "meshproof", RUN_LABEL: run}

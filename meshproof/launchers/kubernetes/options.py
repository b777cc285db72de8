"""The options of `--on k8s`. `kinds.Options` adds the choices of `--kind`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from typing_extensions import Self

from meshproof.config import node_names, runner_parsers
from meshproof.config.runner_parsers import LABEL_KEY, OBJECT_NAME, object_name
from meshproof.config.settings import CaseSettings, InvalidOptions, Settings, WorldSettings
from meshproof.core.options import Trait, option, switch
from meshproof.core.parsers import matching, seconds
from meshproof.core.redaction import looks_secret
from meshproof.launchers.container import ContainerOptions
from meshproof.launchers.kubernetes import placement

LAUNCHER_NAME = "k8s"

_QUANTITY = r"(\d{1,18}(\.\d{1,9})?|\.\d{1,9})([KMGTPE]i|[mkMGTPE])?"
_ASSIGNS = Trait.BY_NAME | Trait.MAPPING

_namespace = matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "small letters, digits and hyphens")
_annotation = matching(rf"{LABEL_KEY}=.*", "NAME=VALUE")
_resource = matching(rf"(?=.*/){LABEL_KEY}", "a name such as amd.com/gpu")
_amount = matching(rf"{LABEL_KEY}={_QUANTITY}", "NAME=N, as in rdma/ib=1 or memory=64Gi")


def _readable_by(read: Callable[[str], object]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        read(text)
        return text.strip()

    return parse


_selector, _taint = _readable_by(placement.requirements), _readable_by(placement.toleration)


@dataclass(frozen=True, kw_only=True)
class KubernetesOptions(ContainerOptions):
    node: tuple[str, ...] = option(
        node_names.parser(node_names.as_object),
        "NAME",
        "Run on this node.",
        (),
        traits=Trait.CHOOSES_NODES,
    )
    detach: bool = switch("Only submit the run. `meshproof attach` finishes it.")
    keep: bool = switch("Leave the pods or the job for `meshproof cleanup`.")
    namespace: str | None = option(
        _namespace, "NS", "By default the context's own.", short="-n", traits=Trait.FINDS_RUN
    )
    context: str | None = option(
        str, "NAME", "By default the kubeconfig's current one.", traits=Trait.FINDS_RUN
    )
    kind: str
    skip_preflight: bool = switch("Submit without checks, as where an autoscaler adds the nodes.")

    selector: str | None = option(
        _selector,
        "LABELS",
        "Only nodes with these labels, as in kubectl.",
        traits=Trait.CHOOSES_NODES,
    )
    tolerate: tuple[str, ...] = option(_taint, "TAINT", "As in KEY, or KEY=VALUE:EFFECT.", ())
    queue: str | None = option(object_name, "NAME", "A LocalQueue of Kueue.")
    queue_timeout: float = option(
        seconds, "S", "For a queue to admit the run. The start timeout follows it.", 3600.0
    )
    priority_class: str | None = option(object_name, "NAME", "Of the pods.")

    accelerator: str | None = option(
        _resource, "RESOURCE", "Such as amd.com/gpu. By default the one that the nodes offer."
    )
    resource: tuple[str, ...] = option(
        _amount, "NAME=N", "For each pod: cpu, memory, RDMA, EFA.", (), traits=_ASSIGNS
    )
    annotation: tuple[str, ...] = option(
        _annotation, "NAME=VALUE", "On each pod.", (), traits=_ASSIGNS | Trait.FREE_TEXT
    )
    host_network: bool = switch("Use the nodes' own network.")
    lock_memory: bool = switch("Run as root with IPC_LOCK, so that RDMA can lock enough memory.")
    runtime_class: str | None = option(object_name, "NAME", "Such as nvidia.")
    service_account: str | None = option(
        object_name, "NAME", "Of the pods, which get no token of it."
    )
    pull_secret: tuple[str, ...] = option(object_name, "NAME", "For the image's registry.", ())
    env_from_secret: tuple[str, ...] = option(
        object_name, "NAME", "A Secret whose keys become variables of every rank.", ()
    )
    pod_patch: Path | None = option(
        runner_parsers.path,
        "FILE",
        "YAML that is merged into the pod, as kubectl patch would.",
        traits=Trait.INPUT_FILE,
    )

    @staticmethod
    def node_name(typed: str) -> str:
        return node_names.as_object(typed)

    @property
    def resources(self) -> dict[str, str]:
        return runner_parsers.by_name(self.resource)

    @property
    def annotations(self) -> dict[str, str]:
        return runner_parsers.by_name(self.annotation)

    def without_secrets(self) -> Self:
        shown = (f"{n}={'...' if looks_secret(n, v) else v}" for n, v in self.annotations.items())
        return replace(self, annotation=tuple(shown))

    def check(self, world: WorldSettings, cases: CaseSettings) -> None:
        if world.device == "cpu" and self.accelerator:
            why = "--accelerator has no use with --device cpu. Leave one of them out."
            raise InvalidOptions(why, "accelerator", "device")
        if cases.shared_dir and not re.fullmatch(OBJECT_NAME, cases.shared_dir):
            why = (
                "on Kubernetes, --shared-dir takes the name of a PersistentVolumeClaim, not a path."
            )
            raise InvalidOptions(why, "shared_dir")


ClusterSettings = Settings[KubernetesOptions]

"""Every option, declared and validated once. The command line is made from these fields."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from meshproof.config.launcher_table import LAUNCHERS, taking
from meshproof.config.values import (
    OBJECT_NAME,
    Amount,
    Annotation,
    AnyCase,
    Bytes,
    Count,
    Expectation,
    File,
    ImageName,
    LabelKey,
    Namespace,
    NodeNames,
    ObjectName,
    PythonSource,
    ResourceName,
    RunName,
    Seconds,
    Selector,
    Taint,
    Variable,
    each_name_once,
    matching,
    one_of,
)
from meshproof.core.errors import UsageError
from meshproof.core.records import Waiver

WORLD, CASES, LIMITS, OUTPUT = "World", "Cases", "Limits", "Output"
CLUSTER, PLACEMENT, PODS = "Image and cluster", "Placement", "Pods"
FLEET = "Fleet"

ASSIGNMENTS = ("env", "resource", "annotation")  # lists of NAME=VALUE, where a later one wins


@dataclass(frozen=True)
class Flag:
    """How a field appears on the command line."""

    group: str
    metavar: str
    help: str
    short: str = ""


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    on: Annotated[
        str, one_of(LAUNCHERS), AnyCase, Flag(WORLD, "|".join(LAUNCHERS), "Where to run.")
    ] = "local"
    nodes: Annotated[Count, Flag(WORLD, "N", "How many nodes. With --node, all that it names.")] = 1
    ranks_per_node: Annotated[
        Count | None, Flag(WORLD, "N", "By default a rank per accelerator, or 4 on the CPU.")
    ] = None
    device: Annotated[
        str,
        matching(r"[a-z]+", "a kind of device, such as cuda, xpu or cpu, without a number"),
        AnyCase,
        Flag(WORLD, "auto|cpu|cuda|xpu", "The kind of device. ROCm is cuda."),
    ] = "auto"
    backend: Annotated[
        str | None, AnyCase, Flag(WORLD, "NAME", "By default torch's own for the device.")
    ] = None
    env: Annotated[
        tuple[Variable, ...], Flag(WORLD, "NAME=VALUE", "A variable for every rank. Repeats.")
    ] = ()

    profile: Annotated[
        Literal["smoke", "standard", "burn-in"],
        AnyCase,
        Flag(CASES, "smoke|standard|burn-in", "How much to run."),
    ] = "standard"
    keyword: Annotated[
        str | None, Flag(CASES, "EXPR", "Only cases whose id matches, as in pytest.", "-k")
    ] = None
    marks: Annotated[
        str | None, Flag(CASES, "EXPR", "Only cases with these marks: a family, or core.", "-m")
    ] = None
    checks: Annotated[
        tuple[PythonSource, ...],
        Flag(CASES, "PATH", "Your own pytest file or folder, run beside the rest. Repeats."),
    ] = ()
    shared_dir: Annotated[
        str | None,
        Flag(CASES, "DIR", "Storage that all nodes share, for checkpoints. On k8s, a claim."),
    ] = None
    selftest: bool = False  # has no flag: only `meshproof selftest` sets it
    seed: Annotated[int, Field(ge=0, lt=2**62), Flag(CASES, "N", "Of weights and data.")] = 0
    repeat: Annotated[
        Count | None, Flag(CASES, "N", "Run the cases this often, each time with the next seed.")
    ] = None
    duration: Annotated[
        Seconds | None, Flag(CASES, "S", "Repeat the cases until this much time has passed.")
    ] = None
    max_bytes: Annotated[
        Bytes | None,
        Flag(CASES, "SIZE", "The fabric's largest message. 1GiB, 8GiB in burn-in, 16MiB on CPUs."),
    ] = None
    expect: Annotated[
        tuple[Expectation, ...],
        Flag(CASES, "NAME=VALUE", "A demand, as in transport=ib or 'bus_bandwidth>=350'. Repeats."),
    ] = ()
    waivers: tuple[Waiver, ...] = ()  # has no flag: only a config file gives them
    baseline: Annotated[
        File | None, Flag(CASES, "FILE", "An earlier results.json. A regression fails the run.")
    ] = None

    case_timeout: Annotated[Seconds, Flag(LIMITS, "S", "A case that takes longer hangs.")] = 300
    start_timeout: Annotated[
        Seconds, Flag(LIMITS, "S", "For nodes to start and meet, and for a world to form.")
    ] = 600
    queue_timeout: Annotated[
        Seconds, Flag(LIMITS, "S", "For a queue to admit the run. The start timeout follows it.")
    ] = 3600
    silence_timeout: Annotated[
        Seconds, Flag(LIMITS, "S", "A node that says nothing for longer is lost.")
    ] = 20
    max_restarts: Annotated[
        int, Field(ge=0), Flag(LIMITS, "N", "Fresh worlds to start after crashes and hangs.")
    ] = 3
    fail_fast: Annotated[bool, Flag(LIMITS, "", "Stop at the first case that fails.")] = False

    image: Annotated[
        ImageName | None, Flag(CLUSTER, "REF", "The image that `meshproof build` made.")
    ] = None
    base: Annotated[
        ImageName | None,
        Flag(CLUSTER, "REF", "The image with torch to build on, for Docker without --image."),
    ] = None
    namespace: Annotated[
        Namespace | None, Flag(CLUSTER, "NS", "By default the context's own.", "-n")
    ] = None
    context: Annotated[
        str | None, Flag(CLUSTER, "NAME", "By default the kubeconfig's current one.")
    ] = None
    kind: Annotated[
        Literal["job", "pytorchjob"],
        AnyCase,
        Flag(CLUSTER, "job|pytorchjob", "An Indexed Job, or Kubeflow's PyTorchJob."),
    ] = "job"
    skip_preflight: Annotated[
        bool, Flag(CLUSTER, "", "Submit without checks, as where nodes are added on demand.")
    ] = False
    detach: Annotated[
        bool, Flag(CLUSTER, "", "Only submit the run. `meshproof attach` finishes it.")
    ] = False
    keep: Annotated[bool, Flag(CLUSTER, "", "Leave the pods for `meshproof cleanup`.")] = False

    node: Annotated[NodeNames, Flag(PLACEMENT, "NAME", "Run on this node. Repeats.")] = ()
    selector: Annotated[
        Selector | None, Flag(PLACEMENT, "LABELS", "Only nodes with these labels, as in kubectl.")
    ] = None
    tolerate: Annotated[
        tuple[Taint, ...], Flag(PLACEMENT, "TAINT", "As in KEY, or KEY=VALUE:EFFECT. Repeats.")
    ] = ()
    queue: Annotated[ObjectName | None, Flag(PLACEMENT, "NAME", "A LocalQueue of Kueue.")] = None
    priority_class: Annotated[ObjectName | None, Flag(PLACEMENT, "NAME", "Of the pods.")] = None

    accelerator: Annotated[
        ResourceName | None,
        Flag(PODS, "RESOURCE", "Such as amd.com/gpu. By default the one that the nodes offer."),
    ] = None
    resource: Annotated[
        tuple[Amount, ...], Flag(PODS, "NAME=N", "For each pod: cpu, memory, RDMA, EFA. Repeats.")
    ] = ()
    annotation: Annotated[
        tuple[Annotation, ...], Flag(PODS, "NAME=VALUE", "On each pod. Repeats.")
    ] = ()
    host_network: Annotated[bool, Flag(PODS, "", "Use the nodes' own network.")] = False
    lock_memory: Annotated[
        bool, Flag(PODS, "", "Run as root with IPC_LOCK, so that RDMA can lock enough memory.")
    ] = False
    runtime_class: Annotated[ObjectName | None, Flag(PODS, "NAME", "Such as nvidia.")] = None
    service_account: Annotated[
        ObjectName | None, Flag(PODS, "NAME", "Of the pods, which get no token of it.")
    ] = None
    pull_secret: Annotated[
        tuple[ObjectName, ...], Flag(PODS, "NAME", "For the image's registry. Repeats.")
    ] = ()
    env_from_secret: Annotated[
        tuple[ObjectName, ...],
        Flag(PODS, "NAME", "A Secret whose keys become variables of every rank. Repeats."),
    ] = ()
    pod_patch: Annotated[
        File | None, Flag(PODS, "FILE", "YAML that is merged into the pod, as kubectl patch would.")
    ] = None

    nodes_file: Annotated[
        File | None, Flag(FLEET, "FILE", "The nodes' names, one a line or with commas between.")
    ] = None
    group_size: Annotated[
        Count, Field(ge=2), Flag(FLEET, "N", "How many nodes run together in the first round.")
    ] = 2
    topology_key: Annotated[
        LabelKey | None, Flag(FLEET, "LABEL", "Group only nodes that share this label's value.")
    ] = None
    max_world_nodes: Annotated[
        Count | None, Field(ge=2), Flag(FLEET, "N", "The most nodes in a world of the last round.")
    ] = None
    max_parallel: Annotated[Count | None, Flag(FLEET, "N", "The most jobs in flight.")] = None
    include_cordoned: Annotated[
        bool, Flag(FLEET, "", "Test cordoned nodes too. They stay cordoned.")
    ] = False
    previous: Annotated[
        File | None, Flag(FLEET, "FILE", "An earlier results.json: test what did not qualify.")
    ] = None
    label: Annotated[bool, Flag(FLEET, "", "Label each node with its verdict.")] = False
    plan: Annotated[bool, Flag(FLEET, "", "Show the groups, and start nothing.")] = False

    name: Annotated[
        RunName | None, Flag(OUTPUT, "NAME", "Of the run and all it creates. By default a new one.")
    ] = None
    out: Annotated[File, Flag(OUTPUT, "DIR", "Where the reports go.")] = Path("results")

    @model_validator(mode="before")
    @classmethod
    def _count_named_nodes(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("node") and "nodes" not in given:
            return {**given, "nodes": len(each_name_once(given["node"]))}
        return given

    @model_validator(mode="after")
    def _fits_the_launcher(self) -> "Settings":
        """An option that a launcher would ignore may mean that the user expects another run."""
        for field in (name for name in FLAGS if name in self.model_fields_set):
            if getattr(self, field) and self.on not in (launchers := taking(field)):
                raise UsageError(
                    f"{flag_of(field)} has no use with --on {self.on}. "
                    f"Add --on {' or --on '.join(launchers)}, or leave it out."
                )
        if self.on == "docker" and self.nodes > 1:
            raise UsageError("Docker runs one node. Leave out --nodes, or use --on k8s.")
        if self.base and self.image:
            raise UsageError("--base has no use with --image, which is built already. Give one.")
        if self.device in ("gpu", "rocm", "hip", "nvidia", "amd"):
            raise UsageError(f"torch has no device '{self.device}': NVIDIA and AMD are both cuda.")
        if self.node and self.nodes > len(self.node):
            raise UsageError(f"--nodes {self.nodes} needs as many names, and --node gave fewer.")
        if self.device == "cpu" and self.accelerator:
            raise UsageError("--accelerator has no use with --device cpu. Leave one of them out.")
        if self.on == "k8s" and self.shared_dir and not re.fullmatch(OBJECT_NAME, self.shared_dir):
            raise UsageError(
                "on Kubernetes, --shared-dir takes the name of a PersistentVolumeClaim, not a path."
            )
        return self

    @property
    def environment(self) -> dict[str, str]:
        return _by_name(self.env)

    @property
    def resources(self) -> dict[str, str]:
        return _by_name(self.resource)

    @property
    def annotations(self) -> dict[str, str]:
        return _by_name(self.annotation)


def _by_name(assignments: tuple[str, ...]) -> dict[str, str]:
    return dict(assignment.split("=", 1) for assignment in assignments)


FLAGS = {
    name: item
    for name, field in Settings.model_fields.items()
    for item in field.metadata
    if isinstance(item, Flag)
}

FLEET_OPTIONS = tuple(name for name, flag in FLAGS.items() if flag.group == FLEET)


def repeats(field: str) -> bool:
    return get_origin(Settings.model_fields[field].annotation) is tuple


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def load(given: dict[str, Any]) -> Settings:
    """Raises UsageError, which names each wrong option."""
    try:
        return Settings(**given)
    except ValidationError as invalid:
        raise UsageError("\n".join(map(_explain, invalid.errors()))) from None


def _explain(error: Any) -> str:
    field = str(error["loc"][0])
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    shown = "" if field == "env" else f" {error['input']}"  # a variable may hold a secret
    return f"{flag_of(field)}{shown.rstrip()}: {problem}"

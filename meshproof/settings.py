"""Every option, declared and validated once. The command line is made from these fields."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from meshproof.errors import UsageError

WORLD, CASES, LIMITS, CLUSTER, OUTPUT = "World", "Cases", "Limits", "Image and cluster", "Output"


@dataclass(frozen=True)
class Flag:
    """How a field appears on the command line."""

    group: str
    metavar: str
    help: str
    short: str = ""


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII | re.DOTALL):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(check)


def _existing(path: Path) -> Path:
    path = path.expanduser()
    if not path.exists():
        raise ValueError("there is no such file or folder")
    if path.is_file() and path.suffix != ".py":
        raise ValueError("expected a Python file or a folder")
    return path.resolve()


def _in_seconds(value: Any) -> Any:
    found = isinstance(value, str) and re.fullmatch(r"([\d.]+) ?([smh])", value.strip().lower())
    return float(found[1]) * {"s": 1, "m": 60, "h": 3600}[found[2]] if found else value


_Choice = BeforeValidator(_lowered)
Count = Annotated[int, Field(ge=1, le=100_000)]
Seconds = Annotated[float, Field(gt=0, le=1e7, allow_inf_nan=False), BeforeValidator(_in_seconds)]
Assignment = Annotated[str, _matching(r"[A-Za-z_]\w*=[^\0]*", "NAME=VALUE")]
ImageName = Annotated[str, _matching(r"\w[\w./:@\[\]-]*", "an image, as in registry/name:tag")]
Namespace = Annotated[
    str, _matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "small letters, digits and hyphens")
]
# A Service's name, with room for the suffixes that pods get.
RunName = Annotated[
    str, _matching(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", "up to 40 small letters, digits and hyphens")
]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    on: Annotated[
        Literal["local", "docker", "k8s"],
        _Choice,
        Flag(WORLD, "local|docker|k8s", "Where to run."),
    ] = "local"
    nodes: Annotated[Count, Flag(WORLD, "N", "How many nodes.")] = 1
    ranks_per_node: Annotated[
        Count | None, Flag(WORLD, "N", "By default a rank per accelerator, or 4 on the CPU.")
    ] = None
    device: Annotated[
        str,
        _matching(r"[a-z]+", "a kind of device, such as cuda, xpu or cpu, without a number"),
        _Choice,
        Flag(WORLD, "auto|cpu|cuda|xpu", "The kind of device. ROCm is cuda."),
    ] = "auto"
    backend: Annotated[
        str | None, _Choice, Flag(WORLD, "NAME", "By default torch's own for the device.")
    ] = None
    env: Annotated[
        tuple[Assignment, ...], Flag(WORLD, "NAME=VALUE", "A variable for every rank. Repeats.")
    ] = ()

    profile: Annotated[
        Literal["smoke", "standard", "burn-in"],
        _Choice,
        Flag(CASES, "smoke|standard|burn-in", "How much to run."),
    ] = "standard"
    keyword: Annotated[
        str | None, Flag(CASES, "EXPR", "Only cases whose id matches, as in pytest.", "-k")
    ] = None
    marks: Annotated[
        str | None, Flag(CASES, "EXPR", "Only cases with these marks: a family, or core.", "-m")
    ] = None
    checks: Annotated[
        tuple[Annotated[Path, AfterValidator(_existing)], ...],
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

    case_timeout: Annotated[Seconds, Flag(LIMITS, "S", "A case that takes longer hangs.")] = 300
    start_timeout: Annotated[
        Seconds, Flag(LIMITS, "S", "For nodes to start and meet, and for a world to form.")
    ] = 600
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
        Literal["job"], _Choice, Flag(CLUSTER, "job", "An Indexed Job and a headless Service.")
    ] = "job"

    name: Annotated[
        RunName | None, Flag(OUTPUT, "NAME", "Of the run and all it creates. By default a new one.")
    ] = None
    out: Annotated[Path, Flag(OUTPUT, "DIR", "Where the reports go.")] = Path("results")

    @model_validator(mode="after")
    def _fits_the_launcher(self) -> "Settings":
        """An option that a launcher would ignore may mean that the user expects another run."""
        for field, launchers in _ONLY_ON.items():
            if field in self.model_fields_set and getattr(self, field) and self.on not in launchers:
                raise UsageError(
                    f"{flag_of(field)} has no use with --on {self.on}. "
                    f"Add --on {' or --on '.join(launchers)}, or leave it out."
                )
        if self.on == "docker" and self.nodes > 1:
            raise UsageError("Docker runs one node. Leave out --nodes, or use --on k8s.")
        if self.device in ("gpu", "rocm", "hip", "nvidia", "amd"):
            raise UsageError(f"torch has no device '{self.device}': NVIDIA and AMD are both cuda.")
        return self

    @property
    def environment(self) -> dict[str, str]:
        return dict(assignment.split("=", 1) for assignment in self.env)


_ONLY_ON = {
    "checks": ("local",),
    "image": ("k8s", "docker"),
    "base": ("docker",),
    "namespace": ("k8s",),
    "context": ("k8s",),
    "kind": ("k8s",),
}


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
    return f"{flag_of(field)}{shown}: {problem}"

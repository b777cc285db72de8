"""What is run, and what the right result of each run is."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tests.gpu import verdicts
from tests.gpu.packages import ROOT

NAMES = ("alone", "shared", "selftest", "hang", "crash")
FAULTS = (
    *("matmul-one-bit-once", "attention-one-element", "copy-one-bit-once"),
    *("mm-backward-low-bit", "exp-huge-inputs"),
    *("all-to-all-swapped", "average-sums"),
    *("reduce-scatter-one-element", "tp-all-reduce-dropped", "ddp-all-reduce-sums"),
    *("pipeline-one-element", "checkpoint-one-bit"),
)
HANG_SECONDS = 15  # the case timeout, which must also let a fresh world set NCCL up

_ONE = ("--ranks-per-node=1",)
_FOUR = ("--nodes=2", "--ranks-per-node=2")
_PATIENCE = "--case-timeout=120"  # so that one hung case does not take all of its stage's time
_TROUBLES = (f"--checks={ROOT / 'tests' / 'staged' / 'gpu_troubles.py'}", "-mgpu_troubles")
_ON_ONE_RANK = (
    *("device::", "sdc::", "checkpoint::", "ddp_tp::"),
    *("fsdp1_tp::", "fsdp2_tp::", "recipes::", "moe::", "context::"),
)


@dataclass(frozen=True)
class Stage:
    name: str
    arguments: tuple[str, ...]
    ranks: int
    reserved: int  # seconds that the stages before it must leave it
    flaws: Callable[[dict], list[str]]  # in its results.json
    exit_code: int = 0
    injected: bool = False  # its errors are made on purpose, and say nothing of the tolerances


def plan(device, names=NAMES):
    """`alone` takes two runs, since burn-in as a whole would load the GPU for minutes."""
    in_burn_in = "compile:: or test_large_transformer or (context:: and bf16)"
    if device.is_standin:
        in_burn_in = f"({in_burn_in}) and not inductor"  # which has no code generator for it
    transport = () if device.is_standin else ("--expect=transport=socket",)
    faults = [f"faults::{name}" for name in FAULTS]
    every = (
        Stage("alone", ("run", *_ONE, _PATIENCE), 1, 70, partial(verdicts.passed, _ON_ONE_RANK)),
        Stage(
            "alone-burn-in",
            ("run", *_ONE, _PATIENCE, "--profile=burn-in", "-k", in_burn_in),
            ranks=1,
            reserved=50,
            flaws=partial(verdicts.passed, ("compile::", "recipes::test_large_transformer")),
        ),
        Stage(
            "shared",
            ("run", *_FOUR, _PATIENCE, *transport),
            ranks=4,
            reserved=140,
            flaws=partial(verdicts.passed, (*_ON_ONE_RANK, "fabric::", "hybrid::")),
        ),
        Stage(
            "selftest",
            ("selftest", *_FOUR, _PATIENCE, "--profile=standard", "-k", " or ".join(faults)),
            ranks=4,
            reserved=50,
            flaws=partial(verdicts.passed, faults),
            injected=True,
        ),
        Stage(
            "hang",
            ("run", *_FOUR, *_TROUBLES, "-k", "test_hang", f"--case-timeout={HANG_SECONDS}"),
            ranks=4,
            reserved=90,
            flaws=partial(verdicts.hangs_are_pinned, HANG_SECONDS),
            exit_code=1,
            injected=True,
        ),
        Stage(
            "crash",
            ("run", *_FOUR, *_TROUBLES, "-k", "test_crash", "--case-timeout=30"),
            ranks=4,
            reserved=45,
            flaws=verdicts.crash_is_pinned,
            exit_code=1,
            injected=True,
        ),
    )
    return [stage for stage in every if stage.name.partition("-")[0] in names]


def seconds_for(stages, left):
    """For the first: what the others do not need, or its share where time is short for all."""
    own, later = stages[0].reserved, sum(stage.reserved for stage in stages[1:])
    return max(left - later, left * own / (own + later))

"""Faults of torch's own, which say nothing of the hardware. The manual reproduces each.

A symptom must match every mismatch of a case. Anything else that goes wrong there still fails it.
"""

import re

from meshproof.testing.evidence import KnownFault

_CUT_BY_TP = r"blocks\.\d+\.(up\.weight|up\.bias|down\.weight)"
_MANAGED_BY_TP = r"blocks\.\d+\.(up|down)\.(weight|bias)"

FSDP1_OPTIMIZER_LOAD = KnownFault(
    "fsdp1-tp-optimizer-load",
    rf"^after the load, exp_avg(_sq)? of {_CUT_BY_TP}: (error \d|\d+ of \d+ values are not)",
)
DDP_STATE_DICT = KnownFault("ddp-tp-state-dict", rf"^state dict, {_MANAGED_BY_TP}: missing$")
REPLICATE_GRADIENTS = KnownFault(
    "replicate-tp-gradients", rf"^step 1, gradient of {_MANAGED_BY_TP}: missing$"
)
COMPILE_ASYNC_INPUT = KnownFault(
    "compile-async-input",
    r"^step 1, gradient of (the input of last|(up|down)\.(weight|bias)): .* every value is zero$",
)

# Unreduced gradients may be wrong in any way, so their cases average them by hand and look again.
AS_TORCH_LEAVES_IT = "gradient of {} as torch leaves it"
_UNREDUCED = r"^step \d+, " + AS_TORCH_LEAVES_IT.format(r"\S+") + r": error \d"

ZERO_BUBBLE_DDP = KnownFault("zero-bubble-ddp", _UNREDUCED)


def fsdp1_one_shard(replicas: int) -> KnownFault:
    return KnownFault("fsdp1-hybrid-one-shard", f"{_UNREDUCED}|{_by_factor(1 / replicas)}")


def pipeline_rescales(microbatches: int) -> KnownFault:
    """Of two equal parts, the first is divided once more."""
    return KnownFault("pipeline-rescales-gradients", _by_factor((1 / microbatches + 1) / 2))


def _by_factor(factor: float) -> str:
    shown = "|".join(re.escape(f"{factor * near:#.3g}") for near in (0.9999, 1.0001))
    return rf"^step 1, gradient of \S+: error .*: every value is ({shown}) times the reference's"

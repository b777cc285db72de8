"""Where a rank is, and whether it is waiting for the others."""

import re
import sys
import threading
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from meshproof.records import Ending, Outcome
from suite import torch_private

TORCH = Path(torch.__file__).parent
_PLUMBING = re.compile(r"/(_pytest|pluggy|suite/harness)/|^<frozen ")
_WAITS = re.compile(r"\.wait\(|synchronize\(|\.is_completed\(")
_READS_THE_DEVICE = re.compile(r"\.(cpu|item|tolist|to|equal)\(|\b(int|float|bool)\(")
_RECORDED = ("gloo", "nccl")  # one group can have both, and each counts for itself


def own_frames(frames: Iterable[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    every = list(frames)
    return [frame for frame in every if not _PLUMBING.search(frame.filename)] or every[-3:]


def render(frames: Iterable[traceback.FrameSummary]) -> str:
    return "\n".join(
        f"{_short(frame.filename)}:{frame.lineno} in {frame.name}\n    {frame.line or ''}".rstrip()
        for frame in frames
    )


def place(frame: traceback.FrameSummary) -> str:
    return f"in {frame.name} ({_short(frame.filename)}:{frame.lineno})"


def look(rank: int, on_accelerator: bool) -> Outcome:
    """Called from another thread than the one that runs the check."""
    main = sys._current_frames()[threading.main_thread().ident or 0]
    frames = own_frames(traceback.extract_stack(main))
    records = torch_private.flight_records() if dist.is_initialized() else []
    issued, awaited = collectives(torch_private.joined_groups(), records)
    return Outcome(
        (rank,),
        Ending.UNFINISHED,
        message=place(frames[-1]),
        detail=render(frames),
        victim=bool(awaited) or may_be_waiting(frames[-1], on_accelerator),
        issued=issued,
        awaited=awaited,
    )


def may_be_waiting(innermost: traceback.FrameSummary, on_accelerator: bool) -> bool:
    """In doubt, yes: a rank that is in truth behind is still found by its sequence numbers."""
    file, line = Path(innermost.filename), innermost.line or ""
    if file.is_relative_to(TORCH / "distributed") or file == TORCH / "_ops.py":
        return True
    # Any call on a device can block behind a collective, or while a communicator is being made.
    if on_accelerator and (file.is_relative_to(TORCH) or _READS_THE_DEVICE.search(line)):
        return True
    return bool(_WAITS.search(line))


def collectives(
    groups: Mapping[str, list[int]], records: Iterable[Mapping[str, Any]]
) -> tuple[dict[str, int], dict[str, int]]:
    """Per group and back end, the last collective issued and the first not finished."""
    # Groups that are split from one parent can share a name, but not a first rank.
    labels = {name: f"{name}/{min(ranks)}" for name, ranks in groups.items()}
    issued = {f"{label}/{backend}": 0 for label in labels.values() for backend in _RECORDED}
    awaited: dict[str, int] = {}
    for record in records:
        backend = record["profiling_name"].partition(":")[0]
        label = f"{labels.get(record['process_group'][0])}/{backend}"
        if label not in issued:
            continue
        number = 0 if record["is_p2p"] else record["collective_seq_id"]
        issued[label] = number or issued[label]
        if not record["retired"]:
            awaited.setdefault(label, number)
        elif backend == "nccl":
            # It finishes in order, and never retires the single parts of a batch.
            awaited.pop(label, None)
    return issued, awaited


def _short(filename: str) -> str:
    """The same on every node, wherever the packages are installed."""
    for root in (TORCH.parent, Path(__file__).parents[3], Path.cwd()):
        if root != Path("/") and Path(filename).is_relative_to(root):
            return str(Path(filename).relative_to(root))
    return filename

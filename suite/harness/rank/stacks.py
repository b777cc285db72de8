"""Where a rank is, and whether it is waiting for the others."""

import re
import sys
import threading
import traceback
from collections.abc import Iterable
from pathlib import Path

import torch
import torch.distributed as dist

from meshproof.records import Ending, Outcome
from suite import torch_private

TORCH = Path(torch.__file__).parent
_PLUMBING = re.compile(r"/(_pytest|pluggy|suite/harness)/|^<frozen ")
_WAITS = re.compile(r"\.wait\(|synchronize\(")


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


def look(rank: int) -> Outcome:
    """Called from another thread than the one that runs the check."""
    main = sys._current_frames()[threading.main_thread().ident or 0]
    frames = own_frames(traceback.extract_stack(main))
    issued, awaited = _collectives()
    innermost = frames[-1]
    waiting = (
        bool(awaited)
        or Path(innermost.filename).is_relative_to(TORCH / "distributed")
        or bool(_WAITS.search(innermost.line or ""))
    )
    return Outcome(
        (rank,),
        Ending.UNFINISHED,
        message=place(innermost),
        detail=render(frames),
        victim=waiting,
        issued=issued,
        awaited=awaited,
    )


def _collectives() -> tuple[dict[str, int], dict[str, int]]:
    """Per group, the last collective issued and the first not finished, by the flight recorder."""
    if not dist.is_initialized():
        return {}, {}
    # Groups that are split from one parent can share a name, but not a first rank.
    labels = {name: f"{name}/{min(ranks)}" for name, ranks in torch_private.joined_groups().items()}
    issued = dict.fromkeys(labels.values(), 0)
    awaited: dict[str, int] = {}
    for record in torch_private.flight_records():
        if label := labels.get(record["process_group"][0]):
            number = 0 if record["is_p2p"] else record["collective_seq_id"]
            issued[label] = number or issued[label]
            if not record["retired"]:
                awaited.setdefault(label, number)
    return issued, awaited


def _short(filename: str) -> str:
    """The same on every node, wherever the packages are installed."""
    for root in (TORCH.parent, Path(__file__).parents[3], Path.cwd()):
        if root != Path("/") and Path(filename).is_relative_to(root):
            return str(Path(filename).relative_to(root))
    return filename

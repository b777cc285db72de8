"""Where a rank is, and whether it is waiting for the others."""

import os
import re
import sys
import threading
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from meshproof.core.records import Outcome, RankStatus
from meshproof.testing import torch_private

TORCH = Path(torch.__file__).parent
_PLUMBING = re.compile(r"/(_pytest|pluggy|meshproof/node(?!/faults))/|^<frozen ")
_WAITS = re.compile(r"\.wait\(|\.is_completed\(")
_WAITS_FOR_THE_DEVICE = re.compile(
    r"synchronize\(|\.(cpu|item|tolist|to|equal)\(|\b(int|float|bool)\("
)
_RECORDED = torch_private.recorded_backends()  # one group can have several, each with its count

_Record = Mapping[str, Any]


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


def look(rank: int, unrecorded: bool) -> Outcome:
    """Called from another thread than the one that runs the check.

    `unrecorded`: the device may be running collectives that the flight recorder does not show.
    """
    frames = own_frames(_stack_of_the_check())
    records = torch_private.flight_records() if dist.is_initialized() else []
    groups = torch_private.joined_groups()
    issued, awaited = collectives(groups, records)
    timed = os.environ.get("TORCH_NCCL_ENABLE_TIMING") == "1"
    stalled = timed and device_is_behind(groups, records)
    return Outcome(
        (rank,),
        RankStatus.UNFINISHED,
        message=place(frames[-1]) + ", and its device never began the next collective" * stalled,
        detail=render(frames),
        victim=not stalled and (bool(awaited) or may_be_waiting(frames[-1], unrecorded)),
        issued=issued,
        awaited=awaited,
    )


def _stack_of_the_check() -> list[traceback.FrameSummary]:
    """torch runs an accelerator's backward pass, with its hooks, in a thread of its own."""
    stacks = {thread: traceback.extract_stack(top) for thread, top in sys._current_frames().items()}
    main = list(stacks.pop(threading.main_thread().ident or 0))
    torchs = (stack for stack in stacks.values() if stack[0].filename != threading.__file__)
    return [*main, *next(torchs, ())] if main[-1].name == "_engine_run_backward" else main


def may_be_waiting(innermost: traceback.FrameSummary, unrecorded: bool) -> bool:
    """Of a rank with no unfinished collective on record. Waiting for its own device is a hang."""
    file, line = Path(innermost.filename), innermost.line or ""
    if file.is_relative_to(TORCH / "distributed") or file == TORCH / "_ops.py":
        return True  # perhaps while a communicator is being made
    if unrecorded and (file.is_relative_to(TORCH) or _WAITS_FOR_THE_DEVICE.search(line)):
        return True
    return bool(_WAITS.search(line))


def collectives(
    groups: Mapping[str, list[int]], records: Sequence[_Record]
) -> tuple[dict[str, int], dict[str, int]]:
    """Per group and back end, the last collective issued and the first not finished."""
    labels = _labels(groups)
    issued = {f"{label}/{backend}": 0 for label in labels.values() for backend in _RECORDED}
    for record in records:
        if (label := _label(record, labels)) in issued:
            issued[label] = _number(record) or issued[label]
    awaited = {label: _number(each[0]) for label, each in _unfinished(groups, records).items()}
    return issued, awaited


def device_is_behind(groups: Mapping[str, list[int]], records: Sequence[_Record]) -> bool:
    """A host queues collectives ahead of its device, so a hung one has issued all that its peers
    have. But their devices have started the next one, and its own has not."""
    every = (record for each in _unfinished(groups, records).values() for record in each)
    unfinished = [record for record in every if record.get("state") != "completed"]
    of_nccl = [record for record in records if _backend(record) == "nccl"]
    if not unfinished or not of_nccl:
        return False
    # The one that has started may have been pushed out of the recorder.
    overrun = of_nccl[0] in unfinished and of_nccl[0].get("record_id", 0) > 0
    waiting = (_backend(each) == "nccl" and each.get("state") == "scheduled" for each in unfinished)
    return not overrun and all(waiting)


def _unfinished(
    groups: Mapping[str, list[int]], records: Sequence[_Record]
) -> dict[str, list[_Record]]:
    labels, found = _labels(groups), dict[str, list[_Record]]()
    for record in records:
        if not (label := _label(record, labels)):
            continue
        unfinished = found.setdefault(label, [])
        if _backend(record) != "gloo" and (record["retired"] or record.get("state") == "completed"):
            # The single parts of a batch are never retired. But sends to different peers end in
            # any order, so one that has started is still under way.
            unfinished[:] = [each for each in unfinished if each.get("state") == "started"]
        if not record["retired"]:  # it also seems completed while NCCL is still connecting
            unfinished.append(record)
    return {label: each for label, each in found.items() if each}


def _labels(groups: Mapping[str, list[int]]) -> dict[str, str]:
    """Groups that are split from one parent can share a name, but not a first rank."""
    return {name: f"{name}/{min(ranks)}" for name, ranks in groups.items()}


def _label(record: _Record, labels: Mapping[str, str]) -> str:
    group = labels.get(record["process_group"][0])
    return f"{group}/{_backend(record)}" if group and _backend(record) in _RECORDED else ""


def _backend(record: _Record) -> str:
    return str(record["profiling_name"].partition(":")[0])


def _number(record: _Record) -> int:
    return 0 if record["is_p2p"] else int(record["collective_seq_id"])


def _short(filename: str) -> str:
    """The same on every node, wherever the packages are installed."""
    for root in (TORCH.parent, Path(__file__).parents[3], Path.cwd()):
        if root != Path("/") and Path(filename).is_relative_to(root):
            return str(Path(filename).relative_to(root))
    return filename

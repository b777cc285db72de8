"""Splits torchrun's worker into the rank and a wrapper that outlives it.

torchrun ends every worker as soon as one dies, and with them the evidence of who died first.
It sees only wrappers, which stay until the supervisor has looked at the other ranks.
"""

import contextlib
import faulthandler
import gc
import os
import signal
import sys
import threading
import traceback
from typing import NoReturn

from meshproof.core.rank_config import RankConfig
from meshproof.core.scratch import SCRATCH_VARIABLE, Scratch
from meshproof.node.messages import Died, Joined
from meshproof.node.rank.link import Link


def split(scratch: Scratch) -> NoReturn:
    rank = int(os.environ["RANK"])
    # Fails at once, where it would block for ever, if the supervisor has already gone.
    output = os.open(scratch.output(rank), os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(output, True)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if pid := os.fork():
        _wrap(scratch, rank, pid)
    try:
        _be_rank(scratch, rank)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # tearing the interpreter down under torch's threads can hang or abort


def _be_rank(scratch: Scratch, rank: int) -> None:
    faulthandler.enable()
    stack = os.open(scratch.stack(rank), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(signal.SIGUSR2, stack, all_threads=False)
    os.environ[SCRATCH_VARIABLE] = str(scratch.folder)
    link = Link(scratch.socket, Joined(rank, os.getpid(), wrapper=False))

    rank_config = RankConfig.from_environment()
    if rank_config.shares_device:
        os.environ["NCCL_HOSTID"] = f"rank{rank}"  # NCCL refuses two ranks of one host a GPU
    if rank_config.device == "cpu":
        _let_threads_finish_their_turn()
    gc.disable()  # until the checks are loaded, as in boot.py

    from meshproof.node.rank.session import serve  # only now, since torch may start threads

    serve(rank_config, link)


def _let_threads_finish_their_turn() -> None:
    """Where ranks share cores, gloo's reader otherwise preempts the writer whose lock it needs."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _wrap(scratch: Scratch, rank: int, pid: int) -> NoReturn:
    def report_death() -> None:
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with contextlib.suppress(OSError):
            link.send(Died(code))

    try:
        link = Link(scratch.socket, Joined(rank, pid, wrapper=True))
        reaper = threading.Thread(target=report_death, daemon=True)
        reaper.start()
        link.wait_until_closed()
        if reaper.is_alive():
            os.kill(pid, signal.SIGKILL)
        reaper.join()  # the next world needs the device's memory back
    finally:
        if os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)  # whatever a check started goes too
        os._exit(1)

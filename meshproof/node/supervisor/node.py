"""A node's life: its first and last record, its signals and its exit code."""

import asyncio
import contextlib
import os
import signal
import threading
import time
import traceback
from typing import BinaryIO

from meshproof import __version__
from meshproof.analysis.aggregate import aggregate
from meshproof.core import open_files
from meshproof.core.errors import USAGE_EXIT, UsageError
from meshproof.core.records import End, NodeStarted
from meshproof.core.redaction import Redactor
from meshproof.core.rendezvous import TOKEN_VARIABLE
from meshproof.node.supervisor import checks_archive
from meshproof.node.supervisor.channel import Conclusion
from meshproof.node.supervisor.coordinator import Follower, Leader, NodesLost, Stop
from meshproof.node.supervisor.log import NodeLog
from meshproof.node.supervisor.options import Options
from meshproof.node.supervisor.supervisor import Supervisor

_DESCRIPTORS = 1 << 17  # node 0 holds a socket per node, and gloo one per peer and group


class Node:
    """`meshproof gate` extends it, through the methods without an underscore."""

    def __init__(self, options: Options, stream: BinaryIO) -> None:
        self.options = options
        self.log = NodeLog(options.run, options.node_rank, stream, Redactor(os.environ))
        role = Leader if options.node_rank == 0 else Follower
        self.coordinator = role(options, os.environ.get(TOKEN_VARIABLE) or options.run, self.log)
        self.supervisor = Supervisor(options, self.coordinator, self.log)
        self.signal: int | None = None

    async def run(self) -> int:
        options = self.options
        open_files.raise_limit(_DESCRIPTORS)
        self.log.record(
            NodeStarted(
                suite=__version__,
                node=options.name,
                nodes=options.nodes,
                started=round(time.time(), 3),
                seed=options.seed,
                profile=options.profile,
                image=options.image,
                selftest=options.selftest,
                expect=tuple(options.expect),
            )
        )
        if options.unknown:
            unknown = " ".join(options.unknown)
            self.log.record(End(f"meshproof-node {__version__} does not take {unknown}"))
            return USAGE_EXIT
        work = asyncio.create_task(self._work())
        self._cancel_on_signals(work)
        pulse = asyncio.create_task(self._show_life())
        try:
            return await work
        except asyncio.CancelledError:
            self.coordinator.say_goodbye()
            await self._end(End("told to stop", told_to_stop=True))
            return 128 + (self.signal or signal.SIGTERM)
        finally:
            pulse.cancel()
            self.coordinator.close()

    async def supervise(self) -> None:
        if self.options.shipped:
            checks_archive.unpack(self.options.shipped)
        await self.supervisor.run()

    def judge(self) -> Conclusion:
        """From the records that this node has, which on node 0 are everyone's."""
        results = aggregate(self.coordinator.record_set)
        return Conclusion(results.verdict, (results.reason,))

    def announce(self, conclusion: Conclusion, shared: bool) -> int:
        """Returns the exit code. A conclusion is `shared` if it is node 0's."""
        verdict = conclusion.verdict.value.upper() + " (as seen from here)" * (not shared)
        self.log.say(" ".join([verdict, *conclusion.lines]))
        return conclusion.verdict.exit_code

    async def _work(self) -> int:
        try:
            await self.supervise()
            problem = ""
        except NodesLost as lost:
            for loss in lost.losses:
                self.log.record(loss)
            await self.supervisor.close_world()
            if not any(loss.told_to_stop for loss in lost.losses):
                await self.coordinator.probe(all_listening=False)
            problem = str(lost)
        except Stop as stop:
            problem = str(stop)
        except UsageError as error:
            await self._end(End(str(error)))
            return USAGE_EXIT
        except Exception as error:
            for line in traceback.format_exc().splitlines():
                self.log.say(line)
            problem = f"meshproof-node failed: {error!r}"
        supervisor = self.supervisor
        await self._end(End(problem, repeats=supervisor.repeats, seconds=supervisor.seconds))
        shared = await self.coordinator.conclude(problem, self.judge)
        return self.announce(shared or self.judge(), bool(shared))

    async def _end(self, end: End) -> None:
        await self.supervisor.close_world()
        self.log.record(end)

    async def _show_life(self) -> None:
        every = self.options.silence_timeout / 2
        while True:
            await asyncio.sleep(every / 4)
            self.log.show_life(every)

    def _cancel_on_signals(self, work: asyncio.Task[int]) -> None:
        loop = asyncio.get_running_loop()

        def cancel(number: int) -> None:
            self.signal = self.signal or number
            if work.cancel():  # before Python 3.12, `wait_for` can swallow a cancellation
                loop.call_later(0.2, cancel, number)

        def watch_standard_input() -> None:
            with contextlib.suppress(OSError):
                while os.read(0, 4096):
                    pass
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(cancel, signal.SIGTERM)

        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, cancel, number)
        if self.options.lifeline:
            threading.Thread(target=watch_standard_input, daemon=True).start()

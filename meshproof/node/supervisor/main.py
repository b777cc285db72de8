"""`meshproof-node`: the process, its signals and its exit code."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import threading
import time
import traceback

from meshproof import __version__
from meshproof.analysis.aggregate import aggregate
from meshproof.core import open_files
from meshproof.core.errors import UsageError
from meshproof.core.records import End, NodeStarted
from meshproof.core.redaction import Redactor
from meshproof.core.results import Verdict
from meshproof.node import boot
from meshproof.node.supervisor import checks_archive, layout
from meshproof.node.supervisor.accelerators import Unusable
from meshproof.node.supervisor.coordinator import Follower, Leader, NodesLost, Stop
from meshproof.node.supervisor.environment import rank_environment
from meshproof.node.supervisor.log import NodeLog
from meshproof.node.supervisor.options import Options, parse
from meshproof.node.supervisor.supervisor import Supervisor

_USAGE_EXIT = 2
_DESCRIPTORS = 1 << 17  # node 0 holds a socket per node, and gloo one per peer and group


def main() -> None:
    options = checks_archive.located(parse(sys.argv[1:], os.environ))
    if options.mode == "run":
        open_files.raise_limit(_DESCRIPTORS)
        sys.exit(asyncio.run(_Node(options).run()))
    try:
        if options.shipped:
            checks_archive.unpack(options.shipped)
        if options.mode == "devices":
            print(json.dumps(_settled(options)))
            return
    except UsageError as error:
        print(error, file=sys.stderr)
        sys.exit(_USAGE_EXIT)
    # A list is of the world that is asked for, whatever this machine has.
    asked = layout.Layout(options.device, options.ranks_per_node or layout.CPU_RANKS)
    environment = rank_environment(os.environ, layout.rank_config(options, asked), None)
    os.execve(sys.executable, boot.command("meshproof.node.rank.listing"), environment)


def _settled(options: Options) -> dict[str, object]:
    """The settings that every local node is to be given. Each finds out the rest by itself."""
    try:
        chosen = asyncio.run(layout.find(options))
    except Unusable:
        return {}  # the nodes must record it
    device = options.device if chosen.shares_device else chosen.device
    return {"device": device, "ranks_per_node": chosen.ranks_per_node}


class _Node:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._log = NodeLog(options.run, options.node_rank, sys.stdout.buffer, Redactor(os.environ))
        role = Leader if options.node_rank == 0 else Follower
        self._coordinator = role(
            options, os.environ.get("MESHPROOF_TOKEN") or options.run, self._log
        )
        self._supervisor = Supervisor(options, self._coordinator, self._log)
        self._signal: int | None = None

    async def run(self) -> int:
        options = self._options
        self._log.record(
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
            self._log.record(End(f"meshproof-node {__version__} does not take {unknown}"))
            return _USAGE_EXIT
        work = asyncio.create_task(self._work())
        self._cancel_on_signals(work)
        pulse = asyncio.create_task(self._show_life())
        try:
            return await work
        except asyncio.CancelledError:
            self._coordinator.say_goodbye()
            await self._end(End("told to stop", told_to_stop=True))
            return 128 + (self._signal or signal.SIGTERM)
        finally:
            pulse.cancel()
            self._coordinator.close()

    async def _work(self) -> int:
        in_step = False
        try:
            if self._options.shipped:
                checks_archive.unpack(self._options.shipped)
            await self._supervisor.run()
            problem, in_step = "", True
        except NodesLost as lost:
            for loss in lost.losses:
                self._log.record(loss)
            await self._supervisor.close_world()
            if not any(loss.told_to_stop for loss in lost.losses):
                await self._coordinator.probe(all_listening=False)
            problem = str(lost)
        except Stop as stop:
            problem, in_step = str(stop), self._coordinator.met
        except UsageError as error:
            await self._end(End(str(error)))
            return _USAGE_EXIT
        except Exception as error:
            for line in traceback.format_exc().splitlines():
                self._log.say(line)
            problem = f"meshproof-node failed: {error!r}"
        supervisor = self._supervisor
        await self._end(End(problem, repeats=supervisor.repeats, seconds=supervisor.seconds))
        return await self._exit_code(in_step)

    async def _end(self, end: End) -> None:
        await self._supervisor.close_world()
        self._log.record(end)

    async def _exit_code(self, in_step: bool) -> int:
        """Node 0 holds every record, so while the nodes still talk, its verdict is theirs."""
        coordinator = self._coordinator
        with contextlib.suppress(NodesLost):
            if in_step:
                await coordinator.agree()
                results = (
                    aggregate(coordinator.record_set) if self._options.node_rank == 0 else None
                )
                offer = [f"{results.verdict.value} {results.reason}"] if results else []
                verdict, _, reason = min(await coordinator.agree(*offer)).partition(" ")
                self._log.say(f"{verdict.upper()} {reason}")
                return Verdict(verdict).exit_code
        coordinator.own_records()
        results = aggregate(coordinator.record_set)
        self._log.say(f"{results.verdict.value.upper()} (as seen from here) {results.reason}")
        return results.verdict.exit_code

    async def _show_life(self) -> None:
        every = self._options.silence_timeout / 2
        while True:
            await asyncio.sleep(every / 4)
            self._log.show_life(every)

    def _cancel_on_signals(self, work: asyncio.Task[int]) -> None:
        loop = asyncio.get_running_loop()

        def cancel(number: int) -> None:
            self._signal = self._signal or number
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
        if self._options.lifeline:
            threading.Thread(target=watch_standard_input, daemon=True).start()

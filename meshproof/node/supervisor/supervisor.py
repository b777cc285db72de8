"""A node's run from start to end. Every node walks through it in step with the others."""

import asyncio
import contextlib
import hashlib
import itertools
import os
import secrets
import time
from typing import NoReturn

from meshproof.core.errors import UsageError
from meshproof.core.rank_config import RankConfig
from meshproof.core.records import (
    FAILED_FAST,
    CaseBegun,
    CaseEnded,
    DevicesUnusable,
    NodeSetup,
    Plan,
    StartFailed,
)
from meshproof.core.sums import combined
from meshproof.core.text import counted, name_ranks, some_of
from meshproof.node.messages import RunCase
from meshproof.node.supervisor import accelerators, layout, machine, network
from meshproof.node.supervisor.audit import Audits
from meshproof.node.supervisor.case_monitor import CaseMonitor, CaseResult
from meshproof.node.supervisor.coordinator import Coordinator, Stop, TimeUp
from meshproof.node.supervisor.environment import rank_environment
from meshproof.node.supervisor.log import NodeLog
from meshproof.node.supervisor.options import Options
from meshproof.node.supervisor.world import LocalWorld

_CLOSE_SECONDS = 5
_READY, _WAITING = "ready", "waiting"
_UNUSABLE = "a node's accelerators cannot be used"
_OBSTACLE = "a node cannot use its RDMA ports"


class Supervisor:
    def __init__(self, options: Options, coordinator: Coordinator, log: NodeLog) -> None:
        self._options, self._coordinator, self._log = options, coordinator, log
        # No step between two rounds may take so long that the others think this node is lost.
        self._patience = options.silence_timeout / 3
        self._rank_config: RankConfig
        self._environment: dict[str, str] = {}
        self._world: LocalWorld | None = None
        self._plan: Plan | None = None
        self._restarts = 0
        self._failed_cases: set[str] = set()
        self._seen: set[tuple[str, str]] = set()  # each case with its endings and caveats so far
        self._warnings: dict[str, int] = {}  # the most that each case has given in one repeat
        self._health: dict[int, bytes] = {}  # what each rank's monitor saw in earlier worlds
        self._audits = Audits(coordinator, self._run_case)
        self.repeats, self.seconds = 0, 0.0

    async def run(self) -> None:
        """Raises Stop if the plan cannot be finished."""
        await self._meet()
        await self._start_world()
        started, options = time.monotonic(), self._options
        for repeat in itertools.count():
            await self._run_plan(repeat)
            self.repeats += 1
            self.seconds = round(time.monotonic() - started, 3)
            if options.duration and await self._anyone(self.seconds >= options.duration):
                break
            if self.repeats == (options.repeat or (0 if options.duration else 1)):
                break
        if self._world:
            await self._world.finish(self._patience)

    async def release_devices(self) -> None:
        """Returns once no node has a rank left. Only the overall timeout bounds the wait."""
        world = self._world
        await self.close_world()
        while await self._anyone(bool(world and not world.is_gone)):
            await asyncio.sleep(0.2)

    async def withdraw(self, error: UsageError) -> NoReturn:
        """Tell the others why this node cannot take part, or they would wait out their timeout."""
        await self._coordinator.meet()
        said = await self._coordinator.agree(f"{self._options.name}: {error}")
        if isinstance(error, layout.TooFewDevices) and _READY in said:  # its peers have enough
            self._log.record(DevicesUnusable(str(error)))
        raise Stop(min(said - {_READY}))

    async def close_world(self) -> None:
        if self._world:
            self._health |= self._world.health()
            await self._world.close(min(self._patience, _CLOSE_SECONDS))
            self._world = None

    async def _meet(self) -> None:
        try:
            chosen = await layout.find(self._options)
        except accelerators.Unusable as error:
            self._log.record(DevicesUnusable(str(error)))
            await self._coordinator.meet()  # or the others would wait out the start timeout
            await self._coordinator.agree(_UNUSABLE)
            raise Stop(_UNUSABLE) from None
        self._rank_config = layout.rank_config(self._options, chosen)
        await self._coordinator.meet()
        interface = network.interface_of(self._coordinator.address)
        self._environment = rank_environment(os.environ, self._rank_config, interface)
        facts = {
            "address": self._coordinator.address,
            "gloo_interface": self._environment.get("GLOO_SOCKET_IFNAME", "automatic"),
            "nccl_interface": self._environment.get("NCCL_SOCKET_IFNAME", "automatic"),
        }
        found = machine.inspect(self._rank_config, self._environment, self._options.shared_machine)
        layout_and_facts = (chosen.device, chosen.ranks_per_node, facts | found.facts)
        self._log.record(NodeSetup(*layout_and_facts, found.warnings, found.obstacle))
        said = await self._coordinator.agree(_READY, *[_OBSTACLE] * bool(found.obstacle))
        if obstacles := said - {_READY}:
            raise Stop(min(obstacles))
        options = self._options
        shared = (chosen, options.seed, options.repeat, options.duration)
        await self._require_alike(
            (*shared, options.max_restarts, options.fail_fast),
            "the nodes differ in their devices, their number of ranks or their settings",
        )
        await self._require_connections()

    async def _anyone(self, holds: bool) -> bool:
        return bool(await self._coordinator.agree(*(["yes"] if holds else [])))

    async def _require_connections(self) -> None:
        if await self._anyone(not await self._coordinator.probe(all_listening=True)):
            raise Stop("some nodes cannot connect to each other")

    async def _require_alike(self, value: object, problem: str) -> None:
        if (
            len(await self._coordinator.agree(hashlib.sha256(ascii(value).encode()).hexdigest()))
            > 1
        ):
            raise Stop(problem)

    async def _start_world(self) -> LocalWorld:
        coordinator, options = self._coordinator, self._options
        world = self._world = LocalWorld(
            self._rank_config, options.node_rank, self._log, self._health
        )
        with contextlib.ExitStack() as opened:
            listener, offer = None, []
            if options.node_rank == 0:
                listener = opened.enter_context(network.listen(coordinator.address))
                offer = [
                    f"{coordinator.address} {listener.getsockname()[1]} {secrets.token_hex(4)}"
                ]
            host, port, meeting = min(await coordinator.agree(*offer)).split()
            await world.start(coordinator.address, (host, int(port)), listener, self._environment)
        result = await self._watch(world, options.start_timeout, "the start of the ranks")
        await self._record_start(world, result, meeting)
        return world

    async def _record_start(self, world: LocalWorld, result: CaseResult, meeting: str) -> None:
        collected = [rank.collected for rank in world.ranks if rank.collected]
        if not self._plan and collected and collected[0].cases:
            self._plan = Plan(collected[0].cases, meeting, collected[0].scopes)
            self._log.record(self._plan)
            for report in result.reports:
                if report.ready:
                    self._log.record(report.ready)
        problem = next((each.problem for each in collected if each.problem), "")
        if result.failed:
            if not problem:
                self._log.record(StartFailed(result.outcomes, result.seconds, result.cut))
            raise result.lost or Stop(problem or "the world did not start")
        plans = {each.cases for each in collected} | {self._plan.cases if self._plan else ()}
        differing = "the ranks did not all collect the same cases in the same order"
        await self._require_alike(sorted(plans), differing)
        if len(plans) > 1:
            raise Stop(differing)

    async def _run_plan(self, repeat: int) -> None:
        assert self._plan is not None
        options, seed = self._options, self._options.seed + repeat
        for index, case in enumerate(self._plan.cases):
            if not self._world:
                await self._restart()
            if repeat == 0:
                self._log.record(CaseBegun(case))
            result = await self._run_case(order := RunCase(index, seed))
            # Hours of repeats must not outgrow the log, and one bad repeat decides a case.
            newly_failed = result.failed and case not in self._failed_cases
            if newly_failed and not options.selftest:
                try:
                    result = await self._audits.follow(order, self._plan.scopes[index], result)
                except Stop:  # the failure stands, though its audit was cut short
                    self._log.record(_case_record(case, result, repeat, seed))
                    raise
            record = _case_record(case, result, repeat, seed)
            # Metrics at ever wider intervals, since a device may slow down as it heats up.
            readings = record.measures.readings if record.measures else ()
            measured = readings and repeat.bit_count() == 1
            warnings = sum(len(each.findings) for each in readings)
            warned = warnings > self._warnings.get(case, 0)
            caveats = record.measures.caveats if record.measures else ()
            seen = {(case, each) for each in (*(o.ending for o in record.outcomes), *caveats)}
            news = newly_failed or warned or not seen <= self._seen
            self._seen |= seen
            if repeat == 0 or news or measured or not result.world_is_usable:
                self._log.record(record)
            if warned:
                self._warnings[case] = warnings
            if newly_failed:
                self._failed_cases.add(case)
            if result.lost:
                raise result.lost
            if not result.world_is_usable:
                await self.close_world()
                await self._require_connections()
            if result.failed and options.fail_fast:
                raise Stop(FAILED_FAST)

    async def _run_case(self, order: RunCase) -> CaseResult:
        assert self._world is not None
        assert self._plan is not None
        for rank in self._world.ranks:
            rank.begin(order)
        case = self._plan.cases[order.index]
        return await self._watch(self._world, self._options.case_timeout, case)

    async def _restart(self) -> LocalWorld:
        if self._restarts == self._options.max_restarts:
            raise Stop(f"gave up after {counted(self._restarts, 'restart')} (--max-restarts)")
        self._restarts += 1
        self._log.say(f"starting a fresh world (restart {self._restarts})")
        return await self._start_world()

    async def _watch(self, world: LocalWorld, timeout: float, what: str) -> CaseResult:
        patience = min(self._patience / 2, 1.5)
        try:
            return await CaseMonitor(world, self._coordinator, timeout, patience).run()
        except TimeUp as time_up:
            # The case has not had its own time, so a rank that lags is told of and not blamed.
            await world.look(patience)
            raise Stop(f"{time_up} during {what}{await self._lagging(world)}") from None

    async def _lagging(self, world: LocalWorld) -> str:
        busy = [rank.number for rank in world.ranks if rank.running and not rank.outcome().victim]
        own = [f"{name_ranks(busy)} on {self._options.name}"] * bool(busy)
        said = await self._coordinator.agree(*own, *[_WAITING] * (len(busy) < len(world.ranks)))
        lagging = some_of(sorted(said - {_WAITING}))
        return f", while the others waited for {lagging}" if lagging and _WAITING in said else ""


def _case_record(case: str, result: CaseResult, repeat: int, seed: int) -> CaseEnded:
    return CaseEnded(
        case,
        result.seconds,
        result.outcomes,
        tally=combined(report.tally for report in result.reports),
        notes=tuple(dict.fromkeys(note for report in result.reports for note in report.notes)),
        cut=result.cut,
        advancing=result.advancing,
        repeat=repeat,
        seed=seed,
        measures=combined(report.measures for report in result.reports),
        injected=combined(report.injected for report in result.reports),
        audits=result.audits,
    )

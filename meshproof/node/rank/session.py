"""A rank's pytest session. It runs each case when the supervisor says, and reports back."""

import contextlib
import gc
import os
import queue
import sys
import threading
import time
from collections.abc import Generator
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from meshproof.core.rank_config import RankConfig
from meshproof.core.records import Outcome, RankStatus, Scope
from meshproof.node.messages import Collected, Look, Message, Report, RunCase, Seen, Stepped
from meshproof.node.rank import audit, outcome, stacks
from meshproof.node.rank.collection import SCOPE, Collection
from meshproof.node.rank.joining import introduce, join
from meshproof.node.rank.link import Link
from meshproof.node.rank.unraised import Unraised
from meshproof.testing import devices, torch_private
from meshproof.testing.errors import BrokenDevice
from meshproof.testing.evidence import Evidence
from meshproof.testing.fixtures import EVIDENCE, SEED, WORLD
from meshproof.testing.hardware.sensors import monitor_of

_SECONDS_BETWEEN_STEPS = 0.2  # that the supervisor hears of


def serve(rank_config: RankConfig, link: Link) -> None:
    collection = Collection(rank_config)
    session = _Session(rank_config, link, collection)
    complaint = collection.run(audit, session, session.unraised)
    if session.began:
        print(complaint, end="", file=sys.stderr)
    else:
        link.send(Collected((), complaint or "pytest would not start"))
        session.orders.get()


class _Session:
    def __init__(self, rank_config: RankConfig, link: Link, collection: Collection) -> None:
        self._rank_config, self._link, self._collection = rank_config, link, collection
        self._errors: list[BaseException] = []
        self._called, self._stepped_at = False, 0.0
        self._seed: int | None = None
        self._unrecorded = (
            rank_config.device != "cpu"
        )  # the flight recorder may miss its collectives
        self._caveats: list[str] = []  # of the plan, which the first case takes along
        self.unraised = Unraised()
        self.began = False
        self.orders: queue.SimpleQueue[Message] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for message in self._link.receive():
            if isinstance(message, Look):
                self._link.send(Seen(stacks.look(self._link.rank, self._unrecorded)))
            else:
                self.orders.put(message)
        os._exit(1)  # the supervisor is gone

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.began = True
        gc.freeze()
        gc.enable()
        collected = self._collection.result(session.items)
        self._link.send(collected)
        with contextlib.redirect_stdout(sys.__stdout__), contextlib.redirect_stderr(sys.__stderr__):
            if collected.cases:
                self._caveats += self._collection.caveats(session.items)
                self._link.send(self._join(session.config))
            while isinstance(order := self.orders.get(), RunCase):
                self._link.send(self._run(session.items, order))
            if dist.is_initialized():
                dist.destroy_process_group()
        gc.freeze()  # or pytest would search all that is left for garbage, twice
        return True

    def _join(self, config: pytest.Config) -> Report:
        try:
            world = config.stash[WORLD] = join(self._rank_config)
            self._unrecorded &= not torch_private.is_flight_recorded(world.device)
            ready = introduce(world)
            return Report(Outcome((world.rank,), RankStatus.PASSED), ready=ready)
        except Exception as error:
            return outcome.report(self._link.rank, Evidence(), error, 0.0)

    def _run(self, items: list[pytest.Item], order: RunCase) -> Report:
        item, started = items[order.index], time.monotonic()
        world = item.config.stash[WORLD]
        monitor = monitor_of(world)
        if self._seed not in (None, order.seed):
            monitor.begin_pass()
        self._seed = order.seed
        evidence = item.stash[EVIDENCE] = Evidence(self._step)
        item.stash[SEED] = order.seed
        item.stash[audit.WANTED], item.stash[audit.FOUND] = order.audit, None
        torch.manual_seed(order.seed)
        self._errors, self._called = [], False
        following = items[order.index + 1] if order.index + 1 < len(items) else None
        self.unraised.begin_case()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        self._errors += self.unraised.end_case(evidence)
        while self._caveats:
            evidence.caveat(self._caveats.pop(0))
        if not self._errors and not self._called:
            self._errors.append(RuntimeError("pytest never called the check"))
        rank, device = world.rank, world.device
        try:
            devices.synchronize(device)
        except RuntimeError as error:
            self._errors = [BrokenDevice(str(error))]
        excuses = (pytest.skip.Exception, pytest.xfail.Exception)  # never hide a later failure
        first_error = min(self._errors, key=lambda e: isinstance(e, excuses), default=None)
        self._errors = []
        if errors := monitor.new_uncorrected_errors():
            evidence.require(False, errors, own=True)
        report = outcome.report(rank, evidence, first_error, time.monotonic() - started)
        ended = report.outcome
        if item.stash[SCOPE] is Scope.DEVICE and ended.ending is RankStatus.FAILED:
            ended = replace(ended, own=True)  # nothing was communicated
        measures = evidence.measures(rank, devices.model(device))
        report = replace(report, audit=item.stash[audit.FOUND])
        return replace(report, outcome=ended, measures=measures, injected=evidence.injected)

    def _step(self) -> None:
        if time.monotonic() - self._stepped_at > _SECONDS_BETWEEN_STEPS:
            self._stepped_at = time.monotonic()
            self._link.send(Stepped())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._called |= call.when == "call"
        if report.skipped and hasattr(report, "wasxfail"):
            self._errors.append(pytest.xfail.Exception(report.wasxfail))
        elif call.excinfo:
            self._errors.append(call.excinfo.value)
        elif report.failed:
            self._errors.append(pytest.fail.Exception(report.longreprtext))
        return report

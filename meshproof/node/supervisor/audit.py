"""Decides which failed cases run again under audit. Every node decides alike."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from meshproof.core.records import AuditResult, Scope
from meshproof.node.messages import RunCase
from meshproof.node.supervisor.case_monitor import LEFT, CaseResult
from meshproof.node.supervisor.coordinator import Coordinator, NodesLost

_COMPARED, _WRONG, _RIGHT = "compared", "wrong", "right"


class Audits:
    def __init__(
        self, coordinator: Coordinator, run: Callable[[RunCase], Awaitable[CaseResult]]
    ) -> None:
        self._coordinator, self._run = coordinator, run
        self._explained = False  # a bad device or link has been found, and explains mismatches

    async def follow(self, order: RunCase, scope: Scope, failed: CaseResult) -> CaseResult:
        """The result of the failed case, with what its audit found."""
        whole = failed.world_is_usable and LEFT not in failed.words
        self._explained |= whole and scope in (Scope.DEVICE, Scope.LINK)
        if self._explained or scope is not Scope.TRAINING or not whole:
            return failed
        try:
            # A check with no reference may do anything, and must not be made to do it twice.
            compared = any(report.tally and report.tally.compared for report in failed.reports)
            if not await self._coordinator.agree(*[_COMPARED] * compared):
                return failed
            again = await self._run(replace(order, audit=True))
            audits = tuple(report.audit for report in again.reports if report.audit)
            if not again.lost:
                found = any(each.result is AuditResult.WRONG_OPERATION for each in audits)
                right = any(each.result is not AuditResult.WRONG_OPERATION for each in audits)
                said = await self._coordinator.agree(*[_WRONG] * found, *[_RIGHT] * right)
                self._explained = len(said) == 2
        except NodesLost as lost:
            return replace(failed, lost=lost)
        return replace(failed, audits=audits, lost=again.lost, spoiled=not again.world_is_usable)

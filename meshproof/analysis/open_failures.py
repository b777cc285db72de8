"""What a run's failures leave for each of its nodes to pass."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from meshproof.analysis import coverage, waivers
from meshproof.core.coverage import Coverage, OpenFailure
from meshproof.core.records import Scope, Waiver
from meshproof.core.results import Case, CaseKind, Results, Status, SuspectKind, check_of
from meshproof.core.text import some_of

_MAY_MOVE_ON = re.compile("(torch|nccl|driver|runtime|python|backend|device_name|nic|provider)=")


class RunFailures:
    """One run's failed and waived cases, by the node that they point at."""

    def __init__(self, results: Results) -> None:
        self._asked = results.coverage or coverage.presumed(results)
        self._in_company = len(results.nodes) > 1
        self._ranks = results.ranks_by_node()
        node_of = {rank.rank: rank.node for rank in results.ranks}
        self._own: dict[str | None, list[Case]] = defaultdict(list)
        self._shared: list[Case] = []
        for case in results.check_cases:
            if (case.status.is_failure or case.waiver) and case.kind is not CaseKind.BASELINE:
                names = {*map(node_of.get, case.culprits), *case.faulty_nodes}
                for name in () if case.relayed else names:
                    self._own[name].append(case)
                self._shared += [case] if case.relayed or not names else []
        self._peers: dict[str, list[str]] = defaultdict(list)
        for suspect in results.suspects:
            if suspect.kind is SuspectKind.LINK and len(suspect.nodes) == 2:
                one, other = suspect.nodes
                self._peers[one].append(other)
                self._peers[other].append(one)

    def of(self, name: str) -> OpenFailure:
        """The cases that it failed by itself, or else the first that it had a part in."""
        own = [case for case in self._own.get(name, ()) if not case.waiver]
        explains = any(case.kind is CaseKind.CHECK and not case.slow for case in own)
        shared = [case for case in self._shared if not case.waiver and not explains]
        return self.of_cases(name, [*own, *shared[:1]])

    def with_links(self, name: str) -> list[OpenFailure]:
        """One for each bad link that the node is an end of."""
        failure = self.of(name)
        return [replace(failure, peer=peer) for peer in self._peers.get(name, ())] or [failure]

    def waived(self, name: str) -> list[OpenFailure]:
        cases = [case for case in (*self._own.get(name, ()), *self._shared) if case.waiver]
        if not cases:
            return []
        failure = self.of_cases(name, cases)
        # A waiver often stands for a fault in the check, which is then mended.
        return [replace(failure, needs=replace(failure.needs, checks=()))]

    def common(self, name: str) -> list[OpenFailure]:
        """Where all nodes failed alike, the repair may be in the check or the settings."""
        failure = self.of(name)
        checks = tuple(each for each in failure.checks if not each.startswith("expect::"))
        needs = replace(failure.needs, checks=(), expect=(), shared_dir=False)
        needs = replace(needs, variables=None, backend=None, max_bytes=None)
        return [replace(failure, checks=checks, needs=needs)] if checks else []

    def of_cases(self, name: str, cases: Sequence[Case]) -> OpenFailure:
        """The software may differ in a later test, and the load may not."""
        asked, ranks = self._asked, self._ranks.get(name, ())
        checks = [case for case in cases if case.kind is CaseKind.CHECK]
        families = {PurePosixPath(case.family).name for case in checks}
        communicates = not cases or any(not case.scope.is_of_one_node for case in checks)
        compared = any(case.slow or case.disputed or case.reproducers for case in checks)
        needs = Coverage(
            variables=asked.variables if communicates else None,
            device=coverage.device_of(ranks),
            backend=asked.backend if communicates else None,
            profile=asked.profile,
            selection=asked.selection,
            checks=tuple(
                file
                for file in asked.checks
                if file.digest and PurePosixPath(file.name).stem in families
            ),
            ranks_per_node=len(ranks),
            with_peers=self._in_company and (communicates or compared),
            repeats=asked.repeats,
            seconds=asked.seconds,
            max_bytes=asked.max_bytes if communicates else None,
            shared_dir=asked.shared_dir and any(case.scope is Scope.TRAINING for case in checks),
            expect=tuple(_bounds(cases)),
        )
        names = tuple(dict.fromkeys(map(name_of_check, cases)))
        return OpenFailure(names, needs, tuple(case.id for case in cases))


def _bounds(cases: Iterable[Case]) -> Iterator[str]:
    """A lower bar does not clear a node. But a version or a part may have been replaced."""
    for case in cases:
        if case.kind is CaseKind.EXPECTATION and not _MAY_MOVE_ON.match(case.name):
            yield case.name


def name_of_check(case: Case) -> str:
    """Only the cases of devices and of health have the same parameters in a world of any size."""
    if case.kind is CaseKind.EXPECTATION:
        return re.split("[<=>]", case.id)[0]
    return case.id if case.scope.is_of_one_node else check_of(case.id)


def checks_run(results: Results) -> frozenset[str]:
    """Ids count too, since a check may have had another scope before."""
    ran = (case for case in results.check_cases if case.status is not Status.SKIPPED)
    return frozenset(n for case in ran for n in (name_of_check(case), case.id, check_of(case.id)))


def is_waived(failure: OpenFailure, asked: Coverage | None) -> bool:
    granted = [Waiver(pattern, "") for pattern in (asked.waivers if asked else ())]
    return bool(failure.cases) and all(waivers.holding(granted, each, "") for each in failure.cases)


def waiver_caveat(failures: Iterable[OpenFailure]) -> str:
    """Of a qualified node, whose open failures are all waived."""
    cases = dict.fromkeys(case for failure in failures for case in failure.cases)
    return f"passed only with a waiver for {some_of(cases, 2)}" if cases else ""

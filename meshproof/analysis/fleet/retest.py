"""Which of a node's open failures a run clears, and which it adds."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from meshproof.analysis.fleet import clearing, previous, speeds
from meshproof.analysis.fleet.evidence import FleetEvidence
from meshproof.analysis.open_failures import RunFailures, is_waived
from meshproof.core.coverage import Coverage, OpenFailure
from meshproof.core.results import NodeVerdict, Results, SuspectKind


class RetestRequirements:
    def __init__(
        self,
        earlier: Results | None,
        asked: Coverage | None,
        evidence: FleetEvidence,
        departed: Collection[str],
    ) -> None:
        self._asked, self._evidence, self._departed = asked, evidence, departed
        self._failures_in = functools.cache(lambda run: RunFailures(run.results))
        nodes, ranks = previous.known(earlier), earlier.ranks_by_node() if earlier else {}
        bad = {name for name, node in nodes.items() if node.verdict.is_bad}
        self._baseline = speeds.SpeedBaseline(
            rank for name, own in ranks.items() if name not in bad for rank in own
        )
        self._open = {name: list(node.open_failures) for name, node in nodes.items()}
        for name, node in nodes.items():
            failures = self._open[name]
            lapsed = not all(is_waived(each, asked) for each in failures)
            # One that was slow once is `untested`.
            if lapsed or (node.verdict is not NodeVerdict.QUALIFIED and not failures):
                failures += clearing.of_speeds(failures, ranks.get(name, ()), self._baseline)

    def unmet(self, name: str) -> str:
        """A run that is easier than the one that the node failed says nothing of its repair."""
        binding = (each for each in self._open.get(name, ()) if not is_waived(each, self._asked))
        return next(filter(None, (self._lack(name, each) for each in binding)), "")

    def after(self, name: str) -> tuple[OpenFailure, ...]:
        """The earlier failures that this run does not clear, and its own."""
        earlier = self._open.get(name, [])
        if name not in self._evidence.of:
            return tuple(dict.fromkeys(earlier))
        if not self._evidence.fault_of(name):
            earlier = [each for each in earlier if self._lack(name, each)]
        return tuple(dict.fromkeys((*earlier, *self._found(name, earlier))))

    def _found(self, name: str, earlier: Sequence[OpenFailure]) -> Iterator[OpenFailure]:
        node, fault = self._evidence.of[name], self._evidence.fault_of(name)
        if node.member.defect and self._asked:
            yield OpenFailure((), Coverage(device=self._asked.device))
        if fault:
            for run in filter(None, (None if fault.shared else fault.run, *node.own_failures)):
                yield self._failures_in(run).of(name)
            for run, shared in self._evidence.unexplained(name):
                is_link = shared.kind is SuspectKind.LINK and len(shared.nodes) == 2
                peer = next(each for each in shared.nodes if each != name) if is_link else ""
                yield replace(self._failures_in(run).of(name), peer=peer)
        if (slow := node.slow) and not any(
            slow.metric in each.checks and each.needs.expect for each in earlier
        ):
            needs = self._failures_in(node.group_runs[0]).of_cases(name, ()).needs
            bound = (f"{slow.metric}>={slow.limit:.3g}",)
            yield OpenFailure((slow.metric,), replace(needs, with_peers=False, expect=bound))
        for run in node.group_runs:
            yield from self._failures_in(run).waived(name)
            if run in self._evidence.common and not node.member.proven:
                yield from self._failures_in(run).common(name)

    def _lack(self, name: str, failure: OpenFailure) -> str:
        if failure.peer and self._is_left_to_peer(name, failure.peer):
            failure = replace(failure, peer="")
        return clearing.lack(name, failure, self._evidence.of[name].passes, self._baseline)

    def _is_left_to_peer(self, name: str, peer: str) -> bool:
        """A fault of the other end may explain the link. That end then has to pass with this."""
        if peer in self._departed:
            return True
        answers_for_it = any(each.peer == name for each in self._open.get(peer, ()))
        return answers_for_it and peer in self._evidence.of and bool(self._evidence.fault_of(peer))

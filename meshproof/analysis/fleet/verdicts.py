"""Each node's verdict, with its evidence. Only passes qualify one, and only with nothing left."""

from collections.abc import Mapping
from dataclasses import dataclass

from meshproof.analysis.fleet.evidence import Dossier, Evidence
from meshproof.analysis.fleet.group_run import LAST_ROUND, Trial, brief
from meshproof.analysis.fleet.retest import Debts
from meshproof.core.records import Qualifying
from meshproof.core.results import Node, NodeVerdict, Status
from meshproof.core.text import counted, some_of

ALONE = "ran only alone, so network and speed were not judged"


@dataclass(frozen=True)
class Judge:
    evidence: Evidence
    asked: Qualifying
    withheld: Mapping[str, str]  # from the last round, and why
    cut_short: str  # why the rounds were not all run, if they were not
    debts: Debts  # of the nodes that the --previous run found bad

    def verdict(self, name: str) -> Node | None:
        """None for a node of the --previous run whose verdict stands."""
        dossier = self.evidence.of[name]
        if dossier.member.defect:
            return Node(name, NodeVerdict.FAILED, why=dossier.member.defect)
        if charge := self.evidence.charge(name):
            return Node(name, charge.verdict, why=charge.why)
        if dossier.member.proven:
            return None
        if lack := self._lack(dossier):
            return Node(name, NodeVerdict.UNTESTED, why=lack)
        why = "passed " + " and ".join(trial.setting(name) for trial in dossier.passes)
        for trial in dossier.trials:
            if trial.symptoms and (others := self._at_fault(trial)):
                why += f"; the failure in round {trial.round} is explained by {others}"
        return Node(name, NodeVerdict.QUALIFIED, why=why, caveat=self._caveat(dossier))

    def _lack(self, dossier: Dossier) -> str:
        """Why a node that nothing speaks against has still not qualified."""
        name, trials = dossier.member.name, dossier.trials
        if dossier.member.obstacle:
            return dossier.member.obstacle
        if common := next(filter(None, map(self.evidence.common.get, trials)), ""):
            return f"like the other nodes it fails {common}: blame the software or the settings"
        if cut := [trial for trial in trials if not trial.whole]:
            return f"the logs of {cut[0].run} are not all there"
        if self.cut_short:
            passed = f"passed {dossier.passes[0].setting(name)}; " if dossier.passes else ""
            return passed + brief(self.cut_short)
        if not dossier.passes:
            return _no_result(name, trials[-1]) if trials else "it was in no group"
        if name in self.withheld:
            return f"{self.withheld[name]} before the last round"
        for trial in _spoilt_last_rounds(dossier):
            if name in trial.spoilers or not (trial.spoilers and dossier.passed_in_company):
                return _no_result(name, trial)
        if dossier.slow:
            return f"{dossier.slow.why}, and it could not be measured again"
        if not dossier.has_endured(self.asked.duration):
            return f"it was not under load for the whole {self.asked.duration:g} s"
        if self.asked.needs_peers and not dossier.passed_in_company:
            return f"it ran only alone, and {some_of(self.asked.needs_peers)} takes two nodes"
        return self.debts.unpaid(name, self.evidence)

    def _at_fault(self, trial: Trial) -> str:
        if len(trial.spoilers) > 4:
            return counted(len(trial.spoilers), "other node")
        return some_of(name for name in sorted(trial.spoilers) if self.evidence.charge(name))

    def _caveat(self, dossier: Dossier) -> str:
        if not dossier.passed_in_company:
            return ALONE
        for trial in _spoilt_last_rounds(dossier):
            cases = trial.results.cases
            if all(case.status is Status.NOT_RUN for case in cases):
                return (
                    "passed only in small groups: the last round did not start, so neither all "
                    "links nor training in one world were tested"
                )
            unmet = [c.id for c in cases if c.status.red or c.status is Status.NOT_RUN]
            return (
                f"passed {some_of(unmet, 2) or 'all'} only in small groups, not in the last round"
            )
        return ""


def _spoilt_last_rounds(dossier: Dossier) -> list[Trial]:
    return [trial for trial in dossier.trials if trial.round == LAST_ROUND and not trial.passed]


def _no_result(name: str, trial: Trial) -> str:
    what = "never started" if name in trial.unstarted else "no result"
    return f"{what} {trial.setting(name)}: {trial.why}"

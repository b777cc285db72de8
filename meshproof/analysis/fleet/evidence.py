"""What the trials so far show against each node, and for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from meshproof.analysis.fleet.common_failures import common_faults
from meshproof.analysis.fleet.group_run import LAST_ROUND, Doubt, Trial
from meshproof.analysis.fleet.speeds import Slow, slow_nodes
from meshproof.core.records import Member
from meshproof.core.results import NodeVerdict, SuspectKind, Verdict

# In a world no larger, a few bad links or bad peers look just like the one node that they meet.
_SMALL_WORLD = 7


@dataclass(frozen=True)
class Charge:
    verdict: NodeVerdict  # failed or suspect
    why: str
    trial: Trial | None = None
    doubt: Doubt | None = None  # if it is shared with that doubt's other nodes


@dataclass
class Dossier:
    member: Member
    trials: list[Trial] = field(default_factory=list)
    guilt: list[Trial] = field(default_factory=list)
    doubts: list[tuple[Trial, Doubt]] = field(default_factory=list)
    slow: Slow | None = None

    @property
    def passes(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.passed]

    @property
    def passed_in_company(self) -> bool:
        return any(not trial.alone for trial in self.passes)

    @property
    def has_bad_device(self) -> bool:
        return any(self.member.name in trial.with_bad_device for trial in self.guilt)

    @property
    def is_proved_guilty(self) -> bool:
        """A device's wrong answer is final. Any other fault must be its own, and not go away."""
        clear = [t for t in self.guilt if len(t.guilty) == 1 or len(t.nodes) > _SMALL_WORLD]
        at_last = any(t.round == LAST_ROUND and len(t.nodes) > _SMALL_WORLD for t in clear)
        once = len(self.guilt) + len(self.doubts) == 1
        may_be_links = once and any(len(t.nodes) <= _SMALL_WORLD and t.in_network for t in clear)
        lasting = len(self.guilt) > 1 or at_last or not (self.passes or may_be_links)
        return self.has_bad_device or (bool(clear) and lasting)

    @property
    def is_end_of_a_bad_link(self) -> bool:
        return any(doubt.kind is SuspectKind.LINK for _, doubt in self.doubts)

    @property
    def fails_with_anyone(self) -> bool:
        """It is all that several failures have in common, and it never passed with another."""
        if not self.doubts or self.passed_in_company:
            return False
        # Another node's guilt may have hidden its own fault in the first round.
        failed = [set(t.nodes) for t in self.trials if t.symptoms and t.round < LAST_ROUND]
        again = any(trial.round == 2 for trial, _ in self.doubts)
        return again and len(failed) > 1 and len(set.intersection(*failed)) == 1

    def has_endured(self, duration: float) -> bool:
        timed = (trial for trial in self.trials if trial.timed and trial.whole)
        return not duration or any(t.passed or t.results.seconds_tested >= duration for t in timed)


class Evidence:
    def __init__(self, members: Sequence[Member], trials: Sequence[Trial]) -> None:
        kinds = {member.name: member.kind for member in members}
        self.trials = trials
        self.common = common_faults(trials, kinds)
        self.of = {member.name: Dossier(member) for member in members}
        self._passing_kinds = {kinds[trial.nodes[0]] for trial in trials if trial.passed}
        for trial in trials:
            self._file(trial)
        for name, slow in slow_nodes(trials, kinds).items():
            self.of[name].slow = slow
        self._own = {name: c for name, each in self.of.items() if (c := self._own_charge(each))}
        self._explained: dict[int, bool] = {}

    def _file(self, trial: Trial) -> None:
        for name in trial.nodes:
            self.of[name].trials.append(trial)
        for name in trial.sick if trial in self.common else trial.guilty:
            self.of[name].guilt.append(trial)
        if trial not in self.common:
            for doubt in trial.doubts:
                for name in doubt.nodes:
                    self.of[name].doubts.append((trial, doubt))

    def charge(self, name: str) -> Charge | None:
        """The gravest that stands. A doubt falls only when another of its nodes explains it."""
        dossier, own = self.of[name], self._own.get(name)
        slow = dossier.slow if dossier.slow and dossier.slow.confirmed else None
        if slow and not (own and own.verdict is NodeVerdict.FAILED):
            return Charge(NodeVerdict.FAILED if slow.own else NodeVerdict.SUSPECT, slow.why)
        if own:
            return own
        for trial, doubt in self.open_doubts(name):
            why = f"{trial.setting(name)}: {doubt.why}{_sequel(dossier, trial)}"
            return Charge(NodeVerdict.SUSPECT, why, trial, doubt)
        return None

    def open_doubts(self, name: str) -> list[tuple[Trial, Doubt]]:
        return [each for each in self.of[name].doubts if not self._is_explained(*each)]

    def _is_explained(self, trial: Trial, doubt: Doubt) -> bool:
        # Every node of the last round had passed before, so no earlier fault explains that one.
        if id(doubt) not in self._explained:
            earlier = trial.round < LAST_ROUND
            self._explained[id(doubt)] = earlier and not self._own.keys().isdisjoint(doubt.nodes)
        return self._explained[id(doubt)]

    def _own_charge(self, dossier: Dossier) -> Charge | None:
        name = dossier.member.name
        if dossier.guilt:
            guilt = dossier.guilt
            trial = next((each for each in guilt if name in each.with_bad_device), guilt[-1])
            why = f"{trial.setting(name)}: {trial.guilty[name]}"
            if dossier.is_proved_guilty:
                return Charge(NodeVerdict.FAILED, why, trial)
            return Charge(NodeVerdict.SUSPECT, why + _sequel(dossier, trial), trial)
        for trial, doubt in dossier.doubts:
            if trial.alone and self._convicts(dossier, trial):
                why = f"{trial.setting(name)}, as it did with others: {doubt.why}"
                return Charge(NodeVerdict.FAILED, f"failed {why}", trial)
        if dossier.fails_with_anyone:
            settings = " and ".join(t.setting(name) for t in dossier.trials if t.symptoms)
            trial, doubt = dossier.doubts[-1]
            in_network = dossier.passes or dossier.is_end_of_a_bad_link
            hint = ", so look at its network" if in_network else ""
            return Charge(NodeVerdict.SUSPECT, f"failed {settings}{hint}: {doubt.why}", trial)
        return None

    def _convicts(self, dossier: Dossier, alone: Trial) -> bool:
        """Alone there is no other node to blame, and like nodes pass, so it is not the software."""
        again = any(not t.alone and t.symptoms & alone.symptoms for t, _ in dossier.doubts)
        red = alone.results.verdict is Verdict.FAIL
        return red and again and dossier.member.kind in self._passing_kinds


def _sequel(dossier: Dossier, trial: Trial) -> str:
    if later := [each for each in dossier.passes if each.round > trial.round]:
        return f"; it did not come back {later[0].setting(dossier.member.name)}"
    return ""

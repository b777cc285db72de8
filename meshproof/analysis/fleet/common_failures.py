"""A fault that nearly every node shows is that of the software or the settings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from meshproof.analysis import health
from meshproof.analysis.fleet.group_run import Trial
from meshproof.core.results import family_of

_NEARLY_ALL = 0.9  # a few nodes may have a fault of their own that hides the common one


def common_faults(trials: Iterable[Trial], kinds: Mapping[str, str]) -> dict[Trial, str]:
    """The trials that tell nothing of their nodes, each with the symptom that all share."""
    by_kind = defaultdict(list)
    for trial in trials:
        by_kind[kinds[trial.nodes[0]]].append(trial)
    return {
        trial: symptom
        for of_kind in by_kind.values()
        if (symptom := _common_symptom(of_kind))
        for trial in of_kind
        if symptom in trial.symptoms
    }


def _may_be_software(symptom: str) -> bool:
    """A driver can be too old for the image. But what a sensor reads is the hardware's own."""
    return family_of(symptom) != health.FAMILY or symptom == health.DRIVER_CASE


def _common_symptom(trials: Sequence[Trial]) -> str:
    if any(trial.passed and not trial.alone for trial in trials):
        return ""
    shown_by: dict[str, set[str]] = defaultdict(set)
    for trial in trials:
        for symptom in filter(_may_be_software, sorted(trial.symptoms)):
            shown_by[symptom].update(trial.guilty, *(doubt.nodes for doubt in trial.doubts))
    symptom = max(shown_by, key=lambda each: len(shown_by[each]), default="")
    tested = {name for trial in trials if trial.passed or trial.symptoms for name in trial.nodes}
    if len(shown_by[symptom]) < max(2, _NEARLY_ALL * len(tested)):
        return ""
    failures = [trial for trial in trials if symptom in trial.symptoms]
    if not any(trial.passed for trial in trials):
        return symptom if len(failures) > 1 or failures[0].guilty else ""
    # Nodes pass alone. It is then the network's settings, unless a few nodes could explain it.
    most_of_one = max(Counter(name for trial in failures for name in trial.nodes).values())
    in_company_only = not any(trial.alone for trial in failures)
    return symptom if in_company_only and most_of_one < len(failures) else ""

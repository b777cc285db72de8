"""A fault that nearly every node shows lies in the software or the settings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from meshproof.analysis import health
from meshproof.analysis.fleet.group_run import GroupRun, Symptom
from meshproof.core.grouping import grouped
from meshproof.core.records import Scope

_NEARLY_ALL = 0.9  # a few nodes may have a fault of their own that hides the common one


def common_failures(runs: Iterable[GroupRun], kinds: Mapping[str, str]) -> dict[GroupRun, Symptom]:
    """The runs that say nothing of their nodes, each with the symptom that all share."""
    by_kind = grouped((kinds[run.nodes[0]], run) for run in runs)
    return {
        run: symptom
        for of_kind in by_kind.values()
        if (symptom := _common_symptom(of_kind))
        for run in of_kind
        if symptom in run.symptoms
    }


def _may_be_software(symptom: Symptom) -> bool:
    """A driver can be too old for the image. But what a sensor reads is the hardware's own."""
    return symptom.scope is not Scope.HEALTH or symptom.name == health.DRIVER_CASE


def _common_symptom(runs: Sequence[GroupRun]) -> Symptom | None:
    if any(run.passed and not run.alone for run in runs):
        return None
    shown_by: dict[Symptom, set[str]] = defaultdict(set)
    for run in runs:
        for each in filter(_may_be_software, sorted(run.symptoms)):
            shown_by[each].update(
                run.failed_nodes, *(failure.nodes for failure in run.unattributed)
            )
    symptom = max(shown_by, key=lambda each: len(shown_by[each]), default=None)
    tested = {name for run in runs if run.passed or run.symptoms for name in run.nodes}
    if not symptom or len(shown_by[symptom]) < max(2, _NEARLY_ALL * len(tested)):
        return None
    failures = [run for run in runs if symptom in run.symptoms]
    if not any(run.passed for run in runs):
        return symptom if len(failures) > 1 or failures[0].failed_nodes else None
    # Nodes pass alone. It is then the network's settings, unless a few nodes could explain it.
    most_of_one = max(Counter(name for run in failures for name in run.nodes).values())
    in_company_only = not any(run.alone for run in failures)
    return symptom if in_company_only and most_of_one < len(failures) else None

"""A fault that nearly every node shows is that of the software or the settings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from meshproof.analysis import health
from meshproof.analysis.fleet.group_run import GroupRun
from meshproof.core.results import family_of

_NEARLY_ALL = 0.9  # a few nodes may have a fault of their own that hides the common one


def common_faults(group_runs: Iterable[GroupRun], kinds: Mapping[str, str]) -> dict[GroupRun, str]:
    """The trials that tell nothing of their nodes, each with the symptom that all share."""
    by_kind = defaultdict(list)
    for group_run in group_runs:
        by_kind[kinds[group_run.nodes[0]]].append(group_run)
    return {
        group_run: symptom
        for of_kind in by_kind.values()
        if (symptom := _common_symptom(of_kind))
        for group_run in of_kind
        if symptom in group_run.symptoms
    }


def _may_be_software(symptom: str) -> bool:
    """A driver can be too old for the image. But what a sensor reads is the hardware's own."""
    return family_of(symptom) != health.FAMILY or symptom == health.DRIVER_CASE


def _common_symptom(group_runs: Sequence[GroupRun]) -> str:
    if any(group_run.passed and not group_run.alone for group_run in group_runs):
        return ""
    shown_by: dict[str, set[str]] = defaultdict(set)
    for group_run in group_runs:
        for symptom in filter(_may_be_software, sorted(group_run.symptoms)):
            shown_by[symptom].update(
                group_run.failed_nodes, *(doubt.nodes for doubt in group_run.doubts)
            )
    symptom = max(shown_by, key=lambda each: len(shown_by[each]), default="")
    tested = {
        name
        for group_run in group_runs
        if group_run.passed or group_run.symptoms
        for name in group_run.nodes
    }
    if len(shown_by[symptom]) < max(2, _NEARLY_ALL * len(tested)):
        return ""
    failures = [group_run for group_run in group_runs if symptom in group_run.symptoms]
    if not any(group_run.passed for group_run in group_runs):
        return symptom if len(failures) > 1 or failures[0].failed_nodes else ""
    # Nodes pass alone. It is then the network's settings, unless a few nodes could explain it.
    most_of_one = max(Counter(name for group_run in failures for name in group_run.nodes).values())
    in_company_only = not any(group_run.alone for group_run in failures)
    return symptom if in_company_only and most_of_one < len(failures) else ""

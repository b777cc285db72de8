"""What several reports say in the same words."""

import re
import shlex

from meshproof.results import Case, Results, Suspect
from meshproof.text import name_ranks, one_line, some_of

_KEYWORD = re.compile(r"[\w:+\-.\[\]\\/]+")  # what pytest's -k takes as one word


def verdict_line(results: Results) -> str:
    """Without the verdict itself."""
    return one_line("; ".join((results.reason, *results.caveats)), 1400)


def suspect_name(suspect: Suspect) -> str:
    if suspect.ranks:
        return one_line(f"{name_ranks(suspect.ranks)} on {some_of(suspect.nodes)}")
    return one_line(f"{suspect.kind.value} {' - '.join(suspect.nodes)}")


def cause(case: Case, results: Results) -> str:
    """The case's message, and the nodes of its culprits."""
    culprits = set(case.culprits)
    nodes = dict.fromkeys(rank.node for rank in results.ranks if rank.rank in culprits)
    return one_line(case.message + (f" [on {some_of(nodes)}]" if nodes else ""), 1400)


def again(case: Case, results: Results) -> str:
    """The command that runs one case again, or nothing if no runner made this run."""
    keyword = _KEYWORD.match(case.id)
    if not results.command or not keyword:
        return ""
    seed = case.seed if case.seed is not None else results.seed
    return one_line(
        shlex.join([*results.command, *([f"--seed={seed}"] if seed else []), "-k", keyword[0]]),
        4000,
    )


def evidence(case: Case, results: Results) -> str:
    """All that there is to say of a red case, after its cause."""
    command = again(case, results)
    return "\n".join(filter(None, [case.detail, command and f"again: {command}"]))


def margin(case: Case) -> str:
    if case.error is None or case.bound is None:
        return ""
    return f"error {case.error:.1e}, limit {case.bound:.1e}"

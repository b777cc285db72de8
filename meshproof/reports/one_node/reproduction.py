"""The one command that shows a node's fault again on that machine, with no cluster."""

import contextlib
import shlex
from collections.abc import Sequence

from meshproof.analysis.findings import Finding, Level
from meshproof.analysis.findings.steps import is_of_network
from meshproof.analysis.open_failures import name_of_check
from meshproof.analysis.rerun_command import OF_REPEATS, keyword_of, own_checks
from meshproof.core import expectations
from meshproof.core.observations import FailureMode, Observation
from meshproof.core.redaction import safe_to_show
from meshproof.core.results import CaseKind, Rank, Results, check_of

_OF_THE_TEST = ("--device=", "--backend=", "--max-bytes=", "--case-timeout=")
_TAKE_A_PEER = (
    *(FailureMode.WRONG_DATA, FailureMode.UNREACHABLE, FailureMode.SLOW_DATA),
    *(FailureMode.LIBRARY_ERROR, FailureMode.FAILS_WITH_PEERS, FailureMode.TIED_VOTE),
)
_ONE_SIDE = "This may take a second machine to show. On this one alone, this tests its own side:"
_REPRODUCES = "To reproduce it on this machine:"
_TESTS = "To test this machine again:"


def of(results: Results, found: Sequence[Finding], ranks: Sequence[Rank]) -> tuple[str, str]:
    """What the command does, and the command."""
    first = next((each for each in found if each.level.is_failure), None)
    seen = first and (first.seen or Observation(FailureMode.FAILED_CHECK, first.cases))
    parts = ["meshproof", "run", "--on=local", "--nodes=1", *_setup(results, ranks)]
    if not first or not seen:
        return _TESTS, _on_its_devices(parts, ranks)
    parts += [f"--seed={seed}"] if (seed := seen.seed or results.seed) else []
    takes_a_peer = _is_between_nodes(seen) or (seen.mode in _TAKE_A_PEER and not first.ranks)
    if seen.limit and not takes_a_peer:  # it may have no peer here to be slower than
        parts.append(f"--expect={seen.metric}>={seen.limit:.3g}")
    if not takes_a_peer:
        parts += _selection(results, seen)
    sure = first.level is Level.FAULT and bool(first.cases or seen.limit)
    does = _ONE_SIDE if takes_a_peer else _REPRODUCES if sure else _TESTS
    return does, _on_its_devices(parts, ranks)


def of_script(file_name: str, ranks: Sequence[Rank]) -> tuple[str, str]:
    parts = ["python", file_name]  # it names its device, by the number that the job gave it
    from_zero = all(rank.device == f"cuda:{n}" for n, rank in enumerate(ranks))
    command = _on_its_devices(parts, ranks) if from_zero else shlex.join(parts)
    return "To reproduce it on this machine, with nothing but torch:", command


def _on_its_devices(parts: Sequence[str], ranks: Sequence[Rank]) -> str:
    """Unless the job had the machine's first GPUs, the command alone would test other ones."""
    elsewhere = any(r.facts.get("gpu_index", str(n)) != str(n) for n, r in enumerate(ranks))
    uuids = list(dict.fromkeys(rank.facts.get("device_uuid", "") for rank in ranks))
    if elsewhere and all(uuid.startswith("GPU-") for uuid in uuids):
        return f"CUDA_VISIBLE_DEVICES={shlex.quote(','.join(uuids))} {shlex.join(parts)}"
    return shlex.join(parts)


def _is_between_nodes(seen: Observation) -> bool:
    if seen.mode is FailureMode.EXPECTATION and seen.cases:
        with contextlib.suppress(ValueError):
            return expectations.parse(seen.cases[0].partition("::")[2]).between_nodes
    return is_of_network(seen)


def _setup(results: Results, ranks: Sequence[Rank]) -> list[str]:
    parts = [f"--ranks-per-node={len(ranks)}"] * bool(ranks)
    parts += [f"--profile={results.profile}"] * bool(results.profile)
    parts += ["--device=cpu"] * any(rank.on_cpu for rank in ranks)
    for part in results.command:
        name, _, value = part.removeprefix("--env=").partition("=")
        is_tuning = part.startswith("--env=") and value != "..." and safe_to_show(name, value)
        parts += [part] * (is_tuning or part.startswith((*_OF_THE_TEST, *OF_REPEATS)))
    return list(dict.fromkeys(parts))


def _selection(results: Results, seen: Observation) -> list[str]:
    if not seen.cases:
        return []
    case_id = seen.cases[0]
    case = next((each for each in results.cases if each.id == case_id), None)
    if seen.mode is FailureMode.EXPECTATION or (case and case.kind is CaseKind.EXPECTATION):
        return [f"--expect={case_id.partition('::')[2]}"]
    if seen.mode is FailureMode.HEALTH:  # a reading after the load needs that load
        return []
    keyword = keyword_of(name_of_check(case) if case else check_of(case_id))
    return [*own_checks(case_id, results), *["-k", keyword] * bool(keyword)]

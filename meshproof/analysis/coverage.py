"""Whether one test covers another.

It is the one rule for both questions that an earlier verdict raises: whether a pass stands for what
is asked now, and whether a new pass is hard enough to clear a failure.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from meshproof.analysis import expectation_cases
from meshproof.core.coverage import Coverage
from meshproof.core.expectations import Expectation
from meshproof.core.options import spelled
from meshproof.core.results import Rank, Results, Status
from meshproof.core.text import counted, one_line, some_of

CPU, ACCELERATOR = "cpu", "accelerator"

# For each profile, those that have all of it.
_HARDER = dict.fromkeys(("gate", "smoke", "standard"), ("standard", "burn-in"))
_LEAST_DEFAULT_BYTES = 16 << 20  # no profile's largest message is smaller


def shortfall(done: Coverage, wanted: Coverage, ranks: Sequence[Rank] = ()) -> str:
    """How `done` falls short, in words that follow "it has not passed". Empty if it covers all.

    What the node's `ranks` recorded can meet an expectation that `done` was not held to."""
    gaps = [*_of_software(done, wanted), *_of_cases(done, wanted), *_of_load(done, wanted)]
    unmet = [each for each in wanted.expect if each not in done.expect]
    gaps += (f"with --expect {each}" for each in unmet if not _is_shown(each, ranks))
    return one_line(some_of(gaps, 4), 400)


def _of_software(done: Coverage, wanted: Coverage) -> Iterator[str]:
    names = {"launcher": "--on", "image": "the image", "image_digest": "the image"}
    for field, name in (names | {"meshproof": "meshproof"}).items():
        if (value := getattr(wanted, field)) and value != getattr(done, field):
            yield f"with {name} {value}"
    if wanted.torch and not Expectation("torch", "=", wanted.torch).holds_for(done.torch):
        yield f"with torch {wanted.torch}"
    if wanted.variables is not None and wanted.variables != done.variables:
        added = [each for each in wanted.variables if each not in (done.variables or ())]
        yield f"with {some_of(added)}" if added else f"without {some_of(done.variables or ())}"
    if wanted.device and wanted.device != done.device:
        yield f"on its {wanted.device}"
    if wanted.backend is not None and wanted.backend != done.backend:
        yield f"with --backend {wanted.backend}" if wanted.backend else "without --backend"


def _of_cases(done: Coverage, wanted: Coverage) -> Iterator[str]:
    if wanted.profile and done.profile not in (wanted.profile, *_HARDER.get(wanted.profile, ())):
        yield f"with --profile {wanted.profile}"
    if wanted.selection is not None and done.selection not in ("", wanted.selection):
        yield f"with {wanted.selection or 'all cases'}"
    for file in wanted.checks:
        if not file.digest or file not in done.checks:
            known = any(file.name == each.name for each in done.checks)
            yield f"with {'the same ' * known}--checks {file.name}"
    if wanted.shared_dir and not done.shared_dir:
        yield "with --shared-dir"


def _of_load(done: Coverage, wanted: Coverage) -> Iterator[str]:
    if done.ranks_per_node < wanted.ranks_per_node:
        yield f"with {counted(wanted.ranks_per_node, 'rank')} per node"
    if wanted.every_device and not done.every_device:
        yield "with the default --ranks-per-node"
    if wanted.with_peers and not done.with_peers:
        yield "together with another node"
    ends = {
        f"--duration {spelled(wanted.seconds)}": (done.seconds, wanted.seconds),
        f"--repeat {wanted.repeats}": (done.repeats, wanted.repeats),
    }
    asked = {flag: has >= needs for flag, (has, needs) in ends.items() if needs}
    if asked and not any(asked.values()):
        yield f"with {' or '.join(asked)}"
    if wanted.max_bytes == 0 and done.max_bytes != 0:
        yield "without --max-bytes"
    elif wanted.max_bytes and (done.max_bytes or _LEAST_DEFAULT_BYTES) < wanted.max_bytes:
        yield f"with --max-bytes {wanted.max_bytes}"


def _is_shown(expectation: str, ranks: Sequence[Rank]) -> bool:
    """A rank keeps only the lowest value of a metric, which cannot show an upper bound."""
    (case,) = expectation_cases.cases([expectation], ranks)
    return case.status is Status.PASSED and "<=" not in expectation


def reached(asked: Coverage, results: Results, ranks: Sequence[Rank]) -> Coverage:
    """What one run came to on the node that has these ranks."""
    devices = max((rank.accelerators for rank in ranks), default=0)
    return replace(
        asked,
        image_digest=only(rank.image_digest for rank in ranks),
        torch=only(rank.facts.get("torch", "") for rank in ranks) or asked.torch,
        device=device_of(ranks) or asked.device,
        ranks_per_node=len(ranks),
        every_device=asked.every_device or 0 < devices <= len(ranks),
        with_peers=len(results.nodes) > 1,
        repeats=results.repeats,
        seconds=results.seconds_tested,
    )


def presumed(results: Results) -> Coverage:
    """What a run that does not say so was asked for, going by what it did."""
    first = results.seed or 0
    latest = max((case.seed - first + 1 for case in results.cases if case.seed), default=0)
    if latest > max(1, results.repeats):  # it was cut short, or is a fleet where none qualified
        return Coverage(profile=results.profile, repeats=latest)
    if results.repeats < 2:
        return Coverage(profile=results.profile)
    seconds = float(int(results.seconds_tested))
    return Coverage(profile=results.profile, repeats=results.repeats, seconds=seconds)


def device_of(ranks: Iterable[Rank]) -> str:
    return only(CPU if rank.on_cpu else ACCELERATOR for rank in ranks)


def only(values: Iterable[str]) -> str:
    """The one value that all have, if there is one."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else ""

"""`--quarantine`: which nodes to keep work off, and which to let back in."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from meshproof.analysis.fleet import labels, previous
from meshproof.analysis.fleet.clearing import is_excused
from meshproof.analysis.fleet.labels import Label
from meshproof.core.records import QuarantineApplied
from meshproof.core.results import Node, NodeVerdict, Results
from meshproof.core.text import counted, some_of

TAINT = "meshproof/failed:NoSchedule"

_SHARE = 10  # by default, one node in so many


@dataclass(frozen=True)
class Standing:
    """A node as the cluster has it."""

    mark: Label | None = None  # meshproof's own, with the failures that the node has to clear
    held: bool = False  # someone else has cordoned or drained it


@dataclass(frozen=True)
class Decision:
    mark: dict[str, Label] = field(default_factory=dict)  # new marks, and those that fail again
    lift: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


def marks(standings: Mapping[str, Standing]) -> dict[str, Label]:
    return {name: each.mark for name, each in standings.items() if each.mark}


def decide(
    results: Results,
    members: Collection[str],
    fleet: Collection[str],
    before: Mapping[str, Standing],
    now: Mapping[str, Standing],
    most: int | None,
    reasons: Mapping[str, str],
) -> Decision:
    """The results must have heeded the marks of `before`, which is the run's start.

    Only `members` change. The limit is on the marks of the whole `fleet`, old and new.
    `reasons` say more plainly than a node's `why` what is wrong with it."""
    old, current = marks(before), marks(now)
    new, renewed, lift, held, waived = {}, {}, list[str](), [], list[str]()
    told = (replace(node, why=reasons.get(node.name, node.why)) for node in results.nodes)
    for node in (node for node in told if node.name in members and node.name in now):
        name = node.name
        stored = labels.read(name, current.get(name))
        unchanged = current.get(name) == old.get(name)
        due = not stored and node.verdict is NodeVerdict.FAILED
        # A mark that went during the run was lifted by someone who knows more than an old verdict.
        due &= unchanged or previous.is_fresh(node, results)
        passed = stored and unchanged and node.verdict is NodeVerdict.QUALIFIED
        if now[name].held:
            held += [name] if due or passed else []
        elif due:
            new[name] = labels.label_of(node)
        elif stored and passed:
            excused = any(is_excused(each, node.open_failures) for each in stored.open_failures)
            (waived if excused else lift).append(name)
        elif stored and node.verdict.is_bad and previous.is_fresh(node, results):
            failures = (*(() if unchanged else stored.open_failures), *node.open_failures)
            again = replace(node, open_failures=tuple(dict.fromkeys(failures)))
            renewed[name] = labels.label_of(again)
    remarks = []
    for names in (fleet, now):  # or runs on a few nodes each could mark the whole cluster
        limit = max(1, len(names) // _SHARE) if most is None else most
        staying = sum(name in current for name in names) - len(lift)
        if new and len(new) + staying > limit:
            remarks.append(_over_the_limit(list(new), staying, limit))
            new = {}
    if held:
        remarks.append(f"someone else has cordoned or drained {some_of(held, 4)}: left as it is")
    if waived:
        remarks.append(f"a waiver does not lift the quarantine of {some_of(waived, 4)}")
    return Decision(new | renewed, tuple(lift), tuple(remarks))


def _over_the_limit(names: Sequence[str], staying: int, limit: int) -> str:
    already = f", with {staying} in quarantine already," * bool(staying)
    return (
        f"no node was quarantined, since {counted(len(names), 'failed node')}{already} would pass "
        f"the limit of {limit}. Look for a common cause, or raise --max-quarantine"
    )


def with_marks(node: Node, applied: QuarantineApplied) -> Node:
    return replace(node, quarantined=node.name in applied.marked or node.name in applied.kept)


def caveats(applied: QuarantineApplied) -> list[str]:
    told = {
        "quarantined": applied.marked,
        "back in service": applied.lifted,
        "still in quarantine": applied.kept,
    }
    done = (f"{what}: {some_of(names, 4)}" for what, names in told.items() if names)
    return [*done, *applied.remarks]

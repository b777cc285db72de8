"""Reads what meshproof 0.1.0 stored in sentences and in the names of files, into today's fields.

It works on JSON data, before that becomes a record or `Results`. Today's code writes every field,
so only a missing one is filled in. The strings here are frozen.
"""

import re
from typing import Any

Data = dict[str, Any]

_SCOPES = {"device": "device", "fabric": "link"}  # by family

_INJECTED = "planted: "
_TRIGGERED = "the fault struck"
_DUE = "the fault must strike in this case"
_CAUGHT_BY, _MISSED_BY = "caught by ", "missed by "

MUST_PASS = "to be cleared, it must pass "  # still written, since that release reads nothing else
_UNNAMED = "node rank "
_NOT_TESTED_AGAIN = re.compile(r"(\S+): (.*?); not tested again: ", re.DOTALL)
_CARRIED = "had qualified by"
_CARRIED_PASSES = re.compile(rf"(\d{{1,9}}) nodes? {_CARRIED}")
_ON_OTHER_TERMS = " under "
_ODD_VERSION = re.compile(r"(torch|driver|nccl) is .* on .*, but .* on the rest")

_LONGEST_WHY = 2000
_AGAIN = re.compile(r"wrong in (\d{1,3}) of (\d{1,3}) more runs")
_SUSPECTED = re.compile(
    r"(?:in round \d+[^:]*: )?(?:(\S+::\S+): )?(?:slower than its peers: |slow: )?"
    r"(.*?)(?: \(ranks? [\d, -]+\))?(?:, and \d+ more cases?)?",
    re.DOTALL,
)
_MODES = {
    "wrong_result": _AGAIN.pattern,
    "expectation": r"(^|: )expect::",
    "slow": r"^slow: |: slower than its peers: ",
    "wrong_data": r": data arrives wrong (between|on most)",
    "slow_data": r": slow (between|on most)",
    "unreachable": r": no data gets through |\S+ and \S+ cannot connect: ",
    "hang": r": ranks? [\d, -]+ (hung|never joined) ",
    "crash": r": ranks? [\d, -]+ (raised|was killed|exited) ",
    "lost": r"\S+ (went silent: |is cut off from |was killed|exited with)",
}


def upgrade_record(stored_name: str, record: Data) -> Data:
    """For old logs, and for the nodes of an old image."""
    if stored_name == "Plan" and "scopes" not in record:
        return record | {"scopes": [_scope(case) for case in _items(record, "cases", str)]}
    if stored_name == "CaseEnded" and "injected" not in record:
        name = _text(record, "case").rpartition("+")[2]
        for outcome in _items(record, "outcomes", dict):
            _fill(outcome, {"recurrence": _recurrence(_text(outcome, "message"))})
        return record | {"injected": _injected(name, record)}
    return record


def took_over_passes(caveats: tuple[str, ...]) -> bool:
    """That release did not say of which nodes, or when they were tested."""
    return any(_CARRIED in caveat for caveat in caveats)


def upgrade_results(results: Data) -> Data:
    """For a results.json, and for the earlier results that a fleet's log holds."""
    if "departed" in results:
        return results
    cases = {_text(case, "id"): case for case in _items(results, "cases", dict)}
    for case in _items(results, "cases", dict):
        _fill(case, _case_fields(case, results))
    of_setup = _setup_caveats(results)
    for node in _items(results, "nodes", dict):
        _fill(node, _node_fields(node, cases.get(f"nodes::{_text(node, 'name')}", {})))
        _fill(node, {"setup_caveats": of_setup if node.get("verdict") == "qualified" else []})
    for suspect in _items(results, "suspects", dict):
        _fill(suspect, {"observed": [_observed(suspect, cases)]})
    return results


def carried_passes(caveats: tuple[str, ...]) -> int:
    """How many of a fleet's passes were those of --previous. Its nodes do not say which."""
    return sum(int(found[1]) for found in map(_CARRIED_PASSES.match, caveats) if found)


def _observed(suspect: Data, cases: dict[str, Data]) -> Data:
    why = _text(suspect, "why")[:_LONGEST_WHY]
    found = _SUSPECTED.fullmatch(why)
    case, text = found.groups("") if found else ("", why)
    shared = suspect.get("kind") == "node" and len(_items(suspect, "nodes", str)) > 1
    mode = next((mode for mode, words in _MODES.items() if re.search(words, why)), "failed_check")
    if (
        mode == "failed_check"
        and suspect.get("kind") == "rank"
        and cases.get(case, {}).get("relayed")
    ):
        mode = "saw_it_first"
    named = {"mode": "unexplained" if shared else mode, "cases": [case] * bool(case)}
    return named | {"text": text, "recurrence": _recurrence(why)}


def _recurrence(message: str) -> Data | None:
    found = _AGAIN.search(message)
    return {"failed": 1 + int(found[1]), "tried": 1 + int(found[2])} if found else None


def _case_fields(case: Data, results: Data) -> Data:
    case_id = _text(case, "id")
    family, _, name = case_id.partition("::")
    if family == "faults" and results.get("selftest"):
        caught_by = _notes_after(_CAUGHT_BY, case)
        return {"kind": "fault", "injected": _injected(name, case), "caught_by": caught_by}
    if family == "nodes" and results.get("of_fleet"):
        return {"kind": "node"}
    if family == "expect":
        return {"kind": "expectation"}
    if case_id == "baseline::no_regression":
        return {"kind": "baseline"}
    return {"scope": _scope(case_id)}


def _node_fields(node: Data, its_case: Data) -> Data:
    found = _NOT_TESTED_AGAIN.match(_text(node, "why"))
    return {
        "must_pass": _notes_after(MUST_PASS, its_case),
        "carried_from": found
        and {"run": found[1], "verdict": node.get("verdict"), "why": found[2]},
        "unnamed": _text(node, "name").startswith(_UNNAMED),
    }


def _setup_caveats(results: Data) -> list[str]:
    of_nodes = {_text(node, "caveat") for node in _items(results, "nodes", dict)} - {""}

    def lasts(caveat: str) -> bool:
        if _CARRIED in caveat:
            return _ON_OTHER_TERMS in caveat
        return not _ODD_VERSION.fullmatch(caveat) and not caveat.endswith(tuple(of_nodes))

    return list(filter(lasts, _items(results, "caveats", str)))


def _scope(case_id: str) -> str:
    return _SCOPES.get(case_id.partition("::")[0], "training")


def _injected(name: str, case: Data) -> Data | None:
    if not (effects := _notes_after(_INJECTED, case)):
        return None
    notes = case["notes"]
    # A fault's own case has no note that it triggered, but it says who caught or missed it.
    triggered = _TRIGGERED in notes or any(_notes_after(s, case) for s in (_CAUGHT_BY, _MISSED_BY))
    return {"name": name, "effect": effects[0], "due": _DUE in notes, "triggered": triggered}


def _notes_after(start: str, case: Data) -> list[str]:
    notes = _items(case, "notes", str)
    return [note.removeprefix(start) for note in notes if note.startswith(start)]


def _fill(data: Data, fields: Data) -> None:
    data.update(fields | data)


# Data of the wrong type is passed over here, and is refused when the types are checked.
def _items(data: Data, key: str, kind: type) -> list[Any]:
    found = data.get(key)
    return [item for item in found if isinstance(item, kind)] if isinstance(found, list) else []


def _text(data: Data, key: str) -> str:
    found = data.get(key)
    return found if isinstance(found, str) else ""

"""The one table: a row for each stage, and under it a row for each family."""

from dataclasses import dataclass

from tests.gpu.running import Ended
from tests.gpu.stages import Stage
from tests.gpu.verdicts import RED

_WORDS = ("stage", "verdict", "device", "torch", "back end")
_FIGURES = ("ranks", "passed", "skipped", "known", "failed", "seconds")
_ERRORS = ("worst error", "tolerance", "used")
_COLUMNS = (*_WORDS, *_FIGURES, *_ERRORS)


@dataclass(frozen=True)
class Row:
    stage: Stage
    ended: Ended | None  # if it was started
    flaws: list[str]


def render(rows, device):
    lines = [dict(zip(_COLUMNS, _COLUMNS, strict=True))]
    for row in rows:
        lines += _lines_of(row, device)
    widths = {name: max(len(str(line.get(name, ""))) for line in lines) for name in _COLUMNS}
    text = [
        "  ".join(
            format(line.get(name, ""), f"{'<' if name in _WORDS else '>'}{width}")
            for name, width in widths.items()
        ).rstrip()
        for line in lines
    ]
    return "\n".join([*text, "", *_conclusion(rows, device)]) + "\n"


def _lines_of(row, device):
    line = {"stage": row.stage.name, "verdict": "WRONG" if row.flaws else "right"}
    if row.ended:
        line["seconds"] = round(row.ended.seconds)
    if not row.ended or not (results := row.ended.results):
        return [line]
    ranks, cases = results["ranks"], results["cases"]
    line |= {"ranks": len(ranks), **_counts(cases), **(_software(ranks[0]) if ranks else {})}
    if device.is_standin and line.get("device") == device.name:
        line["device"] = "STAND-IN, no GPU"
    families = {}
    for case in () if row.stage.injected else cases:
        families.setdefault(case["id"].partition("::")[0], []).append(case)
    return [line, *(_family(name, its) for name, its in families.items())]


def _software(rank):
    facts = rank["facts"]
    version = facts.get("backend_version", "")
    version = version if version[:1].isdigit() else ""  # or it is torch's own
    return {
        "device": facts.get("device_name", rank["device"]),
        "torch": facts.get("torch", ""),
        "back end": f"{facts.get('backend', '')} {version}".strip(),
    }


def _counts(cases):
    statuses = ["failed" if case["status"] in RED else case["status"] for case in cases]
    return {name: statuses.count(name) for name in ("passed", "skipped", "known", "failed")}


def _family(name, cases):
    line = {"stage": f"  {name}", **_counts(cases)}
    line["seconds"] = round(sum(case["seconds"] for case in cases))
    # A known fault of torch's is beyond its bound by design.
    compared = [c for c in cases if c["error"] is not None and c["status"] != "known"]
    if worst := max(compared, key=_share, default=None):
        figures = (f"{worst['error']:.1e}", f"{worst['bound']:.1e}", f"{_share(worst):.1%}")
        line |= zip(_ERRORS, figures, strict=True)
    return line


def _share(case):
    """Cases have tolerances of their own, so the worst is the one that comes nearest to its."""
    return case["error"] / case["bound"]


def _conclusion(rows, device):
    if any(row.stage.exit_code for row in rows):
        yield "Cases fail on purpose in hang and crash, which are right if they name the culprit."
    where = "the stand-in, which is no evidence about any GPU" if device.is_standin else device.name
    if wrong := [row.stage.name for row in rows if row.flaws]:
        yield f"FAIL on {where}: a wrong result in {', '.join(wrong)}"
    else:
        yield f"PASS on {where}: the right result in {', '.join(row.stage.name for row in rows)}"

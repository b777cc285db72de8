"""Whether a stage got its right result. Each function lists what is wrong, or nothing."""

import re

RED = ("failed", "error", "not_run")
CULPRIT = 3  # the last rank, as in tests/staged/gpu_troubles.py

_DEVICE_ERROR = re.compile(r"device-side assert|out of bounds|HIP error|HSA_STATUS_ERROR")


def of_stage(stage, device, ended):
    flaws = [ended.cut_short] if ended.cut_short else []
    if not (results := ended.results):
        return [*flaws, f"it left no results, and exited with {ended.code}: {ended.last_words}"]
    if not flaws and ended.code != stage.exit_code:
        flaws.append(f"it exited with {ended.code}, not {stage.exit_code}: {results['reason']}")
    flaws += [f"the run was not whole: {problem}" for problem in results["problems"]]
    return flaws + _on_one_device(results["ranks"], stage.ranks, device) + stage.flaws(results)


def _on_one_device(ranks, wanted, device):
    used = [rank["device"] for rank in ranks]
    if used == [f"{device.kind}:0"] * wanted:
        return []
    return [f"its ranks were on {used}, where {wanted} should be on {device.kind}:0"]


def passed(needed, results):
    """Nothing is red, and for each of the `needed` prefixes a case passed and was not skipped."""
    cases = results["cases"]
    good = [case["id"] for case in cases if case["status"] == "passed"]
    return [
        *(_described(case) for case in cases if case["status"] in RED),
        *(f"nothing passed in {n}" for n in needed if not any(c.startswith(n) for c in good)),
    ]


def hangs_are_pinned(timeout, results):
    def hung(case):  # and did not just raise, which would name the same rank
        return case["seconds"] >= timeout

    return [
        *_pinned(results, "test_hang[synchronize-{}]", hung),
        *_pinned(results, "test_hang[all_reduce-{}]", hung),
    ]


def crash_is_pinned(results):
    def met_the_error(case):
        return _DEVICE_ERROR.search(case["message"] + case["detail"])

    return _pinned(results, "test_crash[{}]", met_the_error)


def _pinned(results, name, as_staged):
    cases = {case["id"].partition("::")[2]: case for case in results["cases"]}
    triggered, after = (cases.get(name.format(turn)) for turn in ("strike", "healthy"))
    if not triggered or not after:
        return [f"{name.format('...')} was not in the plan"]
    flaws = []
    if triggered["status"] != "error" or not as_staged(triggered):
        flaws.append(f"the trouble was not the staged one: {_described(triggered)}")
    elif triggered["culprits"] != [CULPRIT]:
        flaws.append(
            f"the culprits are {triggered['culprits']}, not [{CULPRIT}]: {_described(triggered)}"
        )
    if after["status"] != "passed":
        flaws.append(f"the run did not recover: {_described(after)}")
    return flaws


def _described(case):
    return f"{case['id']} {case['status']}: {case['message']}".removesuffix(": ")

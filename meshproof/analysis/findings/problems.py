"""What was seen of a part, in plain words."""

from meshproof.core.observations import FailureMode, Observation
from meshproof.core.records import Location, Phase
from meshproof.core.results import EarlierVerdict, check_of

# By a piece of the operation's name. Layers have a backward pass of their own.
_LAYERS = {
    "attention": "attention",
    "conv": "a convolution",
    "_norm": "a normalization",
    "softmax": "softmax",
    "embedding": "an embedding",
    "loss": "the loss",
    **dict.fromkeys(("silu", "gelu", "relu", "tanh", "sigmoid"), "an activation"),
}
_OPERATIONS = {
    **dict.fromkeys(("mm", "addmm", "bmm", "baddbmm", "_scaled_mm", "mv"), "a matrix product"),
    **dict.fromkeys(("sum", "mean", "cumsum"), "a sum"),
    **dict.fromkeys(("copy", "_to_copy", "clone", "cat"), "a copy"),
    "add": "an addition",
    "mul": "a multiplication",
    "div": "a division",
}
_PHASES = {
    Phase.FORWARD: "the forward pass",
    Phase.BACKWARD: "the backward pass",
    Phase.UPDATE: "the optimizer's step",
}
_OF_CHECKS = {
    "device::test_matmul": "wrong arithmetic in a matrix product",
    "device::test_matmul_throughput": "wrong arithmetic in a matrix product under load",
    "health::test_after_load": "wrong arithmetic in a matrix product under load",
    "device::test_attention": "wrong arithmetic in attention",
    "device::test_memory": "wrong bits in its memory",
    "device::test_memory_bandwidth": "wrong bits in a copy within its memory",
    "device::test_copies": "wrong bits in a copy to and from the host",
    "device::test_host_bandwidth": "wrong bits in a copy from the host",
}
_OF_MODES = {
    FailureMode.HEALTH: "{text}",
    FailureMode.CLUSTER: "{text}",
    FailureMode.LOST: "{text}",
    FailureMode.WRONG_DATA: "data arrives wrong",
    FailureMode.UNREACHABLE: "no data gets through",
    FailureMode.LIBRARY_ERROR: "{text}",
    FailureMode.CRASH: "broke off {case}{said}",
    FailureMode.HANG: "hung in {case} while the others waited",
    FailureMode.FAILED_CHECK: "failed {case}{said}",
    FailureMode.SLOW: "slower than its peers{said}",
    FailureMode.SLOW_DATA: "slower than like links",
    FailureMode.EXPECTATION: "does not meet --expect {name}",
    FailureMode.TIED_VOTE: "like devices disagree on {operation}, with no majority",
    FailureMode.FAILS_WITH_PEERS: "fails {case} with every partner",
    FailureMode.SAW_IT_FIRST: "failed {case} first, but may only have been sent wrong values",
    FailureMode.UNEXPLAINED: "failed {case} together, and nothing singles out a part",
}


def of(seen: Observation) -> str:
    case = seen.cases[0] if seen.cases else "the test"
    if seen.mode is not FailureMode.WRONG_RESULT:
        what = _OF_MODES[seen.mode].format(
            case=case,
            name=case.partition("::")[2],
            text=seen.text,
            said=f": {seen.text}" * bool(seen.text),
            operation=operation(seen.location) or "their results",
        )
    elif named := operation(seen.location):
        what = f"wrong arithmetic in {named}"
    else:
        what = _OF_CHECKS.get(check_of(case), f"wrong arithmetic in {case}")
    times = seen.recurrence
    return f"{what.rstrip('.')}, {times.failed} of {times.tried} times" if times else what


def dated(what: str, earlier: EarlierVerdict) -> str:
    when = f"on {earlier.tested[:10]}" if earlier.tested else "by an earlier run"
    return f"{what} (found {when}, and not cleared since)"


def operation(at: Location | None) -> str:
    """`attention's backward pass`, or `a matrix product of the forward pass`."""
    if not at or not at.operation:
        return ""
    name = at.operation.rpartition(".")[2].removesuffix("_")
    layer = next((words for piece, words in _LAYERS.items() if piece in name), "")
    if layer and at.phase in (Phase.FORWARD, Phase.BACKWARD):
        return f"{layer}'s {at.phase.value} pass"
    words = layer or _OPERATIONS.get(name, at.operation)
    return f"{words} of {_PHASES[at.phase]}" if at.phase else words

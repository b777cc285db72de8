"""When a GPU's readings fail it, and when they only warn. The manual gives the sources."""

from collections.abc import Callable, Iterator

from meshproof.core.measurements import Finding
from meshproof.core.text import counted, some_of
from meshproof.health.nvml import XIDS
from meshproof.health.readings import DoesNotApply, Period

_MOST_CORRECTED, _MOST_CORRECTED_IN_SRAM, _MOST_REMAPPED_ROWS = 20_000_000, 10_000, 512
_SHARE_OF_THE_LOAD = 0.6  # for which the hardware must slow a GPU down to fail it
_CRC_ERRORS_A_SECOND = 100
_REPLAYS_A_LANE_AND_MINUTE = 1.92  # on generation 5, and in proportion to the rate on others

_SLOWDOWN, _THERMAL, _HARDWARE_THERMAL, _POWER_BRAKE = 0x08, 0x20, 0x40, 0x80
_SLOWDOWNS = {
    _SLOWDOWN: ("hardware slowdown", ""),
    _THERMAL: ("thermal slowdown", "thermal_ns"),
    _HARDWARE_THERMAL: ("hardware thermal slowdown", "hardware_thermal_ns"),
    _POWER_BRAKE: ("power brake", "power_brake_ns"),
}
_RECOVERIES = {
    1: "a reset of the GPU",
    2: "a reboot of the node",
    3: "its peer traffic to be drained",
    4: "a drain and a reset of the GPU",
    5: "a recovery of its IMEX domain",
    6: "a reset of its PCIe bus",
    7: "a reboot of the system",
}
_XID_MEANINGS = {
    48: "double-bit ECC error",
    63: "a row was remapped",
    64: "a row remap failed",
    74: "NVLink error",
    79: "fell off the bus",
    92: "many single-bit ECC errors",
    94: "contained ECC error",
    95: "uncontained ECC error",
    119: "GSP timeout",
    120: "GSP error",
    140: "unrecovered ECC error",
}
_XIDS_OF_PROGRAMS = (13, 31, 43, 45, 68, 109)  # a faulty kernel causes these too
_XIDS_CONTAINED = (63, 92, 94)
_FABRIC_STATES = {1: "has not begun to register it", 2: "has not finished registering it"}
_FABRIC_NOT_SUPPORTED = 3  # as a status
# The fields of the health mask: shift, mask, the bad values, whether they are fatal, and the words.
_FABRIC_FAULTS = (
    (0, 0x3, (1,), True, "degraded bandwidth"),
    (2, 0x3, (1,), False, "a route in recovery"),
    (4, 0x3, (1,), True, "an unhealthy route"),
    (6, 0x3, (1,), False, "a recovery from an access timeout"),
    (8, 0xF, range(2, 16), True, "an incorrect configuration"),
    (12, 0x3, (2,), True, "that it is in no partition"),
)
_OF_OTHERS = "nvlinks_of_like_gpus"


class Observed:
    """A period as a rule sees it. A signal that was not read counts as 0, and is remembered."""

    def __init__(self, period: Period) -> None:
        self.period = period
        self.unread: dict[str, str] = {}
        self.read_any = False

    def has(self, name: str) -> bool:
        return name in self.period.last.gpu.values

    def hint(self, name: str) -> int:
        """Of a signal that only some GPUs have, so that its absence says nothing."""
        return self.period.last.gpu.values.get(name, 0)

    def now(self, name: str) -> int:
        gpu = self.period.last.gpu
        if name not in gpu.values:
            self.unread[name] = gpu.unread.get(name, "")
        self.read_any |= name in gpu.values
        return self.hint(name)

    def rise(self, name: str) -> int:
        now = self.now(name)
        return max(0, now - self.period.first.gpu.values.get(name, now))

    def under_load(self, name: str) -> list[int]:
        found = [each.values[name] for each in self.period.under_load if name in each.values]
        self.read_any |= bool(found)
        if not found:
            self.unread[name] = self.period.last.gpu.unread.get(name, "there was no load")
        return found


def _fatal(text: str) -> Finding:
    return Finding(text, fatal=True)


def driver(seen: Observed) -> Iterator[Finding]:
    if lost := seen.period.last.gpu.lost:
        yield _fatal(f"the driver says: {lost}")


def recovery(seen: Observed) -> Iterator[Finding]:
    """It stands in for the Xid events from before the run, which only root can read."""
    if action := seen.now("recovery_action"):
        yield _fatal(f"the driver asks for {_RECOVERIES.get(action, f'recovery action {action}')}")


def ecc(seen: Observed) -> Iterator[Finding]:
    since = "since the driver was loaded"
    if errors := max(seen.now("ecc_uncorrected"), seen.hint("sram_uncorrected")):
        yield _fatal(f"{counted(errors, 'uncorrected ECC error')} {since}")
    if (errors := seen.now("ecc_corrected")) > _MOST_CORRECTED:
        yield _fatal(f"{errors} corrected ECC errors {since}")
    if (errors := seen.hint("sram_corrected")) > _MOST_CORRECTED_IN_SRAM:
        yield _fatal(f"{errors} corrected ECC errors in SRAM {since}")


def row_remap(seen: Observed) -> Iterator[Finding]:
    if not seen.has("remap_failed") and seen.has("retirement_pending"):  # before Ampere
        if seen.now("retirement_pending"):
            yield _fatal("the retirement of a page is pending, and needs a reset")
        return
    if seen.now("remap_failed"):
        yield Finding("a row remap has failed", fatal=True, permanent=True)
    if seen.hint("remap_pending"):
        yield _fatal("a row remap is pending, and needs a reset")
    if (rows := seen.hint("rows_uncorrected")) >= _MOST_REMAPPED_ROWS:
        yield Finding(f"{rows} rows have been remapped after uncorrected errors")


def xid(seen: Observed) -> Iterator[Finding]:
    if why := seen.period.last.gpu.unread.get(XIDS):
        seen.unread[XIDS] = why
    for code in seen.period.xids:
        of_a_program = code in _XIDS_OF_PROGRAMS
        meaning = "which a program can cause too" if of_a_program else _XID_MEANINGS.get(code)
        fatal = not of_a_program and code not in _XIDS_CONTAINED
        yield Finding(f"Xid {code} during the run" + f", {meaning}" * bool(meaning), fatal)


def throttling(seen: Observed) -> Iterator[Finding]:
    """A power cap is how a healthy GPU runs under full load."""
    samples = seen.under_load("slowdowns")
    counts = {bit: sum(bool(each & bit) for each in samples) for bit in _SLOWDOWNS}
    counts[_SLOWDOWN] *= counts[_SLOWDOWN] > 1  # it also shows for a moment as clocks change
    reasons = [
        name
        for bit, (name, timer) in _SLOWDOWNS.items()
        if counts[bit] or (seen.has(timer) and seen.rise(timer))
    ]
    by_hardware = sum(
        bool(each & (_SLOWDOWN | _HARDWARE_THERMAL | _POWER_BRAKE)) for each in samples
    )
    if reasons and by_hardware > 1 and by_hardware >= _SHARE_OF_THE_LOAD * len(samples):
        yield _fatal(f"throttled for most of the load: {some_of(reasons)}")
    elif reasons:
        yield Finding(f"throttled during the run: {some_of(reasons)}")


def pcie_link(seen: Observed) -> Iterator[Finding]:
    """At its best under load, since an idle link saves power."""
    if seen.hint("c2c"):
        raise DoesNotApply("the GPU reaches its host by NVLink, not by PCIe")
    width, most = max(seen.under_load("pcie_width"), default=0), seen.now("pcie_most_width")
    if 0 < width < most:
        # Clouds and workstations give many a PCIe card half of its lanes by design.
        by_design = 2 * width >= most and not seen.hint("nvswitch")
        yield Finding(f"its PCIe link has {width} of {most} lanes", fatal=not by_design)
    generation = max(seen.under_load("pcie_generation"), default=0)
    if 0 < generation < (most := seen.now("pcie_most_generation")):
        # A virtual machine cannot see that its host is a generation older than the card.
        by_design = generation == most - 1 and not seen.hint("nvswitch")
        text = f"its PCIe link stays at generation {generation} of {most} under load"
        yield Finding(text, fatal=not by_design)


def pcie_replays(seen: Observed) -> Iterator[Finding]:
    lanes, generation = seen.hint("pcie_most_width") or 16, seen.hint("pcie_most_generation") or 5
    a_minute = _REPLAYS_A_LANE_AND_MINUTE * lanes * 2.0 ** (generation - 5)
    if (replays := seen.rise("pcie_replays")) > a_minute * max(1, seen.period.seconds / 60):
        yield Finding(f"{replays} PCIe replays in {seen.period.seconds:.0f} s")


def nvlink(seen: Observed) -> Iterator[Finding]:
    """Bridges leave links unused, and MIG and a virtual machine with one GPU leave them all."""
    links, up = seen.now("nvlinks"), seen.hint("nvlinks_up")
    if not seen.has("nvlinks"):
        return
    if seen.hint("mig"):
        raise DoesNotApply("the GPU uses no NVLink")
    # A driver may also stop listing a dead link, so the counts are compared too.
    were_up, of_others = seen.period.first.gpu.values.get("nvlinks_up", 0), seen.hint(_OF_OTHERS)
    fewer = up.bit_count() < of_others and (up or seen.hint("nvswitch"))
    down = (were_up | (links if seen.hint("nvswitch") or fewer else 0)) & ~up
    if down or fewer:
        numbers = some_of(str(link) for link in range(down.bit_length()) if down >> link & 1)
        due = max((links | were_up).bit_count(), of_others)
        yield _fatal(
            f"only {up.bit_count()} of {due} NVLinks are up (down: {numbers or 'unlisted'})"
        )
    elif not up and seen.hint("like_gpus") and (seen.hint("fabric_state") or seen.hint("sxm")):
        yield Finding("none of its NVLinks is up, though its board has them")
    elif not up:
        raise DoesNotApply("the GPU uses no NVLink")


def nvlink_errors(seen: Observed) -> Iterator[Finding]:
    if seen.has("nvlinks") and not seen.hint("nvlinks_up"):
        raise DoesNotApply("the GPU uses no NVLink")
    if recoveries := seen.rise("nvlink_recoveries"):
        yield _fatal(f"its NVLinks went into recovery {counted(recoveries, 'time')}")
    if seen.has("nvlink_replays") and (replays := seen.rise("nvlink_replays")):
        yield _fatal(f"{counted(replays, 'NVLink replay')} during the run")
    errors = seen.rise("nvlink_crc_errors") if seen.has("nvlink_crc_errors") else 0
    if errors >= _CRC_ERRORS_A_SECOND * max(1, seen.period.seconds):
        yield _fatal(f"{errors} NVLink CRC errors in {seen.period.seconds:.0f} s")


def fabric_manager(seen: Observed) -> Iterator[Finding]:
    state = seen.now("fabric_state")
    alone = not (seen.hint("nvlinks_up") or seen.hint("like_gpus")) or seen.hint("mig")
    no_fabric = not state or seen.hint("fabric_status") == _FABRIC_NOT_SUPPORTED
    if seen.has("fabric_state") and (no_fabric or alone):
        raise DoesNotApply("the GPU is on no NVSwitch fabric that it must register with")
    if state in _FABRIC_STATES:
        yield _fatal(f"the fabric manager {_FABRIC_STATES[state]}")
    elif status := seen.hint("fabric_status"):
        yield _fatal(f"the fabric manager failed to register it, with status {status}")
    for shift, mask, bad, fatal, fault in _FABRIC_FAULTS:
        if seen.hint("fabric_health") >> shift & mask in bad:
            yield Finding(f"the fabric manager reports {fault}", fatal)


Rule = Callable[[Observed], Iterator[Finding]]
BEFORE_LOAD: tuple[Rule, ...] = (driver, recovery, ecc, row_remap, nvlink, fabric_manager)
AFTER_LOAD = (*BEFORE_LOAD, xid, throttling, pcie_link, pcie_replays, nvlink_errors)

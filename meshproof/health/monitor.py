"""Watches one rank's GPU and its node's RDMA ports through a run, and applies the rules."""

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from meshproof.core import scratch
from meshproof.core.measurements import Finding
from meshproof.core.serialization import from_data
from meshproof.health import gpu_rules, nvml, port_rules, rdma
from meshproof.health.readings import DoesNotApply, Period, Signals, Snapshot

_GPU_RULES = {rule.__name__: rule for rule in gpu_rules.AFTER_LOAD}
_PORT_RULES = {rule.__name__: rule for rule in port_rules.AFTER_LOAD}
BEFORE_LOAD = tuple(rule.__name__ for rule in (*gpu_rules.BEFORE_LOAD, *port_rules.BEFORE_LOAD))
AFTER_LOAD = (*_GPU_RULES, *_PORT_RULES)

_SECONDS_BETWEEN_LOOKS = 0.2
_FACTS = ("pcie_width", "pcie_most_width")
_COUNTED = ("ecc_corrected", "ecc_uncorrected")


@dataclass(frozen=True)
class Judgement:
    findings: tuple[Finding, ...] = ()
    skipped: str = ""  # why the rule could not be applied


class Monitor:
    def __init__(self, gpu: nvml.Gpu | nvml.Unavailable, nics: str | None, saved: Path) -> None:
        """`nics` is NCCL_IB_HCA, or None if RDMA is of no use to this run.

        What was seen is kept in `saved`, since a fault that kills the rank must not be forgotten.
        """
        self.gpu = gpu if isinstance(gpu, nvml.Gpu) else None
        self._no_gpu = None if isinstance(gpu, nvml.Gpu) else gpu
        self._nics, self._saved, self._lock = nics, saved, threading.RLock()
        self._loaded = False
        earlier = from_data(Period, json.loads(saved.read_text())) if saved.exists() else None
        # A port stays under watch once NCCL would have used it.
        self._port_names = {port.name for port in earlier.first.ports} if earlier else set()
        now = self._snapshot()
        self._period = earlier or Period(now, now)
        self._uncorrected = now.gpu.values.get("ecc_uncorrected")
        self._change(last=now)
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    @property
    def facts(self) -> dict[str, str]:
        """The GPU's identity, and its readings that a vendor will ask for."""
        period = self._period
        first, last = period.first.gpu.values, period.last.gpu.values
        seen = [first, last, *(sample.values for sample in period.under_load)]
        numbers = {name: max(each.get(name, 0) for each in seen) for name in _FACTS if name in last}
        for when, values in (("before", first), ("after", last)):
            numbers |= {f"{name}_{when}": values[name] for name in _COUNTED if name in values}
        return (self.gpu.facts if self.gpu else {}) | {k: str(n) for k, n in numbers.items()}

    @property
    def ports(self) -> tuple[rdma.Port, ...]:
        return self._period.last.ports

    @property
    def needs_load(self) -> bool:
        return bool(self.gpu) and not self._period.under_load

    def begin_pass(self) -> None:
        """Rates and shares are of one pass, so that hours of good ones cannot dilute a bad one."""
        self._change(first=self._period.last, under_load=())

    @contextlib.contextmanager
    def under_load(self) -> Iterator[None]:
        self._loaded = True
        try:
            yield
            self._look()
        finally:
            self._loaded = False
            self._change()

    def new_uncorrected_errors(self) -> str:
        """Since the last call, in words, or nothing."""
        before, now = self._uncorrected, self.gpu.uncorrected_errors() if self.gpu else None
        self._uncorrected = now
        if not self.gpu or before is None or now is None or now <= before:
            return ""
        return f"{self.gpu.name}: uncorrected ECC errors rose from {before} to {now}"

    def judge(self, rule: str) -> Judgement:
        """By a fresh reading."""
        self._look()
        self._change(last=self._snapshot())
        try:
            if rule in _GPU_RULES:
                return self._judge_gpu(rule)
            if not self._port_names:
                raise DoesNotApply("this run uses no RDMA port")
            return Judgement(tuple(_PORT_RULES[rule](self._period, self._nics or "")))
        except DoesNotApply as why:
            return Judgement(skipped=str(why))

    def _judge_gpu(self, rule: str) -> Judgement:
        if not self.gpu:
            why = f"the devices' health was not read: {self._no_gpu}"
            if rule != gpu_rules.driver.__name__:
                return Judgement((Finding(why),), skipped=why)
            return Judgement((Finding(why, fatal=bool(self._no_gpu and self._no_gpu.dead)),))
        seen, name = gpu_rules.Observed(self._period), self.gpu.name
        found = [replace(each, part=name) for each in _GPU_RULES[rule](seen)]
        if not seen.unread:
            return Judgement(tuple(found))
        # Without the GPU's name, so that a fleet of like cards says it once.
        how = "read only in part" if seen.read_any else "not read"
        why = f"the health rule {rule} was {how}: {next(iter(seen.unread.values()))}"
        return Judgement((*found, Finding(why)), skipped="" if seen.read_any else why)

    def _snapshot(self) -> Snapshot:
        every = rdma.ports() if self._nics is not None else []
        self._port_names |= {port.name for port in rdma.for_nccl(every, self._nics or "")}
        ports = tuple(port for port in every if port.name in self._port_names)
        with self._lock:
            return Snapshot(time.time(), self.gpu.read() if self.gpu else Signals(), ports)

    def _watch(self) -> None:
        while self.gpu:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            self._look()

    def _look(self) -> None:
        with self._lock:
            if self.gpu and (xids := self.gpu.new_xids()):
                self._change(xids=tuple(dict.fromkeys((*self._period.xids, *xids))))
            if self.gpu and self._loaded:
                samples = (*self._period.under_load, self.gpu.sample())
                self._period = replace(self._period, under_load=samples)

    def _change(self, **changes: object) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._period = replace(self._period, **changes)  # type: ignore[arg-type]
            scratch.put(self._saved, self._period)

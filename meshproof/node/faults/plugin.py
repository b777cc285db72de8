"""A pytest plugin that turns the plan into (case, fault) pairs, each after a healthy control."""

import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from meshproof.analysis.selftest import CHECK_FAMILY, FAULT_FAMILY, pair_id
from meshproof.core.grouping import grouped
from meshproof.core.installation import SUITE
from meshproof.core.records import InjectedFault
from meshproof.node.faults import (
    checkpoints,
    collectives,
    experts,
    features,
    hardware,
    kernels,
    pipelines,
    recipes,
    rings,
    throughput,
)
from meshproof.node.faults.injection import Fault, Injection
from meshproof.testing.fixtures import EVIDENCE, RANK_CONFIG, WORLD
from meshproof.testing.training.layouts import Layout

_KINDS = (
    *(hardware, kernels, collectives, experts, rings, pipelines),
    *(features, recipes, checkpoints, throughput),
)
FAULTS: tuple[Fault, ...] = tuple(fault for kind in _KINDS for fault in kind.FAULTS)

_MARKER = "injected_fault"  # the parameter, and what stands for it in a name until it is renamed
_CASE = pytest.StashKey[tuple[Path, str, str]]()


@pytest.fixture(autouse=True)
def injected_fault() -> None:
    """Only there to be parametrized."""


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    faults = [None, *(fault for fault in FAULTS if _wishes(fault, metafunc.definition))]
    metafunc.parametrize(_MARKER, faults, ids=[f"{_MARKER}{n}" for n in range(len(faults))])


def pytest_itemcollected(item: pytest.Item) -> None:
    name = re.sub(rf"-?{_MARKER}\d+-?", "", item.name).removesuffix("[]")
    item.stash[_CASE] = (item.path, item.nodeid.partition("[")[0], name)
    fault = _fault_of(item)
    item.name = pair_id(name, fault.name) if fault else name
    # The ids that the reports use, so that -k takes them.
    item.extra_keyword_matches.add(f"{CHECK_FAMILY}::{item.path.stem}::{name}")
    item.extra_keyword_matches.update([f"{FAULT_FAMILY}::{fault.name}"] if fault else [])


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> Generator[None, None, None]:
    controls = {item.stash[_CASE]: item for item in items if not _fault_of(item)}
    yield  # the profile, -k and -m choose
    checks = grouped((item.stash[_CASE][:2], item) for item in items)
    items.clear()
    for every in checks.values():
        pairs = list(_pairs(every))
        # A check that no fault concerns keeps a control, so that the report can say so.
        for case in dict.fromkeys(item.stash[_CASE] for item in pairs or every[:1]):
            items += [controls[case], *(pair for pair in pairs if pair.stash[_CASE] == case)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    fault = _fault_of(item)
    if fault is None:
        return (yield)
    evidence = item.stash[EVIDENCE]
    evidence.note(f"injected: {fault.effect}")
    evidence.injected = injected = InjectedFault(fault.name, fault.effect)
    if item.path.parent == SUITE:
        rank_config = item.config.stash[RANK_CONFIG]
        layout = _parameter(item, "mesh_layout") or Layout(
            rank_config.nodes, rank_config.ranks_per_node
        )
        if not fault.needs(layout):
            pytest.skip(f"{layout} gives the fault nothing to corrupt")
        if not fault.judged(item.config.stash[WORLD], rank_config):
            pytest.skip("the check does not judge this on these devices")
        # -k may have left only cases that the fault does not concern.
        if any(_fit(item.stash[_CASE][2], words) == len(words) for words in _wishes(fault, item)):
            injected = replace(injected, due=True)
    with Injection(item.config.stash[WORLD].device) as injection:
        fault.inject(injection)
        try:
            return (yield)
        finally:
            rank, operation = injection.pinned_to
            pinned = replace(injected, rank=rank, operation=operation)
            evidence.injected = replace(pinned, triggered=injection.triggered)


def _pairs(one_check: Sequence[pytest.Item]) -> Iterator[pytest.Item]:
    """For each wish of each fault, the first of the cases that fit it best."""
    for fault in FAULTS:
        cases = {item.stash[_CASE][2]: item for item in one_check if _fault_of(item) is fault}
        wishes = _wishes(fault, one_check[0]) if cases else []
        best = [max(cases, key=lambda name: _fit(name, words)) for words in wishes]
        yield from (cases[name] for name in dict.fromkeys(best))


def _fit(name: str, words: list[str]) -> int:
    return sum(word in "".join(name.partition("[")[1:]) for word in words)


def _wishes(fault: Fault, check: pytest.Item) -> list[list[str]]:
    """For each case of this check that the fault concerns, the words that pick it."""
    if check.path.parent != SUITE:
        return [[]] if fault.general else []
    own = f"{check.path.stem}::{getattr(check, 'originalname', check.name)}"
    return [words for named, *words in map(str.split, fault.concerns) if named == own]


def _fault_of(item: pytest.Item) -> Fault | None:
    fault: Fault | None = _parameter(item, _MARKER)
    return fault


def _parameter(item: pytest.Item, name: str) -> Any:
    callspec = getattr(item, "callspec", None)
    return callspec.params.get(name) if callspec else None

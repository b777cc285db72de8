"""Drift, in a small simulated fleet whose software is upgraded every quarter."""

from dataclasses import replace

import pytest

from benchmarks.history import PER_NODE, Fleet, play
from meshproof.core.measurements import HOST, MATMUL
from meshproof.store.history import History


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "history.db")


def scaled(results, factor, chosen=lambda rank: True, metric=MATMUL):
    def slowed(rank):
        return replace(rank, figures=rank.figures | {metric: rank.figures[metric] * factor})

    return replace(results, ranks=tuple(slowed(r) if chosen(r) else r for r in results.ranks))


def only(results, *names):
    nodes, ranks = results.nodes, results.ranks
    return replace(
        results,
        nodes=tuple(node for node in nodes if node.name in names),
        ranks=tuple(rank for rank in ranks if rank.node in names),
    )


def flagged(history):
    return [(each.node, each.local_rank, each.metric) for each in history.drifts()]


@pytest.mark.parametrize("seed", range(2))
def test_a_loss_of_one_percent_a_week_is_flagged_before_it_is_ten(tmp_path, seed):
    fleet = Fleet(3, seed, {3: 0, 12: 50})
    flagged = play(fleet, tmp_path / "history.db", days=115)
    assert set(flagged) == {fleet.serial(3), fleet.serial(12)}
    for device in fleet.declines:
        assert 0.03 < fleet.lost(device, flagged[fleet.serial(device)]) < 0.1


def test_a_node_that_is_tested_alone_borrows_its_peers(history):
    fleet = Fleet(4, 0, dict.fromkeys(range(PER_NODE), 0))
    history.add(only(fleet.night(day), f"gpu-{day % 4}") for day in range(88))
    assert sorted(flagged(history)) == [("gpu-0", n, MATMUL) for n in range(PER_NODE)]


def test_a_step_of_the_whole_fleet_is_no_drift_even_if_no_version_shows_it(history):
    fleet = Fleet(3, 0, {})
    history.add(scaled(fleet.night(day), 0.7 if day > 6 else 1) for day in range(14))
    assert flagged(history) == []


def test_a_device_that_was_always_slower_is_no_drift(history):
    fleet = Fleet(3, 0, {})
    history.add(scaled(fleet.night(day), 0.85, lambda r: r.rank == 0) for day in range(12))
    assert flagged(history) == []


def test_noise_and_one_bad_night_are_no_drift(history):
    fleet = Fleet(3, 0, {}, noise=0.1)
    for day in range(30):
        history.add([scaled(fleet.night(day), 0.4 if day == 29 else 1, lambda r: r.rank == 0)])
        assert flagged(history) == []


def test_figures_of_another_profile_are_not_compared(history):
    fleet = Fleet(3, 0, {})
    later = (scaled(fleet.night(day), 0.5, lambda r: r.rank == 0) for day in range(6, 12))
    history.add([*map(fleet.night, range(6)), *(replace(r, profile="smoke") for r in later)])
    assert flagged(history) == []


def test_a_device_takes_its_own_figures_to_another_node_and_not_its_slots(history):
    fleet = Fleet(3, 0, {})
    history.add(map(fleet.night, range(6)))
    moved = fleet.serial(1)
    fleet.serials = {1: "new", 20: moved}
    for day in range(6, 12):
        slower = scaled(fleet.night(day), 0.8, lambda r: r.rank in (1, 20))
        history.add([scaled(slower, 0.7, lambda r: r.rank == 20, HOST)])
    (drift,) = history.drifts()
    assert (drift.node, drift.part, drift.metric) == ("gpu-2", f"GPU 4 (serial {moved})", MATMUL)
    swaps = {each.node: (each.removed, each.added) for each in history.summary()[0].swaps}
    assert swaps == {"gpu-0": ((moved,), ("new",)), "gpu-2": ((f"1654{20:09}",), (moved,))}


@pytest.mark.parametrize("unread", [("serial",), ("serial", "device_uuid")])
def test_a_device_is_known_without_its_serial(history, unread):
    """By its UUID as torch spells it, or like a CPU by its place."""

    def without(results):
        def facts(rank):
            kept = {name: text for name, text in rank.facts.items() if name not in unread}
            return {name: text.removeprefix("GPU-") for name, text in kept.items()}

        return replace(results, ranks=tuple(replace(r, facts=facts(r)) for r in results.ranks))

    fleet = Fleet(3, 0, {})
    for day in range(10):
        night = scaled(fleet.night(day), 0.8 if day > 4 else 1, lambda r: r.rank == 9)
        history.add([night if day % 2 and len(unread) == 1 else without(night)])
    assert flagged(history) == [("gpu-1", 1, MATMUL)]
    assert history.summary()[0].swaps == ()

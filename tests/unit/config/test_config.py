"""Variables, waivers and paths. How a file is read is in test_settings.py."""

from dataclasses import replace
from pathlib import Path

import pytest

from meshproof.analysis.waivers import covers
from meshproof.config import layers, variables
from meshproof.core.errors import UsageError
from meshproof.core.records import RUNNER, End, RankStatus, RunStarted, Waiver
from meshproof.reports import phrases
from tests.settings import TABLE, read_config
from tests.streams import aggregate_streams, on_ranks, whole_run


@pytest.fixture
def settle(tmp_path):
    def settled(text="", flags=None, **exported):
        (tmp_path / "c.yaml").write_text(f"on: k8s\n{text}")
        environment = {f"MESHPROOF_{name}": value for name, value in exported.items()}
        return layers.resolve(TABLE, flags or {}, environment, tmp_path / "c.yaml", TABLE.keys, {})

    return settled


def test_flags_beat_variables_which_beat_the_file(settle):
    text = "seed: 1\nnodes: 1\nrepeat: 1\nfail-fast: yes\nenv: {A: 1, B: 1, C: 1, D: ''}"
    flags = {"seed": "3", "env": ["A=3"]}
    got = settle(
        text, flags, SEED="2", NODES=" 2", REPEAT="", FAIL_FAST="False", ENV="A=2\r\nB=2,2"
    )
    assert (got.cases.seed, got.world.nodes, got.cases.repeat) == (3, 2, 1)
    assert got.limits.fail_fast is False
    assert got.world.environment == {"A": "3", "B": "2,2", "C": "1", "D": ""}


def test_nodes_named_higher_up_replace_all_of_the_files(settle):
    got = settle("nodes: 1\nnodes-file: all.txt", NODE="a, b", TOLERATE="x,y")
    assert (got.launcher.node, got.world.nodes, got.fleet.nodes_file) == (("a", "b"), 2, None)
    assert got.launcher.tolerate == ("x", "y")


@pytest.mark.parametrize(
    ("text", "exported", "said"),
    [
        ("", {"NODES": "many"}, "--nodes comes from MESHPROOF_NODES"),
        ("nodes: 0", {}, "--nodes comes from .*c.yaml"),
        ("env: {A: \u201c1\u201d}", {}, "line 2 has curly quotes"),
        ("expect:\n  torch: >=2.13", {}, "line 3: .* begins with > or . needs quotes"),
        ("", {"NODE": " "}, "MESHPROOF_NODE is empty"),
        ("", {"ENV": "A=1,B=2"}, "a line of its own"),
        ("checks: ~nosuchuser/a.py", {}, "no such file"),
        ("", {"CHECKS": "~nosuchuser/a.py"}, "no such file"),
    ],
)
def test_a_wrong_value_is_named_with_where_it_came_from(settle, text, exported, said):
    with pytest.raises(UsageError, match=said):
        settle(text, **exported)


def test_expectations_take_a_mapping_too(settle):
    assert settle("expect: {transport: ib, devices: 8}").cases.expect == (
        "transport=ib",
        "devices=8",
    )


def test_a_sign_in_an_expectation_takes_the_place_of_the_equals_sign(settle):
    text = "expect: {torch: '>=2.13', bus_bandwidth: '>= 350', 'nccl<=': 2.28}\nenv: {A: '>=1'}"
    got = settle(text)
    assert got.cases.expect == ("torch>=2.13", "bus_bandwidth>=350", "nccl<=2.28")
    assert got.world.environment == {"A": ">=1"}


@pytest.mark.parametrize("value", ["*abc123", "!abc123!x y", "!abc123", '"abc123', "@abc123"])
def test_a_value_that_yaml_refuses_is_not_shown(settle, value):
    with pytest.raises(UsageError, match=r"line \d") as refused:
        settle(f"env:\n  HF_TOKEN: {value}")
    assert "abc123" not in str(refused.value).rpartition("c.yaml")[2]


def test_a_home_that_does_not_exist_is_a_missing_file():
    with pytest.raises(UsageError, match="No such file"):
        read_config(Path("~nosuchuser/c.yaml"))


def test_only_a_near_miss_among_the_variables_gets_a_warning():
    names = (
        "RANK_PER_NODE",
        "NODES",
        "NODE_NAME",
        "TOKEN",
        "JOB",
        "CAVEAT",
        "PORT_80_TCP",
        "SERVICE_HOST",
    )
    (warning,) = variables.misspelt({f"MESHPROOF_{name}": "1" for name in names}, TABLE.flags)
    assert warning.endswith("Did you mean MESHPROOF_RANKS_PER_NODE?")


@pytest.mark.parametrize("key", ["nodes_file", "previous", "baseline", "pod_patch"])
def test_paths_are_relative_to_the_file(settle, tmp_path, key):
    assert settle(f"{key}: a/b").changed()[key] == tmp_path / "a/b"


@pytest.mark.parametrize("day", ["2027-03-01", "'2027/3/1'", "2027-03-01 00:00:00"])
def test_a_waiver_is_read(settle, day):
    text = f"waivers:\n- Case: a::test_b[*dim3]\n  reason: >\n    two\n    lines\n  expires: {day}"
    assert settle(text).cases.waivers == (Waiver("a::test_b[*dim3]", "two lines", "2027-03-01"),)


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ("a::b", "expected `case: PATTERN`"),
        ("{case: a}", "no 'reason'"),
        ("{case: a, reason: r, expire: 2027-01-01}", "did you mean 'expires'"),
        ("{case: a, reason: r, expires: 01/02/2027}", "the year first"),
        ("{case: a, reason: r, expires: 2027-02-30}", "no such day"),
        ("{case: '*::test_*', reason: r}", "every case"),
        ("{case: '*_*', reason: r}", "every case"),
        ("{case: '*::t*', reason: r}", "every case"),
        ("{case: a and b, reason: r}", "fits no case"),
        ("{case: 'a::.*', reason: r}", "fits no case"),
        ("{case: 'a.py::test_b', reason: r}", "fits no case"),
        ("{case: 'nodes::a', reason: r}", "cannot be waived"),
        ("{case: a, reason: r}, {case: a, reason: s}", "number 2: a is waived twice"),
    ],
)
def test_a_waiver_that_makes_no_sense_is_refused(settle, entries, said):
    with pytest.raises(UsageError, match=said):
        settle(f"waivers: [{entries}]")


@pytest.mark.parametrize(
    ("pattern", "covered"),
    [
        *((each, True) for each in ("fam", "fam::test_a", "fam::test_a[x-y]", "*[x-*]", "f*y]")),
        *((each, False) for each in ("fa", "fam::test_", "fam::test_a[x]", "fam::test_[a-z]")),
    ],
)
def test_what_a_pattern_covers(pattern, covered):
    assert covers(Waiver(pattern, "r"), "fam::test_a[x-y]") is covered


@pytest.mark.parametrize(
    ("changes", "code", "effect"),
    [
        ({"expires": "2023-11-14"}, 0, "waived a::b; holds until 2023-11-14"),
        ({"expires": "2023-11-13"}, 1, "expired on 2023-11-13"),
        ({"case": "a::c"}, 1, "was not needed"),
        ({"case": "b"}, 1, "matches no case of this run"),
    ],
)
def test_a_waiver_holds_through_its_last_day_and_says_what_it_did(changes, code, effect):
    waiver = replace(Waiver("a::b", "r"), **changes)
    runner = [RunStarted("0.1.0", "local", 2, 1.7e9, waivers=(waiver,)), End()]
    nodes = whole_run({"a::b": on_ranks([1], RankStatus.FAILED), "a::c": []})
    results = aggregate_streams({**nodes, RUNNER: runner})
    assert (results.exit_code, phrases.waiver_effect(waiver, results)) == (code, effect)

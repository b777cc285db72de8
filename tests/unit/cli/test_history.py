"""`meshproof history`, on stored results."""

import json

import pytest
from lxml import html
from typer.testing import CliRunner

from benchmarks.history import Fleet
from benchmarks.simulation import Fault
from meshproof.cli import app
from meshproof.core.errors import UsageError
from meshproof.store import results_file
from meshproof.store.history import History
from tests.histories import Nights
from tests.support import ROOT

STORED = ROOT / "tests" / "stored" / "1"
FLEETS = [STORED / name for name in ("fleet-cleared", "fleet-carried", "fleet-failed")]


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def ran(*arguments):
        given = ["history", "--history=h.db", *map(str, arguments)]
        return CliRunner().invoke(app, given, catch_exceptions=False).stdout

    return ran


def test_results_are_taken_in_once_in_the_order_of_their_runs(history):
    history("--add", *FLEETS)
    nodes = json.loads(history("--json", "--add", *FLEETS))["nodes"]
    keys = ("name", "verdict", "tested", "runs", "failures")
    assert [tuple(map(node.get, keys)) for node in nodes] == [
        ("node0", "qualified", "2026-12-26T11:13:50+00:00", 1, 0),
        ("node1", "qualified", "2026-12-26T11:14:06+00:00", 2, 1),
    ]
    alone = history("node1")
    assert "node0" not in alone
    assert "Take node1 out of service" in alone


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ([], "there is no history in h.db"),
        (["a", "b"], "one node at most"),
        (["--add"], "--add and results"),
        (["--forget", "a"], "there is no history in h.db"),
        (["--add", FLEETS[0], STORED / "selftest"], "is a selftest's"),
        (["--add", FLEETS[0], "absent.json"], "cannot read absent.json"),
    ],
)
def test_wrong_usage_writes_nothing(history, tmp_path, arguments, told):
    with pytest.raises(UsageError, match=told):
        history(*arguments)
    assert not list(tmp_path.iterdir())


def test_a_device_that_fails_in_two_nodes_is_a_repeat_offender(history, tmp_path):
    nights = Nights(tmp_path / "h.db")
    nights.qualify(faults={"n1": Fault("wrong")})
    nights.serials |= {"n1": "new", "n2": "S-n1"}
    nights.qualify(faults={"n2": Fault("wrong")}, retest=True)
    (offender,) = json.loads(history("--json"))["offenders"]
    assert (offender["serial"], offender["nodes"]) == ("S-n1", ["n1", "n2"])
    assert "new in place of S-n1" in history("n1")
    with pytest.raises(UsageError, match="no node called 'n9'"):
        history("n9")


def test_a_node_that_is_forgotten_is_as_new(history, tmp_path):
    nights = Nights(tmp_path / "h.db")
    nights.qualify(faults={"n1": Fault("wrong"), "n3": Fault("wrong")})
    assert "\nn1 " not in history("--forget", "n1")
    assert [each.serial for each in nights.history.earlier().faulty_devices] == ["S-n3"]
    assert nights.verdict("n3") == "failed"


@pytest.mark.parametrize("alone", [False, True])
def test_the_page_plots_a_drift_and_keeps_names_as_text(history, tmp_path, alone):
    name, fleet = "<script>\x1b[31m", Fleet(3, 0, {1: 0})
    for day in range(0, 84, 7):
        text = results_file.render(fleet.night(day)).replace("gpu-0", json.dumps(name)[1:-1])
        History(tmp_path / "h.db").add([results_file.parse(text, "")])
    assert "\x1b" not in history(*[name] * alone)
    page = html.parse(tmp_path / "results" / "history.html")
    assert not page.xpath("//script")
    lines = page.xpath(f"//g[title='GPU 1 (serial {fleet.serial(1)})']/polyline/@points")
    heights = [float(point.split(",")[1]) for point in lines[0].split()]
    assert len(heights) == 12
    assert heights[-1] > heights[0]


def test_a_page_that_is_not_ours_is_left(history, tmp_path):
    History(tmp_path / "h.db").add([Fleet(1, 0, {}).night(0)])
    (tmp_path / "history.html").write_text("mine")
    with pytest.raises(UsageError, match="is in the way"):
        history("--out=.")
    assert (tmp_path / "history.html").read_text() == "mine"

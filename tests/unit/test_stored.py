"""What users have saved opens whole. `tests/stored` has real files of each format: never edit."""

import json

import pytest

from meshproof import config
from meshproof.report import sources, stored
from meshproof.settings import load
from tests.support import ROOT

STORED = ROOT / "tests" / "stored"
RUNS = sorted(file.parent for file in STORED.glob("*/*/results.json"))


def holds(now, before):
    """Later versions may add fields."""
    if isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds, now, before))
    return now == before


@pytest.mark.parametrize("run", RUNS, ids=lambda run: str(run.relative_to(STORED)))
def test_results_open_whole_and_their_logs_give_the_same_verdicts(run):
    saved = json.loads((run / "results.json").read_text())
    assert holds(json.loads(stored.render(sources.read([str(run / "results.json")]))), saved)
    folded = sources.read([str(run / "logs")])
    assert folded.verdict.value == saved["verdict"]
    assert [(c.id, c.status.value) for c in folded.cases] == [
        (case["id"], case["status"]) for case in saved["cases"]
    ]
    assert [node.verdict.value for node in folded.nodes] == [n["verdict"] for n in saved["nodes"]]


def test_a_config_file_gives_the_same_settings():
    assert RUNS
    settings = load(config.read(STORED / "1" / "meshproof.yaml"))
    assert (settings.nodes, settings.ranks_per_node, settings.profile) == (2, 2, "smoke")
    assert settings.expect == ("devices=8", "torch>=2.11", "transport=ib")
    assert [waiver.case for waiver in settings.waivers] == ["expect::transport*"]

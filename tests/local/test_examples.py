"""The shipped examples of users' own checks, run as a team would run them in CI."""

import json

import jsonschema
import pytest

from meshproof.store import results_file
from tests.support import ROOT, meshproof
from tests.synthetic import healthy

EXAMPLES = ROOT / "examples" / "own-checks"
CONFIG = f"""\
device: cpu
ranks-per-node: 1
checks: [{EXAMPLES}, test_broken.py]
marks: test_mine or test_llama or test_broken
waivers:
  - {{case: test_broken, reason: it is on order, expires: 2999-01-01}}
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    (folder / "meshproof.yaml").write_text(CONFIG)
    (folder / "test_broken.py").write_text("def test_it(evidence): evidence.require(False, 'no')")
    variables = {"MESHPROOF_RANKS_PER_NODE": "4", "MESHPROOF_CONFIG": "meshproof.yaml"}
    return meshproof("run", folder=folder, env=variables)


@pytest.mark.parametrize("check", ["test_my_model[dp2-tp2]", "test_llama[dp2-tp2]"])
def test_an_example_holds_its_model_against_the_reference(ran, check):
    case = ran.case(check)
    assert case["status"] == "passed", ran.output
    assert 0 < case["error"] < case["bound"]


def test_a_waived_failure_passes_and_is_in_every_report(ran):
    assert (ran.code, ran.case("test_it")["status"]) == (0, "known")
    files = ("junit.xml", "results.json", "report.html", "summary.md")
    for text in (ran.output, *((ran.out / name).read_text() for name in files)):
        assert "it is on order" in text


def test_real_results_fit_the_published_schema(ran):
    schema = json.loads((ROOT / "docs/results.schema.json").read_text())
    jsonschema.validate(ran.results, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(ran.results | {"verdict": "green"}, schema)


def test_compare_takes_results_and_logs_alike_and_refuses_another_world(ran, tmp_path):
    same = meshproof("compare", ran.out / "results.json", ran.out / "logs", folder=tmp_path)
    environment, verdict = same.output.splitlines()
    assert environment.startswith("nothing changed in the environment")
    assert (same.code, verdict) == (0, f"PASS no regression since {ran.results['run']}")
    (tmp_path / "other.json").write_text(results_file.render(healthy(1)))
    other = meshproof("compare", "other.json", ran.out, folder=tmp_path)
    assert other.code == 3
    assert "had 8 cuda ranks on 1 node, and the later one 4 cpu ranks" in other.output

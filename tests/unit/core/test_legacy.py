"""What the release kept in sentences and in the names of files comes back as fields."""

import json

import pytest

from meshproof.core.errors import UsageError
from meshproof.core.records import Scope
from meshproof.core.results import CaseKind, NodeVerdict
from meshproof.store import loading, results_file
from tests.stored.observe import RELEASE

STORED_RUNS = sorted(file.parent.name for file in RELEASE.glob("*/results.json"))


def read(run, source="results.json"):
    return loading.read([str(RELEASE / run / source)])


def new_fields(results):
    return (
        [(case.id, case.kind, case.scope, case.caught_by) for case in results.cases],
        [(node.must_pass, node.carried_from, node.unnamed) for node in results.nodes],
        [bool(node.setup_caveats) for node in results.nodes],
    )


@pytest.mark.parametrize("run", STORED_RUNS)
def test_an_old_file_gets_the_fields_that_its_logs_give(run):
    assert new_fields(read(run)) == new_fields(read(run, "logs"))


def test_a_failed_node_keeps_its_check_and_the_run_that_found_it():
    found, carried = read("fleet-failed").nodes[1], read("fleet-carried").nodes[1]
    assert found.must_pass == carried.must_pass == ("device::test_matmul[float32]",)
    assert found.carried_from is None
    origin = carried.carried_from
    assert (origin.run, origin.verdict, origin.why) == (
        "fleet-failed",
        NodeVerdict.FAILED,
        found.why,
    )


def test_a_case_gets_its_scope_and_kind_from_its_family():
    assert {(case.family, case.kind, case.scope) for case in read("run").cases} == {
        ("device", CaseKind.CHECK, Scope.DEVICE),
        ("fabric", CaseKind.CHECK, Scope.LINK),
        ("ddp_tp", CaseKind.CHECK, Scope.TRAINING),
        ("expect", CaseKind.EXPECTATION, Scope.TRAINING),
    }


def test_a_node_that_never_started_is_unnamed():
    assert [node.unnamed for node in read("node-absent").nodes] == [False, True]


@pytest.mark.parametrize("broken", [{"cases": [3]}, {"nodes": [{"name": 3}]}, {"caveats": 3}])
def test_an_old_file_of_the_wrong_shape_is_refused(broken):
    data = json.loads((RELEASE / "fleet-carried" / "results.json").read_text())
    with pytest.raises(UsageError, match="is not a whole results"):
        results_file.parse(json.dumps(data | broken), "it")

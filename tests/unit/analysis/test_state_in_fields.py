"""No verdict depends on the wording of a stored sentence, or on the name of a file of checks."""

import hashlib
import json
from dataclasses import replace

import pytest

from benchmarks import simulation
from benchmarks.simulation import CASES, DEVICE, SLOW_NETWORK, Fault, Fleet, members
from meshproof.analysis.fleet import previous
from meshproof.core.records import FleetNode, Outcome, Plan, RankStatus, Scope, decode, encode
from meshproof.core.results import NodeVerdict, Verdict
from meshproof.core.serialization import from_data, to_data
from meshproof.qualify.planner import Rules
from meshproof.reports import selftest
from meshproof.store import loading, results_file
from tests.stored.observe import RELEASE
from tests.streams import aggregate_streams, on_ranks, whole_run

SENTENCES = {
    *("reason", "why", "message", "detail", "notes", "effect", "text", "if_slow", "warnings"),
    *("caveat", "caveats", "setup_caveats", "problem", "problems", "obstacle", "defect"),
    "unreachable",
}
STORED_RUNS = sorted(file.parent.name for file in RELEASE.glob("*/results.json"))


def reworded(data, is_sentence=False):
    """Every sentence becomes one meaningless word. Those that were equal stay equal."""
    if isinstance(data, list):
        return [reworded(item, is_sentence) for item in data]
    if isinstance(data, str) and is_sentence:
        return data and hashlib.sha256(data.encode()).hexdigest()[:12]
    if not isinstance(data, dict):
        return data
    prose = SENTENCES - {"defect"} if "peers" in data else SENTENCES  # there it is an enum
    new = {key: reworded(value, is_sentence or key in prose) for key, value in data.items()}
    if data.get("previous"):
        new["previous"] = json.dumps(reworded(json.loads(data["previous"])))
    return new


def without_sentences(data):
    if isinstance(data, list):
        return [without_sentences(item) for item in data]
    if not isinstance(data, dict):
        return data
    return {key: without_sentences(value) for key, value in data.items() if key not in SENTENCES}


def state_of(results):
    """Every field but the sentences: verdicts, suspects, culprits, `must_pass` and the rest."""
    return without_sentences(to_data(results)), results.exit_code, selftest.render(results)


def from_reworded_file(results):
    text = json.dumps(reworded(json.loads(results_file.render(results))))
    assert results.reason not in text
    return results_file.parse(text, "reworded")


def from_reworded_logs(entries, folder):
    def line(run, writer, number, record):
        return encode(run, writer, number, from_data(type(record), reworded(to_data(record))))

    (folder / "all.log").write_text("\n".join(line(*entry) for entry in entries))
    return loading.read([str(folder / "all.log")])


def todays_entries(run):
    """The records of a stored run, with the fields that today's code would have written."""
    for log in sorted((RELEASE / run / "logs").rglob("*.log")):
        for entry in filter(None, map(decode, log.read_text().splitlines())):
            record = entry.record
            if packed := getattr(record, "previous", ""):
                earlier = previous.unpack(packed)
                record = replace(record, previous=previous.pack(earlier))
            yield entry.run, entry.writer, entry.number, record


def entries_of(fleet):
    for log in fleet.logs:
        for writer, records in log._numbered.items():
            yield from ((log.run, writer, number, record) for number, record in records.items())


@pytest.mark.parametrize("run", STORED_RUNS)
def test_rewording_a_run_or_a_selftest_changes_nothing_else(run, tmp_path):
    results = loading.read([str(RELEASE / run / "logs")])
    assert state_of(from_reworded_file(results)) == state_of(results)
    assert state_of(from_reworded_logs(todays_entries(run), tmp_path)) == state_of(results)


def chain():
    """n5 is cordoned, then has a run without any check of hardware, and is then tested whole."""
    cordoned = members(8)
    cordoned[5] = FleetNode("n5", obstacle="cordoned")
    return Fleet(cordoned), Fleet(members(8), cases=("other::test_it",)), Fleet(members(8))


@pytest.mark.parametrize("fault", ["wrong", "slow", "nic", "subtle", SLOW_NETWORK])
def test_rewording_between_the_runs_of_a_previous_chain_changes_nothing_else(
    fault, tmp_path, monkeypatch
):
    first = Fleet(members(8), {"n5": Fault(fault)}).qualify(rules=Rules(most_in_world=4))
    plain = changed = first
    assert plain.nodes[5].must_pass
    assert plain.nodes[0].setup_caveats
    verdicts = []
    for fleet in chain():
        with monkeypatch.context() as patch:
            if fleet.cases != CASES:
                patch.setattr(simulation, "TRAINING", fleet.cases[0])
            plain = fleet.qualify(plain)
            assert state_of(from_reworded_logs(entries_of(fleet), tmp_path)) == state_of(plain)
            changed = fleet.qualify(from_reworded_file(changed))
        assert state_of(changed) == state_of(plain)
        verdicts.append(changed.verdict)
    assert verdicts == [Verdict.FAIL, Verdict.FAIL, Verdict.PASS]


def test_the_caveats_that_are_carried_over_are_chosen_by_a_field():
    first = Fleet(members(8), {"n5": Fault("wrong")}).qualify(rules=Rules(most_in_world=4))
    changed = from_reworded_file(replace(first, caveats=(*first.caveats, "of this run only")))
    (lasting,) = changed.nodes[0].setup_caveats
    second = Fleet(members(8)).qualify(changed)
    assert set(second.caveats) & set(changed.caveats) == {lasting}


def test_a_verdict_that_is_carried_twice_still_cites_the_run_that_found_it():
    results = first = from_reworded_file(Fleet(members(8), {"n5": Fault("wrong")}).qualify())
    for _ in range(2):
        results = chain()[0].qualify(results)
        assert results.nodes[5].carried_from.why == first.nodes[5].why
        assert results.nodes[5].why.count("cordoned") == 1
    assert results.nodes[5].must_pass == (DEVICE,)


def with_a_training_mismatch(check, scope):
    """Rank 3 fails `check` by itself, and then every rank sees a mismatch in training."""
    cases = {
        check: [Outcome((3,), RankStatus.FAILED, "a wrong product", own=True)],
        "training::test_parity": on_ranks(range(4), RankStatus.FAILED, position=1),
    }
    plan = Plan(tuple(cases), scopes=(scope, Scope.TRAINING))
    streams = {
        node: [plan if isinstance(record, Plan) else record for record in records]
        for node, records in whole_run(cases).items()
    }
    return aggregate_streams(streams)


@pytest.mark.parametrize("family", ["device", "sdc"])
def test_a_device_check_in_any_file_explains_a_training_mismatch(family):
    results = with_a_training_mismatch(f"{family}::test_products", Scope.DEVICE)
    assert [case.culprits for case in results.cases] == [(3,), (3,)]
    assert [node.verdict for node in results.nodes] == [NodeVerdict.UNTESTED, NodeVerdict.FAILED]


def test_a_file_called_device_explains_nothing_by_its_name():
    results = with_a_training_mismatch("device::test_products", Scope.TRAINING)
    assert [case.culprits for case in results.cases] == [(3,), ()]
    assert [node.verdict for node in results.nodes] == [NodeVerdict.SUSPECT, NodeVerdict.FAILED]


@pytest.mark.parametrize("family", ["expect", "nodes", "baseline"])
def test_a_users_file_may_have_the_name_of_a_family_that_meshproof_adds(family, monkeypatch):
    case = f"{family}::test_mine"
    monkeypatch.setattr(simulation, "TRAINING", case)
    results = Fleet(members(2), cases=(case,)).qualify()
    assert results.verdict is Verdict.PASS
    assert [each.id for each in results.check_cases] == [case]

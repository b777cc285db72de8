import base64
import dataclasses
import json
import re
import zlib
from dataclasses import replace
from pathlib import Path

import jsonschema
import junitparser
import lxml.html
import pytest
from lxml import etree
from markdown_it import MarkdownIt

from benchmarks.simulation import Fault, Fleet, members
from meshproof.analysis import expectation_cases
from meshproof.analysis.baseline import with_comparison
from meshproof.analysis.compare import compare
from meshproof.analysis.node_coverage import of_saved_logs
from meshproof.analysis.rerun_command import rerun_command
from meshproof.core.errors import UsageError
from meshproof.core.records import RUNNER, End, RankStatus, RunStarted, Waiver
from meshproof.core.results import (
    CaseKind,
    EarlierVerdict,
    Node,
    NodeVerdict,
    Status,
    Suspect,
    SuspectKind,
    Verdict,
)
from meshproof.reports import html, junit, markdown, schema, what_was_tested
from meshproof.reports.html import heatmap
from meshproof.reports.registry import REPORTS
from meshproof.reports.terminal import Terminal
from meshproof.store import loading, results_file
from meshproof.store.folder import Folder
from meshproof.store.report_file import Report
from tests.streams import aggregate_streams, lines_of, on_ranks, whole_run
from tests.support import ROOT, meshproof, outside_file
from tests.synthetic import as_fleet, faulty, healthy

HOSTILE = "<script>x</script> ]]> &amp; | *b* [a](http://b) `c` \x1b[2J\x00\ud800\ufffe\n# h"
EVERY_STATUS = {
    "one::test_passes": [],
    f"one::test_fails[{HOSTILE}]": on_ranks([1], RankStatus.FAILED, HOSTILE, detail=HOSTILE),
    "one::test_crashes": on_ranks([2], RankStatus.CRASHED),
    "two::test_skips": on_ranks(range(4), RankStatus.SKIPPED, HOSTILE),
    "two::test_known": on_ranks([0], RankStatus.KNOWN),
    "two::test_unfinished": on_ranks([0], RankStatus.UNFINISHED),
}
LAUNCHED = RunStarted("0.1.0", "local", 2, 1.7e9, ("meshproof", "run", "--nodes=2"))
RUNS = {
    "passing": aggregate_streams(whole_run({"one::test_passes": []})),
    "mixed": aggregate_streams(
        {**whole_run(EVERY_STATUS, name=HOSTILE), RUNNER: [LAUNCHED, End()]}
    ),
    "never started": aggregate_streams({RUNNER: [LAUNCHED, End(HOSTILE)]}),
    "all skipped": aggregate_streams(whole_run({"a::b": on_ranks(range(4), RankStatus.SKIPPED)})),
    "fleet": as_fleet(faulty(healthy(3, 2))),
    "no end": aggregate_streams({0: whole_run({"a::b": []}, nodes=1)[0][:-1]}),
}
each_run = pytest.mark.parametrize("results", RUNS.values(), ids=RUNS)


@each_run
def test_junit_is_valid_for_jenkins(results):
    jenkins = etree.XMLSchema(etree.parse(outside_file("xsd/junit-10.xsd")))
    jenkins.assertValid(etree.fromstring(junit.render(results).encode()))


@each_run
def test_junit_is_red_exactly_when_the_exit_code_is_not_0(results):
    report = junitparser.JUnitXml.fromstring(junit.render(results).encode())
    assert bool(report.failures + report.errors) == bool(results.exit_code)


def test_junitparser_counts_what_the_results_count():
    results = RUNS["mixed"]
    assert {case.status for case in results.cases} == set(Status)
    report = junitparser.JUnitXml.fromstring(junit.render(results).encode())
    stated = [(s.tests, s.failures, s.errors, s.skipped) for s in report]
    assert (report.tests, report.failures, report.errors) == (6, 1, 2)
    report.update_statistics()
    assert [(s.tests, s.failures, s.errors, s.skipped) for s in report] == stated
    assert stated == [(3, 1, 1, 0), (3, 0, 1, 2)]


def test_foreign_text_stays_text_in_markdown():
    tokens = MarkdownIt().enable("table").parse(markdown.render(RUNS["mixed"]))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert any("| *b* [a](http://b) `c`" in child.content for child in inline)
    assert sum(token.type == "heading_open" for token in tokens) == 1


def with_every_text(value, text):
    if dataclasses.is_dataclass(value):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        return replace(value, **{name: with_every_text(v, text) for name, v in fields.items()})
    if isinstance(value, tuple):
        return tuple(with_every_text(item, text) for item in value)
    if isinstance(value, dict):
        return {key: with_every_text(item, text) for key, item in value.items()}
    return value + text if type(value) is str else value


def test_markup_in_any_field_changes_the_structure_of_no_report(capsys):
    results = replace(as_fleet(faulty(healthy(3, 2))), waivers=(Waiver("a", "b", "3000"),))
    results = with_comparison(results, compare(as_fleet(healthy(3, 2)), results))
    node = replace(results.nodes[0], history=(EarlierVerdict("mp-old", NodeVerdict.FAILED),))
    results = replace(results, nodes=(node, *results.nodes[1:]), problems=("a",), caveats=("b",))
    plain, marked = (with_every_text(results, text) for text in ("x", f"\" onclick='a'>{HOSTILE}"))

    def structures(results):
        page = lxml.html.fromstring(html.render(results))
        suites = etree.fromstring(junit.render(results).encode())
        blocks = MarkdownIt().enable("table").parse(markdown.render(results))
        return [
            [(element.tag, element.keys()) for tree in (page, suites) for element in tree.iter()],
            [token.type for block in blocks for token in (block, *(block.children or ()))],
        ]

    assert structures(marked) == structures(plain)
    Terminal().conclude(marked, Path())
    for text in (capsys.readouterr().out, html.render(marked), markdown.render(marked)):
        assert not re.search("[\x00-\x08\x0b-\x1f\ud800]", text)


def test_reports_stay_small_when_4096_ranks_fail_every_case():
    results = healthy(512)
    everyone, noisy = tuple(range(4096)), 'File "<string>", line 1, in <module>\n' * 1000
    failed = {"status": Status.FAILED, "message": noisy[:1000], "detail": noisy}
    results = replace(
        results,
        verdict=Verdict.FAIL,
        cases=tuple(replace(case, **failed, culprits=everyone) for case in results.cases),
        nodes=tuple(
            Node(n.name, NodeVerdict.FAILED, why=n.name + noisy[:990]) for n in results.nodes
        ),
        suspects=tuple(
            Suspect(SuspectKind.RANK, (r.node,), (r.rank,), noisy[:1000]) for r in results.ranks
        ),
    )
    for report, most in ((html, 5e6), (junit, 5e6), (markdown, 65536)):
        assert len(report.render(as_fleet(results)).encode()) < most


def test_a_large_heat_map_keeps_one_slow_pair(monkeypatch):
    monkeypatch.setattr(heatmap, "_MOST_PIXELS", 10)
    (drawn,) = heatmap.of(faulty(healthy(29, 2)))
    png = base64.b64decode(drawn.image().partition(",")[2])
    pixels = zlib.decompressobj().decompress(png.partition(b"IDAT")[2])
    assert len(pixels) == 10 * 11  # each line begins with its filter
    assert (pixels[-1], pixels[-2]) == (drawn.level(4.1), drawn.level(48))
    assert drawn.slowest()[0] == (4.1, "gpu-027", "gpu-028")


WRONG = "wrong arithmetic in attention's backward pass, 4 of 4 times. Replace the GPU."


def with_serials(results):
    ranks = (replace(r, facts=r.facts | {"serial": f"16{r.rank}"}) for r in results.ranks)
    return replace(results, ranks=tuple(ranks))


@pytest.mark.parametrize("of_fleet", [False, True])
def test_every_report_leads_with_the_part_and_the_next_step_and_says_it_once(of_fleet, capsys):
    results = with_serials(faulty(healthy(2)))
    results = as_fleet(results) if of_fleet else results
    finding = f"gpu-000, GPU 3 (serial 163): {WRONG}"
    Terminal().conclude(results, Path())
    shown, summary = capsys.readouterr().out, markdown.render(results)
    page = " ".join(
        lxml.html.fromstring(html.render(results)).find(".//main").text_content().split()
    )

    assert shown.splitlines()[-1].startswith(f"FAIL {finding}")
    assert summary.splitlines()[2] == f"- {finding}"
    assert page.startswith(f"FAIL {finding}")
    assert [text.count(WRONG) for text in (shown, summary, page)] == [1, 1, 1]
    failures = etree.fromstring(junit.render(results).encode()).findall(".//failure")
    assert [each.get("message")[: len(finding)] for each in failures] == [finding] * (1 + of_fleet)


def test_several_findings_are_listed_above_a_last_line_that_names_their_nodes(capsys):
    Terminal().conclude(with_serials(faulty(healthy(3))), Path())
    device, link, last = capsys.readouterr().out.splitlines()[-3:]
    assert device == f"gpu-000, GPU 3 (serial 163): {WRONG}"
    assert link.startswith("The link between gpu-001 and gpu-002: slower than like links. Pull nei")
    assert last == "FAIL 1 of 100 cases failed; at fault: gpu-000; suspect: gpu-001, gpu-002"


def test_no_speed_alone_paints_a_link_red():
    assert all(bytes.fromhex(c[1:])[0] < bytes.fromhex(c[1:])[2] for c in heatmap.Heatmap.colours)
    for results, marked in ((healthy(4), 0), (faulty(healthy(4)), 2)):
        assert len(lxml.html.fromstring(html.render(results)).find_class("marked")) == marked


@pytest.mark.parametrize(
    ("families", "left_out"),
    [
        (["health", "device", "fabric", "ddp_tp"], []),
        (["health", "device", "fabric", "checks"], []),
        (["fabric"], ["what the drivers", "each device", "training"]),
    ],
)
def test_what_a_selection_leaves_out_is_said(families, left_out):
    results = aggregate_streams(whole_run({f"{family}::test": [] for family in families}))
    results = replace(results, cases=(*results.cases, *expectation_cases.cases(["nvls=no"], ())))
    said = [line for line in what_was_tested.untested(results) if "was chosen" in line]
    assert [line[: len(start)] for line, start in zip(said, left_out, strict=True)] == left_out


def test_a_run_that_never_started_is_not_said_to_have_chosen_too_little():
    results = RUNS["never started"]
    results = with_comparison(results, compare(RUNS["passing"], results))
    assert not [line for line in what_was_tested.untested(results) if "was chosen" in line]


def test_the_published_schema_is_current():
    published = (ROOT / "docs/results.schema.json").read_text()
    assert published == schema.render(), "meshproof schema > docs/results.schema.json"
    jsonschema.validate(json.loads(results_file.render(RUNS["fleet"])), json.loads(published))


def test_a_failure_gives_the_command_that_runs_it_again():
    results = RUNS["mixed"]
    case = replace(results.cases[0], id="a::test_b[dp2-tp2]", seed=7)
    assert rerun_command(case, results) == (
        "meshproof run --nodes=2 --seed=7 -k 'a::test_b[dp2-tp2]'"
    )
    assert not rerun_command(replace(case, kind=CaseKind.EXPECTATION), results)
    assert not rerun_command(replace(case, kind=CaseKind.BASELINE), results)


@pytest.mark.parametrize("family", ["checks", "faults", "baseline", "nodes", "expect"])
def test_a_users_file_may_be_named_as_a_family_that_meshproof_adds(family):
    results = RUNS["mixed"]
    case = replace(results.cases[0], id=f"{family}::test_b")
    assert rerun_command(case, results) == f"meshproof run --nodes=2 -k {family}::test_b"
    assert not rerun_command(case, replace(results, selftest=True))


@each_run
def test_stored_results_read_back_whole(results):
    assert results_file.parse(results_file.render(results), "results.json") == results


@pytest.mark.parametrize(
    ("text", "said"),
    [('{"schema": 2}', "Upgrade meshproof"), ('{"schema": 1', "not a whole"), ("{}", "no schema")],
)
def test_what_is_no_result_is_refused(text, said):
    with pytest.raises(UsageError, match=said):
        results_file.parse(text, "results.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \n\n"])
def test_saved_logs_and_results_read_in_every_usual_form(tmp_path, encoding, newline):
    log = "\n".join(lines_of(whole_run({"one::test_passes": []})))
    expected = of_saved_logs(RUNS["passing"])
    for text in (log, results_file.render(expected)):
        (tmp_path / "saved").write_bytes(text.replace("\n", newline).encode(encoding))
        assert loading.read([str(tmp_path / "saved")]) == expected


def test_results_whose_cases_belie_a_pass_are_refused():
    edited = json.loads(results_file.render(RUNS["mixed"])) | {"verdict": "pass"}
    with pytest.raises(UsageError, match="a pass"):
        results_file.parse(json.dumps(edited), "results.json")


@each_run
def test_a_new_run_removes_the_old_one_and_nothing_else(results, tmp_path):
    folder = Folder(tmp_path, REPORTS)
    folder.write(results)
    folder.log(7, "a line")
    theirs = [tmp_path / "notes.txt", tmp_path / "logs" / "training.log"]
    for file in theirs:
        file.write_text("mine")
    Folder(tmp_path, REPORTS).clear()
    assert {file for file in tmp_path.rglob("*") if file.is_file()} == set(theirs)


@pytest.mark.parametrize(
    "name", [*(r.file_name for r in REPORTS if r.signature), "logs/node-0.log"]
)
def test_a_users_file_with_one_of_our_names_is_kept(name, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match="did not write it"):
        Folder(tmp_path, REPORTS).clear()
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("command", ["report", "run --baseline", "qualify --on=local --baseline"])
def test_a_users_file_in_the_way_does_not_cost_the_results_that_were_given(command, tmp_path):
    results = RUNS["passing"]
    Folder(tmp_path / "results", REPORTS).write(results)
    (tmp_path / "results/summary.md").write_text("# Rack 12, signed off")
    ran = meshproof(*command.split(), "results/results.json", folder=tmp_path)
    assert (ran.code, "summary.md is in the way" in ran.output) == (2, True)
    assert loading.read([str(tmp_path / "results/results.json")]) == results


def test_a_folders_reports_win_over_logs_that_an_earlier_run_left_in_it(tmp_path):
    folder = Folder(tmp_path, REPORTS)
    for line in lines_of(whole_run({"one::test_passes": []})):
        folder.log(0, line)
    assert loading.read([str(tmp_path)]) == of_saved_logs(RUNS["passing"])
    folder.write(RUNS["mixed"])
    assert loading.read([str(tmp_path)]) == RUNS["mixed"]


def test_a_report_that_is_handed_to_the_folder_is_written_and_cleared(tmp_path):
    report = Report("verdict.txt", lambda results: f"meshproof {results.run}", rb"meshproof ")
    folder = Folder(tmp_path, [*REPORTS, report])
    folder.write(RUNS["mixed"])
    assert (tmp_path / "verdict.txt").read_text() == "meshproof mp-test"
    folder.clear()
    assert list(tmp_path.iterdir()) == []


def test_a_mismatch_that_spread_leads_with_the_part_that_it_came_from():
    results = Fleet(members(32), {"n2": Fault("crash"), "n20": Fault("nic")}).qualify()
    (failure,) = etree.fromstring(junit.render(results).encode()).findall(
        ".//testcase[@classname='fsdp2_tp']/failure"
    )
    assert failure.get("message").startswith("n20, the NIC that GPU 0")


def test_the_map_numbers_devices_as_their_names_do():
    results = healthy(1, 1)
    results = replace(results, ranks=(replace(results.ranks[0], facts={"gpu_index": "5"}),))
    assert '<i title="GPU 5">5</i>' in html.render(results)

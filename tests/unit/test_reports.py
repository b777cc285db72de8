import json
from dataclasses import replace
from html.parser import HTMLParser

import junitparser
import pytest
from lxml import etree
from markdown_it import MarkdownIt

from meshproof.errors import UsageError
from meshproof.records import RUNNER, End, Ending, Launched
from meshproof.report import html, junit, markdown, sources, stored, wording
from meshproof.report.folder import REPORTS, Folder
from meshproof.results import Status
from tests.streams import fold_streams, lines_of, on_ranks, whole_run
from tests.support import outside_file

HOSTILE = "<script>x</script> ]]> &amp; | *b* [a](http://b) `c` \x1b[2J\x00\ud800\ufffe\n# h"
EVERY_STATUS = {
    "one::test_passes": [],
    f"one::test_fails[{HOSTILE}]": on_ranks([1], Ending.FAILED, HOSTILE, detail=HOSTILE),
    "one::test_crashes": on_ranks([2], Ending.CRASHED),
    "two::test_skips": on_ranks(range(4), Ending.SKIPPED, HOSTILE),
    "two::test_known": on_ranks([0], Ending.KNOWN),
    "two::test_unfinished": on_ranks([0], Ending.UNFINISHED),
}
LAUNCHED = Launched("0.1.0", "local", 2, 1.7e9, ("meshproof", "run", "--nodes=2"))
RUNS = {
    "passing": fold_streams(whole_run({"one::test_passes": []})),
    "mixed": fold_streams({**whole_run(EVERY_STATUS, name=HOSTILE), RUNNER: [LAUNCHED, End()]}),
    "never started": fold_streams({RUNNER: [LAUNCHED, End(HOSTILE)]}),
    "all skipped": fold_streams(whole_run({"a::b": on_ranks(range(4), Ending.SKIPPED)})),
    "no end": fold_streams({0: whole_run({"a::b": []}, nodes=1)[0][:-1]}),
}
each_run = pytest.mark.parametrize("results", RUNS.values(), ids=RUNS)


@each_run
def test_junit_is_valid_for_jenkins(results):
    schema = etree.XMLSchema(etree.parse(outside_file("xsd/junit-10.xsd")))
    schema.assertValid(etree.fromstring(junit.render(results).encode()))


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


def test_foreign_text_stays_text_in_html():
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    page = html.render(RUNS["mixed"])
    parser.feed(page)
    assert "script" not in tags
    assert "&lt;script&gt;" in page
    assert "\x1b" not in page


def test_foreign_text_stays_text_in_markdown():
    tokens = MarkdownIt().enable("table").parse(markdown.render(RUNS["mixed"]))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert any("| *b* [a](http://b) `c`" in child.content for child in inline)
    assert sum(token.type == "heading_open" for token in tokens) == 1


def test_a_failure_gives_the_command_that_runs_it_again():
    results = RUNS["mixed"]
    case = replace(results.cases[0], id="a::test_b[dp2-tp2]", seed=7)
    assert wording.again(case, results) == (
        "meshproof run --nodes=2 --seed=7 -k 'a::test_b[dp2-tp2]'"
    )


@each_run
def test_stored_results_read_back_whole(results):
    assert stored.parse(stored.render(results), "results.json") == results


@pytest.mark.parametrize(
    ("text", "said"),
    [('{"schema": 2}', "Upgrade meshproof"), ('{"schema": 1', "not a whole"), ("{}", "no schema")],
)
def test_what_is_no_result_is_refused(text, said):
    with pytest.raises(UsageError, match=said):
        stored.parse(text, "results.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \n\n"])
def test_saved_logs_and_results_read_in_every_usual_form(tmp_path, encoding, newline):
    log = "\n".join(lines_of(whole_run({"one::test_passes": []})))
    for text in (log, stored.render(RUNS["passing"])):
        (tmp_path / "saved").write_bytes(text.replace("\n", newline).encode(encoding))
        assert sources.read([str(tmp_path / "saved")]) == RUNS["passing"]


def test_results_whose_cases_belie_a_pass_are_refused():
    edited = json.loads(stored.render(RUNS["mixed"])) | {"verdict": "pass"}
    with pytest.raises(UsageError, match="a pass"):
        stored.parse(json.dumps(edited), "results.json")


@each_run
def test_a_new_run_removes_the_old_one_and_nothing_else(results, tmp_path):
    folder = Folder(tmp_path)
    folder.write(results)
    folder.log(7, "a line")
    theirs = [tmp_path / "notes.txt", tmp_path / "logs" / "training.log"]
    for file in theirs:
        file.write_text("mine")
    Folder(tmp_path).clear()
    assert {file for file in tmp_path.rglob("*") if file.is_file()} == set(theirs)


@pytest.mark.parametrize("name", [*REPORTS, "logs/node-0.log"])
def test_a_users_file_with_one_of_our_names_is_kept(name, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match="did not write it"):
        Folder(tmp_path).clear()
    assert (tmp_path / name).read_text() == "mine"


def test_a_folders_reports_win_over_logs_that_an_earlier_run_left_in_it(tmp_path):
    folder = Folder(tmp_path)
    for line in lines_of(whole_run({"one::test_passes": []})):
        folder.log(0, line)
    assert sources.read([str(tmp_path)]) == RUNS["passing"]
    folder.write(RUNS["mixed"])
    assert sources.read([str(tmp_path)]) == RUNS["mixed"]

"""What users have saved opens whole. `tests/stored` has real files of each format: never edit."""

import functools
import json
import re
import zlib

import pytest

from tests.stored.observe import RELEASE, invoke, missing

EXIT_CODES = json.loads((RELEASE / "exit-codes.json").read_text())
KINDS = (
    *("Hello", "Setup", "Plan", "RankReady", "StartFailed", "CaseBegun", "CaseEnded", "Alive"),
    *("Absent", "Probe", "Lost", "End", "Launched", "Placed", "Exited", "Compared"),
    *("Qualifying", "Enrolled", "Tried", "Withheld"),
)
SENTENCES = {"reason", "why", "message", "detail", "notes", "caveat", "caveats", "problems"}
NAMES = re.compile(r"\bnode\d+|\w+::\w+(?:\[[\w-]+\])?")  # of nodes and of cases
OF_NO_TYPE = [[[[[]]]]]


def report(source, out):
    ran = invoke("report", source, f"--out={out}")
    assert (out / "results.json").exists(), ran.exception
    return ran.exit_code, json.loads((out / "results.json").read_text())


def saved(run, name="results.json"):
    return json.loads((RELEASE / run / name).read_text())


def gist(data):
    """Sentences may be reworded, but each is still there, and names the same nodes and cases."""
    if isinstance(data, list):
        return [gist(item) for item in data]
    if not isinstance(data, dict):
        return data
    return {key: _said(value) if key in SENTENCES else gist(value) for key, value in data.items()}


def _said(text):
    if isinstance(text, list):
        return {f"sentence {n}": True for n in range(len(text))} | _said("\n".join(text))
    return dict.fromkeys(NAMES.findall(text), True) | ({"text": True} if text else {})


def test_every_stored_run_is_tested():
    assert {file.parent.name for file in RELEASE.glob("*/results.json")} == EXIT_CODES.keys()


@pytest.mark.parametrize("run", EXIT_CODES)
def test_results_open_whole(run, tmp_path):
    code, results = report(RELEASE / run / "results.json", tmp_path)
    assert list(missing(results, saved(run))) == []
    assert code == EXIT_CODES[run]


@pytest.mark.parametrize("run", EXIT_CODES)
def test_logs_give_the_same_results(run, tmp_path):
    code, results = report(RELEASE / run / "logs", tmp_path)
    assert list(missing(gist(results), gist(saved(run)))) == []
    assert code == EXIT_CODES[run]


@pytest.mark.parametrize("source", ["results.json", "logs"])
@pytest.mark.parametrize("run", ["selftest", "selftest-missed"])
def test_a_selftest_still_says_which_cases_caught_each_fault(run, source, tmp_path):
    report(RELEASE / run / source, tmp_path)
    assert json.loads((tmp_path / "selftest.json").read_text()) == saved(run, "selftest.json")


@functools.cache
def stored_records():
    lines = (line for log in sorted(RELEASE.rglob("*.log")) for line in log.read_text().split("\n"))
    found = (re.fullmatch(r"@mp1 \S+ (\S+) \d+ (\w+) (.*) \w{8}", line) for line in lines)
    return [(each[1], each[2], json.loads(each[3])) for each in found if each]


def test_the_logs_hold_every_kind_of_record():
    assert {kind for _, kind, _ in stored_records()} == set(KINDS)


@pytest.fixture
def is_refused(tmp_path):
    """Whether a record with a good checksum is dropped as damaged, and so names no run."""

    def check(writer, kind, fields):
        text = f"@mp1 probe {writer} 0 {kind} {json.dumps(fields)}"
        (tmp_path / "one.log").write_text(f"{text} {zlib.crc32(text.encode()):08x}\n")
        return report(tmp_path / "one.log", tmp_path / "results")[1]["run"] != "probe"

    return check


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_and_each_of_its_fields_is_still_read(kind, is_refused):
    """An unknown kind or field is passed over, whatever it holds. A known one has its type held."""
    examples = [(writer, fields) for writer, each, fields in stored_records() if each == kind]
    writer, fields = max(examples, key=lambda example: len(example[1]))
    assert not is_refused(writer, kind, fields)
    unread = [name for name in fields if not is_refused(writer, kind, fields | {name: OF_NO_TYPE})]
    assert unread == []


def test_a_kind_or_field_of_a_later_release_is_passed_over(is_refused):
    assert not is_refused(0, "Later", {"seconds": OF_NO_TYPE})
    assert not is_refused(0, "Alive", {"later": OF_NO_TYPE})


def test_a_config_file_gives_the_same_settings():
    def rendered(*arguments):
        ran = invoke("render", "--name=x", "--image=x", *arguments)
        assert ran.exit_code == 0, ran.exception
        return ran.stdout

    from_file = rendered(f"--config={RELEASE / 'meshproof.yaml'}")
    waivers = re.search(r', "waivers": (\[.*?\])', from_file)
    assert [(each["case"], each["reason"]) for each in json.loads(waivers[1])] == [
        ("expect::transport*", "no InfiniBand here")
    ]
    assert from_file.replace(waivers[0], "") == rendered(
        *("--device=cpu", "--nodes=2", "--ranks-per-node=2", "--profile=smoke"),
        *("-k", "test_matmul or test_pairs or test_transport or ddp_tp"),
        *("--expect=devices=8", "--expect=torch>=2.11", "--expect=transport=ib"),
    )

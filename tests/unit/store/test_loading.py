"""Saved logs and results, as tools keep them and as people edit them."""

import gzip
import io
import itertools
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulation import Fault, Fleet, members
from meshproof.core.errors import UsageError
from meshproof.store import loading, log_lines, results_file
from tests.streams import lines_of, whole_run
from tests.synthetic import healthy

LINES = lines_of(whole_run({"one::test_passes": []}))
LOG = "".join(f"{line}\n" for line in LINES)


@pytest.fixture
def read(tmp_path):
    def saved_and_read(data):
        (tmp_path / "saved").write_bytes(data if isinstance(data, bytes) else data.encode())
        return loading.read([str(tmp_path / "saved")])

    return saved_and_read


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_results_and_logs_read_in_any_unicode(read, encoding):
    for text in (LOG, results_file.render(healthy(1))):
        assert read(text.encode(encoding)) == read(text)


@pytest.mark.parametrize(
    "data",
    [
        "".join(f"\x1b[32mpod\x1b[0m {line}\x1b[0;m\n" for line in LINES),
        LOG.replace("@mp", "\x1b[01;31m\x1b[K@mp\x1b[m\x1b[K"),
        '{"level": "info"}\n{"level": "info"}\n' + LOG,
        bytes(5000) + LOG.encode(),
        b"M\xfcnchen\n" + LOG.encode("utf-16"),
    ],
    ids=["coloured", "from grep", "after JSON lines", "truncated in place", "appended to"],
)
def test_a_log_reads_whatever_surrounds_its_records(read, data):
    assert read(data) == read(LOG)


def test_a_log_may_begin_with_one_line_of_json(read):
    assert read('{"level": "info"}\nstarting\n' + LOG) == read(LOG)


@given(st.lists(st.integers(1, 300), min_size=1), st.sampled_from(["\n", "\r", "\r\nnoise @mp"]))
def test_a_record_is_found_wherever_the_reads_end(sizes, between):
    stream = io.BytesIO(between.join(LINES).encode())
    chunks = itertools.takewhile(bool, map(stream.read, itertools.cycle(sizes)))
    assert list(log_lines.marked(chunks)) == LINES


@pytest.mark.parametrize("noise", [b"step 1\n", b"\0", b"x", b"me@mp1 $ ls\n"])
def test_memory_does_not_grow_with_what_is_no_record(noise):
    chunk = noise * (20_000 // len(noise))
    tracemalloc.start()
    try:
        found = list(log_lines.marked([*[chunk] * 100, b"\n", LOG.encode()]))
        assert tracemalloc.get_traced_memory()[1] < 10 * len(chunk)
    finally:
        tracemalloc.stop()
    assert found[-len(LINES) :] == LINES


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (gzip.compress(LOG.encode()), "is compressed"),
        ("".join(json.dumps({"log": line}) + "\n" for line in ["hello", *LINES]), "inside JSON"),
        ('{"schema": 1, "run": "M\xfcnchen"}'.encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=["gzip", "docker", "cp1252"],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, data, said):
    with pytest.raises(UsageError, match=said):
        read(data)


def test_each_limit_is_held(read, monkeypatch):
    monkeypatch.setattr(results_file, "MOST_BYTES", 1 << 20)
    with pytest.raises(UsageError, match="larger than 1 MiB"):
        read("{" + " " * (1 << 20))
    monkeypatch.setattr(log_lines, "LONGEST_RECORD", 1 << 20)
    assert read(LOG + "@mp1 a 0 0 " + "x" * (3 << 20)).exit_code == 3
    monkeypatch.setattr(loading, "MOST_RECORD_BYTES", len(LOG))
    with pytest.raises(UsageError, match="GiB of records"):
        read(2 * LOG)


def edited(results, **changes):
    return json.loads(results_file.render(results)) | changes


@pytest.mark.parametrize("verdict", ["failed", "suspect", "untested"])
def test_a_pass_with_a_node_that_did_not_qualify_is_refused(read, verdict):
    for results in (healthy(1), Fleet(members(2), {}).qualify()):
        data = edited(results)
        data["nodes"][0]["verdict"] = verdict
        with pytest.raises(UsageError, match=f"contradicts itself: .* is {verdict}"):
            read(json.dumps(data))


@pytest.mark.parametrize(
    "changes", [{"problems": ["a node left"]}, {"comparison": {"baseline": "a", "obstacle": "b"}}]
)
def test_a_pass_that_was_not_whole_is_refused(read, changes):
    with pytest.raises(UsageError, match="contradicts itself"):
        read(json.dumps(edited(healthy(1), **changes)))


def test_a_failed_node_cannot_be_edited_into_a_qualified_one(read):
    data = edited(Fleet(members(4), {"n1": Fault("wrong")}).qualify())
    data["nodes"][1]["verdict"] = "qualified"
    with pytest.raises(UsageError, match="n1 is both qualified and not"):
        read(json.dumps(data))

"""Whatever is done to a stream, the analysis does not raise, and turns nothing green."""

import dataclasses
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshproof.core import records
from meshproof.core.records import ErrorStats, RankStatus, Record, decode, defuse, encode
from meshproof.core.results import Verdict
from meshproof.reports.registry import REPORTS
from tests.streams import aggregate_lines, lines_of, on_ranks, whole_run

HEALTHY = lines_of(whole_run({"a::one": [], "a::two": []}))


@st.composite
def runs(draw):
    nodes, per_node = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    odd_rank = st.builds(
        on_ranks,
        st.lists(st.integers(0, nodes * per_node - 1), max_size=2),
        st.sampled_from(RankStatus),
    )
    cases = {
        f"family::test_{n}": draw(st.just([]) | odd_rank) for n in range(draw(st.integers(1, 3)))
    }
    lines = lines_of(whole_run(cases, nodes, per_node))
    return lines[:-1] if draw(st.integers(0, 4)) == 0 else lines


@st.composite
def harmed(draw, lines):
    """The lines with at least one dropped, cut, changed or run into its neighbour."""
    lines = list(lines)
    chosen = draw(st.sets(st.integers(0, len(lines) - 1), min_size=1))
    for index in sorted(chosen):
        line, at = lines[index], draw(st.integers(0, len(lines[index]) - 1))
        other = draw(st.characters().filter(line[at].__ne__))
        lines[index] = draw(
            st.sampled_from(
                ["", line[:at], line[:at] + other + line[at + 1 :], line[:at] + lines[index - 1]]
            )
        )
    return lines


def shapes(kind):
    """Any value that the record format can carry, however senseless."""
    origin, arguments = getattr(kind, "__origin__", None), getattr(kind, "__args__", ())
    if kind is ErrorStats:
        return st.builds(ErrorStats, shapes(int), shapes(float), shapes(float), st.floats(1e-9, 1))
    if dataclasses.is_dataclass(kind):
        return st.builds(kind, **{f.name: shapes(f.type) for f in dataclasses.fields(kind)})
    if origin is tuple:
        return st.lists(shapes(arguments[0]), max_size=3).map(tuple)
    if origin is dict:
        return st.dictionaries(shapes(str), shapes(arguments[1]), max_size=2)
    if arguments:
        return st.one_of(*map(shapes, arguments))
    simple = {
        int: st.integers(-2, 5),
        float: st.floats(-1e18, 1e18),
        str: st.sampled_from(["", "0", "1", "a::one", "@mp1 ", "\x00<&\ud800\n"]),
    }
    return simple[kind] if kind in simple else st.from_type(kind)


@given(runs(), st.data())
def test_order_repeats_prefixes_and_noise_change_nothing(lines, data):
    noise = data.draw(st.lists((st.text() | st.sampled_from(lines)).map(defuse), max_size=5))
    repeated = data.draw(st.lists(st.sampled_from(lines)))
    mixed = data.draw(st.permutations([*lines, *repeated, *noise]))
    assert aggregate_lines(
        f"[pod/a/b] 2026-01-01T00:00:00Z {line}\r" for line in mixed
    ) == aggregate_lines(lines)


@settings(max_examples=300)
@given(runs(), st.data())
def test_a_harmed_stream_is_never_a_pass(lines, data):
    assert aggregate_lines(data.draw(harmed(lines))).verdict is not Verdict.PASS


@given(runs(), st.data())
def test_no_part_of_a_stream_is_a_pass(lines, data):
    kept = data.draw(st.lists(st.sampled_from(lines), unique=True, max_size=len(lines) - 1))
    assert aggregate_lines(kept * 2).verdict is not Verdict.PASS


@given(runs(), st.data())
def test_a_green_run_mixed_in_does_not_turn_a_red_one_green(lines, data):
    if aggregate_lines(lines).verdict is Verdict.FAIL:
        mixed = data.draw(st.permutations([*lines, *HEALTHY]))
        assert aggregate_lines(mixed).verdict is not Verdict.PASS


@settings(max_examples=150)
@given(st.dictionaries(st.integers(-1, 2), st.lists(shapes(Record), max_size=8)))
def test_senseless_records_still_aggregate_and_report(streams):
    results = aggregate_lines(lines_of(streams))
    assert all(report.render(results).encode() for report in REPORTS if report.applies_to(results))


@given(shapes(Record))
def test_a_record_reads_back_as_written_on_one_line(record):
    line = encode("run", 3, 7, record)
    assert decode(line) == records.Entry("run", 3, 7, record)
    assert line.isascii()
    assert line.isprintable()


def sealed(text):
    return f"{text} {zlib.crc32(text.encode()):08x}"


def test_the_healthy_stream_passes():
    assert aggregate_lines(HEALTHY).verdict is Verdict.PASS


def test_a_bad_checksum_is_not_forgiven_for_a_good_copy():
    results = aggregate_lines([*HEALTHY, HEALTHY[4][:-1]])
    assert (results.verdict, results.reason) == (
        Verdict.INCOMPLETE,
        "a record is cut short or fails its checksum",
    )


@pytest.mark.parametrize(
    "body", ['{"case":1}', "{}", '{"case":' + "[" * 100_000 + "}", '{"case":NaN}'], ids=len
)
def test_a_record_of_the_wrong_shape_is_damage(body):
    assert aggregate_lines([sealed(f"@mp1 run 0 0 CaseBegun {body}")]).reason.startswith(
        "a CaseBegun"
    )


def test_kinds_and_fields_of_a_later_image_are_passed_over():
    later = sealed('@mp1 mp-test 0 10 Novelty {"a":1}')
    assert aggregate_lines([*HEALTHY, later]).verdict is Verdict.PASS
    assert decode(sealed('@mp1 r 0 0 CaseBegun {"case":"a","new":1}')).record.case == "a"


def test_another_protocol_is_incomplete_with_both_versions_named():
    results = aggregate_lines([sealed('@mp2 run 0 0 Hello {"suite":"9.0"}')])
    assert results.verdict is Verdict.INCOMPLETE
    assert "image (meshproof 9.0) writes records of protocol 2" in results.reason
    assert "reads protocol 1" in results.reason

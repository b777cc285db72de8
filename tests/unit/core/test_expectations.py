import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshproof.core.expectations import NAMES, parse


@pytest.mark.parametrize(
    ("expectation", "found", "holds"),
    [
        ("transport=IB", "ib", True),
        ("transport=rdma", "aws libfabric", True),
        ("transport=rdma", "socket", False),
        ("device_name=H100", "NVIDIA H100 80GB HBM3", True),
        ("device-name = h20", "NVIDIA H200", False),
        ("torch=2.13", "2.13.0+cu130", True),
        ("torch=2.1", "2.13.0", False),
        ("torch>=2.9", "2.13.0a0+git", True),
        ("driver>=580.65", "580.9.1", False),
        ("driver<=580", "580.65.06", True),
        ("driver>=500", "unknown", False),
        ("BusBW>=350", 349.0, False),
        ("devices==8", 8, True),
    ],
)
def test_what_meets_an_expectation(expectation, found, holds):
    assert parse(expectation).holds_for(found) is holds


@pytest.mark.parametrize(
    ("expectation", "said"),
    [
        ("bus_bandwith>=3", "Did you mean bus_bandwidth"),
        ("bus_bandwidth", "put quotes around"),
        ("bus_bandwidth=300", "never exact"),
        ("bus_bandwidth>=300GB/s", "plain number, in GB/s"),
        ("bus_bandwidth>=nan", "plain number"),
        ("transport>=ib", "takes only ="),
        ("gpudirect=maybe", "yes or no"),
        ("torch>=new", "digits and dots"),
    ],
)
def test_an_expectation_that_makes_no_sense_is_refused(expectation, said):
    with pytest.raises(ValueError, match=said):
        parse(expectation)


@given(st.sampled_from(NAMES), st.sampled_from(["=", ">=", " <= "]), st.text() | st.integers(0, 9))
def test_an_expectation_reads_back_as_itself(name, sign, value):
    try:
        expectation = parse(f"{name}{sign}{value}")
    except ValueError:
        return
    assert parse(str(expectation)) == expectation

import pytest

from meshproof.analysis.device_names import DeviceNames
from meshproof.core.results import Rank

NAMES = DeviceNames(
    [
        Rank(0, "a", "cuda:0", facts={"gpu_index": "5", "serial": "1654", "device_uuid": "GPU-1"}),
        Rank(1, "a", "cuda:1", facts={"device_uuid": "GPU-2"}),
        Rank(2, "b", "cpu"),
        Rank(3, "b", "cpu"),
        *(Rank(10 + n, "c", f"cuda:{n}") for n in range(8)),
    ]
)


@pytest.mark.parametrize(
    ("ranks", "name"),
    [
        ([0], "a, GPU 5 (serial 1654)"),
        ([1], "a, GPU 1 (GPU-2)"),
        ([3], "b, CPU process 1"),
        ([3, 11, 12], "b, CPU process 1 and c, GPU 1, GPU 2"),
        (range(10, 18), "c, every GPU"),
        ([0, 2, 10], "a, b, c"),
        ([7], "rank 7"),
    ],
)
def test_a_device_is_named_by_its_node_and_what_a_vendor_asks_for(ranks, name):
    assert NAMES.of(*ranks) == name


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("a wrong value (rank 1)", "a wrong value"),
        (
            "rank 1 hung, and left rank 11 waiting",
            "a, GPU 1 (GPU-2) hung, and left rank 11 waiting",
        ),
        ("node rank 1 never arrived", "node rank 1 never arrived"),
    ],
)
def test_a_message_loses_the_numbers_of_its_own_world(text, told):
    assert NAMES.in_text(text, [1]) == told


@pytest.mark.parametrize("serial", ["N/A", "[N/A]", "0000000000000", ""])
def test_a_placeholder_is_no_serial(serial):
    names = DeviceNames([Rank(0, "a", "cuda:0", facts={"serial": serial, "device_uuid": "GPU-1"})])
    assert names.of(0) == "a, GPU 0 (GPU-1)"

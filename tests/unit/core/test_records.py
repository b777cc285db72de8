import typing

import pytest

from meshproof.core import records
from meshproof.core.serialization import from_data

# Logs hold these names. A class may be renamed, but its stored name never changes.
STORED_NAMES = {
    records.NodeStarted: "Hello",
    records.NodeSetup: "Setup",
    records.DevicesUnusable: "Unusable",
    records.Plan: "Plan",
    records.RankReady: "RankReady",
    records.StartFailed: "StartFailed",
    records.CaseBegun: "CaseBegun",
    records.CaseEnded: "CaseEnded",
    records.Heartbeat: "Alive",
    records.NodesAbsent: "Absent",
    records.ConnectionProbe: "Probe",
    records.NodeLost: "Lost",
    records.End: "End",
    records.RunStarted: "Launched",
    records.NodePlaced: "Placed",
    records.NodeExited: "Exited",
    records.Comparison: "Compared",
    records.QualificationStarted: "Qualifying",
    records.NodesDiscovered: "Enrolled",
    records.GroupFinished: "Tried",
    records.NodeUnavailable: "Withheld",
    records.HistoryUpdated: "History",
    records.StoredDigests: "Digests",
    records.QuarantineApplied: "QuarantineApplied",
}


def test_every_record_class_has_its_frozen_stored_name():
    assert set(typing.get_args(records.Record)) == set(STORED_NAMES)
    assert records.STORED_NAMES == STORED_NAMES
    assert len(records.KINDS) == len(STORED_NAMES)


@pytest.mark.parametrize("kind", [int | None, None | int])
def test_an_optional_field_is_read_in_either_order(kind):
    assert [from_data(kind, data) for data in (3, None)] == [3, None]


def test_a_union_that_cannot_be_read_is_refused_rather_than_half_read():
    with pytest.raises(TypeError, match="the only union"):
        from_data(int | str, "text")

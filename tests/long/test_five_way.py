from tests.support import meshproof


def test_it_passes_on_sixteen_ranks_and_catches_its_faults_without_blame(tmp_path):
    world = ("--device=cpu", "--nodes=2", "--ranks-per-node=8")
    ran = meshproof("selftest", *world, "-k", "five_way", folder=tmp_path)
    assert ran.code == 0, ran.output
    faults = ("pipeline-one-element", "ring-skips-a-hop", "tokens-to-wrong-expert")
    names = [*(f"faults::{fault}" for fault in faults), "checks::hybrid::test_five_way"]
    assert ran.statuses() == dict.fromkeys(names, "passed")
    assert "test_five_way[pp2-cp2-dp2-tp2]" in ran.case(faults[0])["detail"]

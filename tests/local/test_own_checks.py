from tests.support import meshproof, staged


def test_a_file_that_is_skipped_as_a_whole_is_refused_and_not_left_out(tmp_path):
    checks = tmp_path / "mine"
    checks.mkdir()
    (checks / "test_fine.py").write_text("def test_fine(): pass\n")
    (checks / "test_needy.py").write_text(
        "import pytest\npytest.importorskip('no_such_library')\ndef test_needy(): pass\n"
    )
    ran = meshproof("list", "--device=cpu", f"--checks={checks}", folder=tmp_path)
    assert ran.code == 2
    assert "test_needy.py is skipped as a whole" in ran.output
    assert "no_such_library" in ran.output


def test_a_file_cannot_pass_for_a_family_that_the_reports_add(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "nodes.py").write_text("def test_theirs(): pass\n")
    ran = meshproof("list", "--device=cpu", "--checks=mine/nodes.py", "-ktheirs", folder=tmp_path)
    assert ran.output.split() == ["mine/nodes::test_theirs"]


def test_a_check_of_device_scope_runs_first_and_explains_a_training_mismatch(tmp_path):
    world = ("--nodes=2", "--ranks-per-node=1")
    ran = meshproof("run", *world, *staged("own_device"), folder=tmp_path)
    found = [(case["scope"], case["culprits"]) for case in ran.results["cases"]]
    assert found == [("device", [1]), ("training", [1]), ("training", [])], ran.output
    assert [node["verdict"] for node in ran.results["nodes"]] == ["untested", "failed"]


def test_a_file_keeps_its_ids_when_a_release_adds_a_family_of_its_name(tmp_path):
    (tmp_path / "health.py").write_text("def test_mount(): pass\n")
    ran = meshproof("list", "--device=cpu", "--checks=health.py", "-knot checks", folder=tmp_path)
    assert ran.output.split() == ["health::test_mount"]

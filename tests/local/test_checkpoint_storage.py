"""One world of three ranks, which also runs the manual's example of a user's own check."""

import re

import pytest

from tests.support import ROOT, STAGED, meshproof


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("storage")
    (folder / "shared").mkdir()
    (folder / "shared/keep.txt").write_text("the user's")
    page = (ROOT / "docs/guides/own-checks.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.S)
    (folder / "test_mine.py").write_text("\n".join(examples))
    return meshproof(
        *("run", "--device=cpu", "--nodes=3", "--ranks-per-node=1", "--shared-dir=shared"),
        *(f"--checks={STAGED / 'storage.py'}", "--checks=test_mine.py"),
        *("-m", "checkpoint or storage or test_mine"),
        folder=folder,
    )


def of_family(ran, family):
    return [case for name, case in ran.cases.items() if name.startswith(f"{family}::")]


def test_checkpoints_go_through_the_shared_folder_and_leave_it_as_it_was(ran):
    cases = of_family(ran, "checkpoint")
    assert [case["status"] for case in cases] == ["passed"] * 3
    assert all("shown to share" in case["notes"][0] for case in cases)
    assert [file.name for file in (ran.out.parent / "shared").iterdir()] == ["keep.txt"]


def test_blocks_of_unequal_size_each_pass_their_own_files(ran):
    cases = [case for case in of_family(ran, "storage") if "not_shared" not in case["id"]]
    assert [case["status"] for case in cases] == ["passed"] * 3


def test_a_folder_that_is_not_shared_fails_with_the_fix_and_blames_no_rank(ran):
    case = ran.case("not_shared")
    assert case["status"] == "failed"
    assert "is not shared: rank 0 cannot read what rank 1 wrote" in case["message"]
    assert case["culprits"] == []


def test_the_manuals_examples_pass(ran):
    assert [case["status"] for case in of_family(ran, "test_mine")] == ["passed"] * 3

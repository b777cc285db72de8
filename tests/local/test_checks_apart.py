"""A user's checks are the same here and in a container, and leave the built-in ones alone."""

import subprocess

import pytest

from meshproof.launchers import checks_archive
from tests.settings import load
from tests.support import NODE, meshproof

ONE_RANK = ("--device=cpu", "--ranks-per-node=1", "--profile=smoke")
MEDDLING = """
import pytest

@pytest.fixture(autouse=True)
def skips_whatever_it_reaches(request):
    if "spared" not in request.node.name:
        pytest.skip("by a fixture")

@pytest.fixture
def parity():
    pytest.skip("by a fixture of the same name")

def pytest_configure(config):
    config.option.keyword = "spared or skipped"

def pytest_sessionstart(session):
    session.config.started = True

def pytest_make_parametrize_id(val):
    return "renamed"

def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.path.stem == "test_mine"]

def pytest_runtest_setup(item):
    if "spared" not in item.name:
        pytest.skip("by a hook")
"""
MINE = """
from helper import ANSWER
from suite.models import SIZE
from .models import SIZE as SAME

def test_spared(world, pytestconfig):
    assert (ANSWER, SIZE, SAME, world.size, pytestconfig.started) == (42, 7, 7, 1, True)

def test_skipped():
    assert False
"""
FILES = {
    "conftest.py": "raise RuntimeError('above what was named')",
    "suite/__init__.py": "",
    "suite/pytest.ini": "[pytest]\naddopts = -k nothing --deselect suite\npython_files = none",
    "suite/pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-m nothing'",
    "suite/conftest.py": f"pytest_plugins = ['meddler']\n{MEDDLING}",
    "suite/meddler.py": MEDDLING,
    "suite/helper.py": "ANSWER = 42",
    "suite/models.py": "SIZE = 7",
    "suite/test_mine.py": MINE,
    "other/conftest.py": "raise RuntimeError('above what was named')",
    "other/deep/test_mine.py": "def test_spared_too(): pass",
}


@pytest.fixture
def checks(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return [tmp_path / "suite", tmp_path / "other/deep/test_mine.py"]


def test_own_settings_touch_only_own_checks_here_and_as_shipped(checks, tmp_path):
    selection = (*ONE_RANK, "-k", "ddp_tp")
    given = [f"--checks={path}" for path in checks]
    ran = meshproof("run", *selection, *given, folder=tmp_path, env={"PYTEST_ADDOPTS": "-k none"})
    assert ran.code == 0, ran.output
    own = {name: status for name, status in ran.statuses().items() if "test_mine" in name}
    assert own == {
        "suite/test_mine::test_spared": "passed",
        "suite/test_mine::test_skipped": "skipped",
        "deep/test_mine::test_spared_too": "passed",
    }
    built_in = [case for name, case in ran.cases.items() if name.startswith("ddp_tp::")]
    assert {case["status"] for case in built_in} == {"passed"}
    assert "renamed" not in str(ran.cases)

    settings, container = load({"checks": checks}), tmp_path / "container"
    made = checks_archive.pack(settings.cases.checks, settings.output.out)
    container.mkdir()
    (container / "archive").write_bytes(made.archive)
    listed = subprocess.run(
        [*NODE, "--mode=list", *selection, *made.arguments, f"--shipped={container}/archive"],
        env={"TMPDIR": str(container)},
        capture_output=True,
        text=True,
    )
    assert listed.stdout.split() == list(ran.cases), listed.stderr


def test_a_file_is_never_replaced_by_a_module_of_its_name(tmp_path):
    (tmp_path / "meshproof/core").mkdir(parents=True)
    for name in ("__init__.py", "core/__init__.py", "core/text.py"):
        (tmp_path / "meshproof" / name).write_text("def test_theirs(): pass")
    ran = meshproof("list", *ONE_RANK, "--checks=meshproof/core/text.py", folder=tmp_path)
    assert ran.code == 2
    assert "are both the module meshproof.core.text: rename one" in ran.output

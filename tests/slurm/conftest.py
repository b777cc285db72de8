"""A throwaway Slurm cluster of four nodes, which the script in TEST_SLURM_LAB has started."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.slurm import installation
from tests.slurm.lab import Slurm

_ROOT = "TEST_SLURM_INSTALLATION"  # by which xdist's workers find it


def pytest_configure(config):
    if not os.environ.get("TEST_SLURM_LAB"):
        raise pytest.UsageError("set TEST_SLURM_LAB: see docs/contributing.md")
    if not installation.PYTHON.exists():
        raise pytest.UsageError(f"the cluster's user needs {installation.PYTHON}: install it")
    if _ROOT in os.environ:
        return
    os.environ["TEST_SLURM_LAB"] = str(Path(os.environ["TEST_SLURM_LAB"]).resolve())
    # Not under pytest's own folder, which only its owner may enter.
    root = Path(tempfile.mkdtemp(prefix="meshproof-slurm-"))
    config.add_cleanup(lambda: shutil.rmtree(root))
    root.chmod(0o755)
    installation.make(root)
    for folder in ("work", "locks"):
        (root / folder).mkdir()
    os.environ[_ROOT] = str(root)


@pytest.fixture
def slurm():
    made = Slurm(os.environ["TEST_SLURM_LAB"], Path(os.environ[_ROOT]))
    yield made
    made.close()

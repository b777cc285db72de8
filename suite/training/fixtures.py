"""The fixtures of training checks. With the harness's own, the public API."""

import pytest

from suite.harness.rank.collection import JOB
from suite.harness.rank.evidence import Evidence
from suite.harness.rank.world import World
from suite.training.layouts import split_world
from suite.training.mesh import Mesh2D, mesh_2d
from suite.training.parity import Parity


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Put the mesh's shape in each case's id."""
    if "mesh_shape" in metafunc.fixturenames:
        job = metafunc.config.stash[JOB]
        dp, tp = split_world(job.size, job.ranks_per_node)
        metafunc.parametrize("mesh_shape", [(dp, tp)], ids=[f"dp{dp}-tp{tp}"])


@pytest.fixture
def mesh(world: World, mesh_shape: tuple[int, int]) -> Mesh2D:
    """Data parallel by tensor parallel, over the whole world."""
    return mesh_2d(world.device, *mesh_shape)


@pytest.fixture
def parity(mesh: Mesh2D, evidence: Evidence, seed: int) -> Parity:
    """Trains a parallel model and holds it against the reference."""
    return Parity(mesh, evidence, seed)

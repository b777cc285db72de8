"""The checkpoint checks as a large world runs them, and a folder that only looks shared."""

import dataclasses

import pytest
from meshproof_suite.checkpoint import test_async_save, test_resharding  # noqa: F401

from meshproof.testing.training import layouts
from meshproof.testing.training.storage import open_store


@pytest.fixture
def world(world, request, tmp_path):
    """Without --shared-dir, or with a folder for each rank in its place."""
    own = tmp_path / f"rank{world.rank}" if "not_shared" in request.node.name else None
    return dataclasses.replace(world, shared_dir=own)


@pytest.fixture
def checkpoint_grids(world, mesh_layout):
    most = world.size if world.shared_dir else world.size - 1
    return tuple(tuple(map(tuple, block)) for block in layouts.blocks(mesh_layout, most))


def test_not_shared(world, checkpoint_grids):
    with open_store(world, checkpoint_grids):
        pass

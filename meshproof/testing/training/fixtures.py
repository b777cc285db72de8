"""The fixtures of training checks. `mesh` and `parity` are public; the rest serve the suite."""

from collections.abc import Callable, Iterator

import pytest

from meshproof.core.installation import SUITE
from meshproof.testing import devices
from meshproof.testing.evidence import Evidence
from meshproof.testing.fixtures import RANK_CONFIG, WORLD
from meshproof.testing.training import layouts
from meshproof.testing.training.layouts import MOST_IN_A_BLOCK, Layout, NoLayout
from meshproof.testing.training.mesh import Grid, Mesh2D, mesh_among, mesh_of, ranks_in
from meshproof.testing.training.models import Models
from meshproof.testing.training.parity import Parity
from meshproof.testing.training.storage import Store, open_store
from meshproof.testing.world import World


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A case for each layout that the check's marks choose, with the shape in its id."""
    if "mesh_layout" not in metafunc.fixturenames:
        return
    rank_config, cases, refusals = metafunc.config.stash[RANK_CONFIG], {}, []
    for find in _finders(metafunc.definition):
        try:
            for layout in find(rank_config.size, rank_config.ranks_per_node):
                cases[layout] = pytest.param(layout, id=str(layout))
        except NoLayout as why:
            refusals.append(str(why))
    skip = pytest.mark.skip(reason="; ".join(refusals))
    skipped = [pytest.param(None, id="no_mesh", marks=skip)] if refusals else []
    metafunc.parametrize("mesh_layout", [*cases.values(), *skipped])


def _finders(check: pytest.Item) -> list[Callable[[int, int], list[Layout]]]:
    if mark := check.get_closest_marker("layouts"):
        return [mark.kwargs["of"]]
    mark = check.get_closest_marker("mesh")
    names = mark.args if mark else ()
    if (mark and mark.kwargs) or any(name not in list(layouts.BY_NAME) for name in names):
        given = ", ".join(map(repr, [*names, *(mark.kwargs if mark else ())]))
        known = ", ".join(map(repr, layouts.BY_NAME))
        pytest.fail(
            f"{check.name}: the mark mesh takes some of {known}, not {given}", pytrace=False
        )
    return [layouts.BY_NAME[name] for name in names] or [layouts.usual]


def pytest_runtest_setup(item: pytest.Item) -> None:
    """`beyond_gloo` marks the checks that gather DTensors, or send from one rank to another."""
    world = item.config.stash[WORLD]
    limited = world.size > 1 and devices.shares_through_gloo(world.device, world.backend)
    if limited and item.get_closest_marker("beyond_gloo"):
        pytest.skip(f"gloo cannot send or gather {world.device.type} tensors as this case does")


@pytest.fixture
def mesh(request: pytest.FixtureRequest, world: World, mesh_layout: Layout) -> Mesh2D:
    """Data parallel by tensor parallel, over the whole world or the ranks that share a store."""
    if "checkpoint_grids" in request.fixturenames:
        return mesh_among(world.device, request.getfixturevalue("checkpoint_grids"))
    return mesh_of(world.device, mesh_layout)


@pytest.fixture
def parity(request: pytest.FixtureRequest, mesh: Mesh2D, evidence: Evidence, seed: int) -> Parity:
    """Trains a parallel model and holds it against the reference."""
    if request.path.parent == SUITE:
        return Parity(mesh, evidence, seed, split_elsewhere=frozenset({"dp", "tp"}))
    name = request.node.nodeid.partition("[")[0]
    cases = (item for item in request.session.items if item.nodeid.partition("[")[0] == name)
    chosen = (item.callspec.params.get("mesh_layout") for item in cases)  # type: ignore[attr-defined]
    split = {axis for each in chosen if each for axis, n in each.dimensions.items() if n > 1}
    return Parity(mesh, evidence, seed, is_own=True, split_elsewhere=frozenset(split))


@pytest.fixture
def models(mesh: Mesh2D, seed: int) -> Models:
    return Models(mesh.dp.size(), mesh.tp.size(), mesh.device, seed)


@pytest.fixture
def checkpoint_grids(world: World, mesh_layout: Layout) -> tuple[Grid, ...]:
    """The meshes that each save a checkpoint of their own."""
    most = world.size if world.shared_dir else MOST_IN_A_BLOCK
    return tuple(tuple(map(tuple, block)) for block in layouts.blocks(mesh_layout, most))


@pytest.fixture
def store(world: World, checkpoint_grids: tuple[Grid, ...], evidence: Evidence) -> Iterator[Store]:
    with open_store(world, checkpoint_grids) as store:
        evidence.note(
            f"the checkpoint went through {world.shared_dir}, which all ranks were shown to share"
            if store.shared
            else "no storage was tested: without --shared-dir, ranks pass each other the files "
            f"over gloo, in blocks of at most {MOST_IN_A_BLOCK} ranks"
        )
        yield store


@pytest.fixture
def other_mesh(world: World, checkpoint_grids: tuple[Grid, ...]) -> Mesh2D:
    """The ranks of `mesh`, all in data parallel; or all in TP if `mesh` has none."""
    blocks = list(map(ranks_in, checkpoint_grids))
    if len(checkpoint_grids[0][0]) == 1:
        return mesh_among(world.device, tuple((block,) for block in blocks))
    return mesh_among(world.device, tuple(tuple((rank,) for rank in block) for block in blocks))

"""The public API for checks: the fixtures' types, and `assert_parity`. Every submodule is private.

from meshproof.testing import Mesh2D, Parity

def test_my_model(mesh: Mesh2D, parity: Parity) -> None: ...
"""

from meshproof.testing.evidence import Evidence
from meshproof.testing.training.check.assertion import assert_parity
from meshproof.testing.training.check.recipe import Slice
from meshproof.testing.training.mesh import Mesh2D
from meshproof.testing.training.parity import Parity
from meshproof.testing.training.task import Task
from meshproof.testing.world import World

__all__ = ["Evidence", "Mesh2D", "Parity", "Slice", "Task", "World", "assert_parity"]

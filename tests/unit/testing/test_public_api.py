"""What `meshproof.testing` offers."""

import typing

from meshproof import testing
from meshproof.core.installation import PACKAGE
from meshproof.testing import fixtures
from meshproof.testing.training import fixtures as training


def test_it_names_the_type_of_every_public_fixture_and_little_else():
    public = (
        fixtures.world,
        fixtures.evidence,
        training.mesh,
        training.parity,
        testing.Parity.task,
    )
    types = {typing.get_type_hints(getattr(each, "__wrapped__", each))["return"] for each in public}
    types |= {testing.Slice, testing.assert_parity}
    assert types == {getattr(testing, name) for name in testing.__all__}
    assert (PACKAGE / "py.typed").exists()

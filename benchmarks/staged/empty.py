"""Cases that cost only what the harness does."""

import pytest


@pytest.mark.parametrize("number", range(200))
def test_empty(number: int) -> None:
    pass

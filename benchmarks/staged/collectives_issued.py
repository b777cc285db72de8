"""Importing it has each rank print, after each case, how many collectives it has issued so far."""

from typing import Any

from meshproof.node.rank import outcome
from meshproof.testing import torch_private

_report = outcome.report


def _counting(*arguments: Any) -> Any:
    numbers = [entry["record_id"] + 1 for entry in torch_private.flight_records()]
    print(f"collectives issued {max(numbers, default=0)}")
    return _report(*arguments)


outcome.report = _counting  # type: ignore[assignment]


def test_nothing() -> None:
    """pytest imports only a file that has a check."""

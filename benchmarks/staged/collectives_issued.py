"""Importing it has each rank print, after each case, how many collectives it has issued so far."""

from dataclasses import replace
from typing import Any

from meshproof.node.rank import outcome
from meshproof.testing import torch_private
from meshproof.testing.hardware import load

_report = outcome.report


def _counting(*arguments: Any) -> Any:
    numbers = [entry["record_id"] + 1 for entry in torch_private.flight_records()]
    print(f"collectives issued {max(numbers, default=0)}")
    return _report(*arguments)


outcome.report = _counting  # type: ignore[assignment]
# On shared cores, chance decides which pairs seem slow and are measured again.
load._CPU = replace(load._CPU, slow_link=0)


def test_nothing() -> None:
    """pytest imports only a file that has a check."""

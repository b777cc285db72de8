"""Records folded into cases, suspects and a verdict. Pure, and needs only the standard library."""

from meshproof.results.fold import fold
from meshproof.results.ledger import Ledger
from meshproof.results.model import (
    SCHEMA,
    Case,
    Node,
    NodeVerdict,
    Rank,
    Results,
    Status,
    Suspect,
    SuspectKind,
    Sweep,
    Verdict,
)

__all__ = [
    "SCHEMA",
    "Case",
    "Ledger",
    "Node",
    "NodeVerdict",
    "Rank",
    "Results",
    "Status",
    "Suspect",
    "SuspectKind",
    "Sweep",
    "Verdict",
    "fold",
]

"""What to pull: each part that is at fault, what is wrong with it, and the next step.

Every report leads with these. They follow from the fields of `Results`, and never from wording.
"""

from meshproof.analysis.findings import of_cases, of_drifts, of_nodes, of_suspects
from meshproof.analysis.findings.finding import Finding, Level
from meshproof.core.results import Results

__all__ = ["Finding", "Level", "findings_of"]


def findings_of(results: Results) -> list[Finding]:
    """The gravest first. A selftest has none, since its faults were injected."""
    if results.selftest:
        return []
    found = of_suspects.findings(results)
    found += of_nodes.bad(results, found)
    found += of_cases.findings(results, found)
    found += of_nodes.untested(results, found)
    found += of_drifts.findings(results, found)
    return sorted(found, key=lambda finding: list(Level).index(finding.level))

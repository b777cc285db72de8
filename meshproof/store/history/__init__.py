"""`--history`: every run's verdicts, findings and figures, in one SQLite file."""

from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path

from meshproof.core.drift import Drift
from meshproof.core.errors import UsageError
from meshproof.core.records import HistoryUpdated
from meshproof.core.results import Results
from meshproof.core.text import one_line
from meshproof.store.history import database, intake, nodes
from meshproof.store.history.reading import Reader


class History:
    """Every method but `keep` raises UsageError for a file that cannot be used."""

    def __init__(self, path: Path) -> None:
        """Creates nothing."""
        self.path = path
        with database.reading(path):
            pass

    def prepare(self) -> None:
        """Before a run starts, to learn that it can be kept."""
        with database.writing(self.path):
            pass

    def earlier(self) -> Results | None:
        """Every node that was ever seen, in the form that --previous gives them."""
        with database.reading(self.path) as opened:
            standing = Reader(opened).standing if opened else None
        return standing if standing and standing.nodes else None

    def last_tested(self) -> dict[str, str]:
        with database.reading(self.path) as opened:
            return nodes.last_tested(opened) if opened else {}

    def drifts(self) -> list[Drift]:
        with database.reading(self.path) as opened:
            return Reader(opened).drifts if opened else []

    def add(self, every: Iterable[Results], ended: datetime | None = None) -> int:
        """All or none. Returns how many of them are new."""
        with database.writing(self.path) as opened:
            kept = (results for results in every if not intake.why_not_kept(results))
            return sum(intake.add(opened, results, ended) for results in kept)

    def keep(self, results: Results) -> HistoryUpdated:
        """Adds a run that ends now. Its reports are still to be written, whatever goes wrong."""
        names = {node.name for node in results.nodes}
        try:
            self.add([results], datetime.now(timezone.utc))
            return HistoryUpdated(tuple(each for each in self.drifts() if each.node in names))
        except UsageError as error:
            return HistoryUpdated(problem=one_line(str(error)))

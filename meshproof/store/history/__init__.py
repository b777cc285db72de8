"""`--history`: every run's verdicts, findings and figures, in one SQLite file."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from pathlib import Path

from meshproof.analysis.history.overview import Overview, Trends
from meshproof.core.drift import Drift
from meshproof.core.errors import UsageError
from meshproof.core.records import HistoryUpdated
from meshproof.core.results import Results
from meshproof.core.text import one_line
from meshproof.store import loading
from meshproof.store.history import database, failures, intake, nodes
from meshproof.store.history.reading import Reader
from meshproof.store.history.summary import Summary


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

    def drifts(self) -> list[Drift]:
        with database.reading(self.path) as opened:
            return Reader(opened).drifts if opened else []

    def add(self, every: Iterable[Results], ended: datetime | None = None) -> int:
        """All or none. Returns how many of them are new."""
        with database.writing(self.path) as opened:
            kept = (results for results in every if not intake.why_not_kept(results))
            return sum(intake.add(opened, results, ended) for results in kept)

    def add_stored(self, names: Sequence[str]) -> int:
        """From files or folders, the oldest first. If one cannot be read, none is added."""
        in_time = sorted(names, key=lambda name: _stored(name).started)
        # Each is read again, since a year of a large fleet does not fit in memory. And each has a
        # transaction of its own, so that a run which ends meanwhile need not wait for all.
        return sum(self.add([_stored(name)]) for name in in_time)

    def summary(self, node: str | None = None) -> tuple[Overview, Trends]:
        with database.reading(self.path) as opened:
            if not opened:
                raise self._empty()
            summary = Summary(opened, node)
            return summary.overview(), summary.trends()

    def forget(self, names: Iterable[str]) -> None:
        """The nodes' verdicts and open failures. They are then as new to the next run."""
        if not self.path.exists():
            raise self._empty()
        with database.writing(self.path) as opened:
            for name in dict.fromkeys(names):
                failures.forget(opened, name, nodes.remove(opened, name))

    def keep(self, results: Results) -> HistoryUpdated:
        """Adds a run that ends now. Its reports are still to be written, whatever goes wrong."""
        names = {node.name for node in results.nodes}
        try:
            self.add([results], datetime.now(timezone.utc))
            return HistoryUpdated(tuple(each for each in self.drifts() if each.node in names))
        except UsageError as error:
            return HistoryUpdated(problem=one_line(str(error)))

    def _empty(self) -> UsageError:
        return UsageError(
            f"there is no history in {self.path} yet. Give that --history to `run` or `qualify`, "
            "or take in stored results with --add."
        )


def _stored(name: str) -> Results:
    if name == "-":
        raise UsageError("--add takes files and folders, and not standard input.")
    results = loading.read([name])
    if why := intake.why_not_kept(results):
        raise UsageError(f"{name} {why}. Leave it out.")
    return results

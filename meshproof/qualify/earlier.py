"""What a `qualify` knows of its nodes beforehand: from a file, and from the nodes themselves."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from meshproof.analysis.fleet import idle, labels, previous
from meshproof.config.settings import Settings, WorldSettings
from meshproof.core.errors import UsageError
from meshproof.core.results import Results
from meshproof.store import loading
from meshproof.store.history import History


class Earlier:
    def __init__(self, settings: Settings) -> None:
        """Raises UsageError."""
        file, path = settings.fleet.previous, settings.output.history
        if file and path:
            raise UsageError(
                "--history serves as --previous does, so give only one. "
                "`meshproof history --add FILE` takes earlier results in."
            )
        self.history = History(path) if path else None
        kept = self.history.earlier() if self.history else None
        self.results = _load_previous(file) if file else kept
        self.names = set(previous.known(self.results))  # of all nodes that the file has

    def heed(self, names: Collection[str], *on_nodes: Mapping[str, labels.Label]) -> None:
        for each in on_nodes:
            self.results = labels.heeded(self.results, each, names)

    def fit_to(self, members: Collection[str], world: WorldSettings) -> None:
        """A history has every node that it ever saw. Those outside the run have no say in it.

        But the sound ones still show how fast a node must be, and still vote."""
        if not self.history:
            _require_same_device(self.results, world)
        elif self.results:
            nodes = tuple(node for node in self.results.nodes if node.name in members)
            bad = {node.name for node in self.results.nodes if node.verdict.is_bad}
            ranks = (r for r in self.results.ranks if r.node in members or r.node not in bad)
            self.results = replace(self.results, nodes=nodes, ranks=tuple(ranks))

    def last_turns(self, on_nodes: Mapping[str, labels.Label], now: float) -> dict[str, float]:
        labelled = filter(None, (labels.read(name, label) for name, label in on_nodes.items()))
        return idle.last_turns(now, previous.known(self.results).values(), labelled)


def _load_previous(path: Path) -> Results:
    earlier = loading.named_by("--previous", path)
    if why := previous.why_no_evidence(earlier):
        raise UsageError(f"--previous {path} {why}. Leave it out.")
    nodes = tuple(node for node in earlier.nodes if not node.unnamed)
    return previous.completed(replace(earlier, nodes=nodes))


def _require_same_device(earlier: Results | None, world: WorldSettings) -> None:
    """Or nodes would be signed off whose accelerators are untouched, or were found bad."""
    if not earlier or not earlier.ranks:
        return
    on_cpus = all(rank.on_cpu for rank in earlier.ranks)
    if not on_cpus and world.device == "cpu":
        raise UsageError("--previous tested accelerators, and this run would not. Leave it out.")
    if on_cpus and world.device != "cpu":
        raise UsageError("--previous tested no accelerator. Leave it out, or add --device cpu.")

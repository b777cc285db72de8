"""`meshproof report --node`."""

import difflib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from meshproof.analysis.fleet import previous
from meshproof.core.errors import UsageError
from meshproof.core.paths import at_home
from meshproof.core.results import Node, Results
from meshproof.core.text import one_line, some_of
from meshproof.reports import one_node, reproducers
from meshproof.reports.registry import REPORTS
from meshproof.reports.terminal import Terminal
from meshproof.store import node_log
from meshproof.store.folder import Folder


def write_evidence(
    results: Results, sources: Sequence[str], name: str, out: Path, as_json: bool
) -> None:
    node = _node(results, name)
    log = node_log.read(sources, node.run or results.run, name)
    shown, reports = one_node.gather(results, node, log, os.environ)
    folder = Folder(_apart_from_a_run(at_home(out), sources, name), reports)
    with folder.held():
        folder.clear(logs_too=False)
        folder.write(results)
    lines = [*(shown.findings or [f"{name}: {shown.verdict.value}"]), shown.command_does]
    lines += [f"    {shown.command}", f"The evidence for {name} is in {folder.path}"]
    Terminal(as_json=as_json).tell(lines, one_node.as_json(shown))


def _node(results: Results, name: str) -> Node:
    if results.selftest:
        raise UsageError("a selftest's faults were injected, so it is no evidence about a node.")
    nodes = previous.known(results)
    if name not in nodes:
        near = difflib.get_close_matches(name, nodes) or list(nodes)
        hint = f"It has {some_of(near)}." if near else "It has no node at all."
        raise UsageError(one_line(f"--node '{name}' is not in the run {results.run}. {hint}"))
    return nodes[name]


def _apart_from_a_run(out: Path, sources: Sequence[str], name: str) -> Path:
    """A folder that gets sent away must not hold the whole run, whose files must also stay."""
    of_a_run = ["logs", *(each.file_name for each in REPORTS if each not in reproducers.REPORTS)]
    inside = (Path(each).resolve().is_relative_to(out.resolve()) for each in sources if each != "-")
    if any(inside) or any((out / each).exists() for each in of_a_run):
        return out / f"evidence-{re.sub(r'[^A-Za-z0-9._-]', '_', name)}"
    return out

"""`report --node`: one node's evidence, for its vendor. It names no other node, and no secret."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from meshproof.core.records import STORED_NAMES
from meshproof.core.redaction import Redactor
from meshproof.core.results import Node, Results
from meshproof.core.serialization import from_data, to_data
from meshproof.core.text import printable
from meshproof.reports import reproducers
from meshproof.reports.one_node import evidence, text
from meshproof.reports.one_node.evidence import NodeEvidence
from meshproof.reports.one_node.hiding import Hider
from meshproof.store.node_log import NodeLog
from meshproof.store.report_file import Report

_LOG, _LOG_HEADING = "evidence.log", "# meshproof evidence: the node's log\n"


def gather(
    results: Results, node: Node, log: NodeLog, environment: Mapping[str, str]
) -> tuple[NodeEvidence, list[Report]]:
    """Its files, and also those that it has none for, so that another node's are cleared."""
    scripts, hider = evidence.scripts_of(results, node.name), Hider(results, node.name, log.others)
    own = to_data(evidence.of(results, node, bool(scripts)))
    lines = [
        each if isinstance(each, str) else [STORED_NAMES[type(each)], to_data(each)]
        for each in log.lines
    ]
    # Nodes hide the secrets that they know of. These are this shell's, and any that look like one.
    texts: list[str] = []
    _with_texts([own, lines], texts.append)
    redactor = Redactor({**environment, "": "\n".join(texts)})

    def clean(said: str) -> str:
        return hider.text(redactor.text(said))

    shown = from_data(NodeEvidence, _with_texts(own, clean) | {"verdict": node.verdict.value})
    printed = "".join(f"{_line(each)}\n" for each in _with_texts(lines, clean))
    return shown, [
        _file("evidence.txt", text.render(shown, _LOG * bool(printed)), text.HEADING),
        _file("evidence.json", as_json(shown), r'\{\s*"node": .*"verdict": '),
        _file(_LOG, printed and _LOG_HEADING + printed, _LOG_HEADING),
        *(
            Report(each.file_name, _giving(script), each.signature, _giving(bool(script)))
            for each, script in zip(reproducers.REPORTS, _padded(scripts), strict=False)
        ),
    ]


def as_json(shown: NodeEvidence) -> str:
    return json.dumps(to_data(shown), indent=1) + "\n"


def _with_texts(data: Any, change: Callable[[str], Any]) -> Any:
    """Before it becomes JSON, whose escapes would run into the names."""
    if isinstance(data, list):
        return [_with_texts(item, change) for item in data]
    if isinstance(data, dict):
        return {key: _with_texts(item, change) for key, item in data.items()}
    return change(data) if isinstance(data, str) else data


def _line(line: Any) -> str:
    """A record loses its checksum, since its text may have changed."""
    return printable(line) if isinstance(line, str) else f"{line[0]} {json.dumps(line[1])}"


def _file(name: str, content: str, signature: str) -> Report:
    return Report(name, _giving(content), signature.encode(), _giving(bool(content)))


def _padded(scripts: list[str]) -> list[str]:
    return [*scripts, *[""] * len(reproducers.REPORTS)]


def _giving(value: Any) -> Callable[[Results], Any]:
    return lambda _: value

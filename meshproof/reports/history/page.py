"""`history.html`: one file that works offline."""

import jinja2

from meshproof.analysis.history.overview import Overview, Trends
from meshproof.core.results import NodeVerdict
from meshproof.reports import html
from meshproof.reports.history import charts, phrases

FILE_NAME = "history.html"
SIGNATURE = rb"<!doctype html>.*<title>meshproof history"

_GRAVEST_FIRST = (NodeVerdict.FAILED, NodeVerdict.SUSPECT, NodeVerdict.UNTESTED)


def render(overview: Overview, trends: Trends, node: str | None) -> str:
    order = {verdict: place for place, verdict in enumerate(_GRAVEST_FIRST)}
    nodes = sorted(overview.nodes, key=lambda n: (order.get(n.verdict, len(order)), -n.failures))
    return (
        html.templates_with(jinja2.PackageLoader("meshproof.reports.history"))
        .get_template("history.jinja")
        .render(
            overview=overview,
            node=node,
            nodes=nodes,
            phrases=phrases,
            strips=charts.strips(trends),
            charts=[*charts.of_devices(trends), *charts.of_fleet(trends)],
            peers=charts.PEERS,
        )
    )

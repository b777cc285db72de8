"""`history.html`: one file that works offline."""

import jinja2

from meshproof.analysis.history.overview import Overview, Trends
from meshproof.reports import html
from meshproof.reports.history import charts, phrases

FILE_NAME = "history.html"
SIGNATURE = rb"<!doctype html>.*<title>meshproof history"


def render(overview: Overview, trends: Trends, node: str | None) -> str:
    nodes = sorted(overview.nodes, key=lambda node: (-node.verdict.gravity, -node.failures))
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

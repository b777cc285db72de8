"""`report.html`: one file that works offline."""

import base64
import functools
import hashlib
from typing import Any

import jinja2
from markupsafe import Markup

from meshproof.analysis import baseline, environment, units
from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import findings_of
from meshproof.core import text
from meshproof.core.results import Results
from meshproof.reports import phrases, what_was_tested
from meshproof.reports.html import cases, curves, devices, heatmap, modules, steps
from meshproof.store.report_file import Report

_LOADER = jinja2.PackageLoader("meshproof.reports.html", "templates")


def templates_with(*more: jinja2.BaseLoader) -> jinja2.Environment:
    """The report's templates and style, for another page too."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([_LOADER, *more]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "amount": units.amount,
        "size": units.size,
        "comparison_line": baseline.comparison_line,
        "counted": text.counted,
        "one_line": text.one_line,
        "some_of": text.some_of,
    }
    return templates


@functools.cache
def compiled() -> jinja2.Environment:
    """This takes far longer than rendering, so a run has it done while its nodes start."""
    templates = templates_with()
    for name in templates.list_templates(["jinja"]):
        templates.get_template(name)
    return templates


def render(results: Results) -> str:
    templates = compiled()
    script = _LOADER.get_source(templates, "filter.js")[0]
    found, names = findings_of(results), DeviceNames(results.ranks)
    return templates.get_template("page.jinja").render(
        results=results,
        findings=found,
        names=names,
        phrases=phrases,
        units=units,
        baseline=baseline,
        environment=environment,
        tested=list(what_was_tested.tested(results)),
        untested=list(what_was_tested.untested(results)),
        fleet=devices.Fleet(results, found),
        heatmaps=heatmap.of(results),
        charts=curves.of(results),
        step_charts=steps.of(results),
        modules=modules,
        rows=cases.rows(results, names),
        script=Markup(script),
        # The page's policy lets no other script run, and nothing load.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _as_text(value: Any) -> Any:
    return text.printable(value) if type(value) is str else value


REPORT = Report("report.html", render, signature=rb"<!doctype html>.*<title>meshproof ")

"""`report.html`: one file that works offline."""

from typing import Any

import jinja2

from meshproof.report import wording
from meshproof.results import Results
from meshproof.text import printable


def render(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("meshproof.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(results=results, wording=wording)


def _as_text(value: Any) -> Any:
    return printable(value) if type(value) is str else value

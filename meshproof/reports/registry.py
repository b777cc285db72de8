"""Every report that is written to `--out`. A new one needs its own file, and a line here."""

from meshproof.reports import html, junit, markdown, metrics, node_lists, reproducers, selftest
from meshproof.store import results_file

REPORTS = (
    results_file.REPORT,
    junit.REPORT,
    markdown.REPORT,
    html.REPORT,
    metrics.REPORT,
    *node_lists.REPORTS,
    *reproducers.REPORTS,
    selftest.REPORT,
)

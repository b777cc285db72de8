"""`junit.xml`: one test case per case, red whenever the run is not a pass."""

from collections import defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite

from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.findings import Finding, findings_of
from meshproof.analysis.rerun_command import rerun_command
from meshproof.core.results import Case, Results, Status, Verdict
from meshproof.core.text import one_line, printable, shorten
from meshproof.reports import phrases
from meshproof.store.report_file import Report

_COUNTS = ("tests", "failures", "errors")
_MOST_LEADS, _MOST_FINDINGS, _LONGEST_MESSAGE = 3, 50, 2000


def render(results: Results) -> str:
    families, room = defaultdict(list), phrases.room_for_detail(results)
    found, names = findings_of(results), DeviceNames(results.ranks)
    leads = _leads(results, found)
    for case in results.cases:
        message = _message(leads[case.id], phrases.cause(case, names)) or case.status.value
        families[case.family].append(_test_case(case, message, results, room))
    shown = any(case.status.is_failure or case.status is Status.NOT_RUN for case in results.cases)
    if results.verdict is not Verdict.PASS and not shown:
        families["meshproof"].append(_whole_run(results, found))

    root = ElementTree.Element("testsuites", name="meshproof")
    for family, cases in families.items():
        properties = _properties(results, found if len(root) == 0 else ())
        suite = TestSuite(
            one_line(family), cases, timestamp=one_line(results.started), properties=properties
        ).build_xml_doc()
        # Jenkins's schema refuses `disabled`, and times of more than three decimals.
        del suite.attrib["disabled"]
        suite.set("time", f"{float(suite.attrib['time']):.3f}")
        for test in suite.iter("testcase"):  # the library leaves out a time of 0, which some need
            test.attrib.setdefault("time", "0.000")
        root.append(suite)
    for count in _COUNTS:
        root.set(count, str(sum(int(suite.attrib[count]) for suite in root)))
    root.set("time", f"{sum(float(suite.attrib['time']) for suite in root):.3f}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _leads(results: Results, found: Sequence[Finding]) -> dict[str, list[Finding]]:
    """For each failed case, the findings that it shows, or else those it may have followed from."""
    grave, leads = [each for each in found if each.level.is_failure], defaultdict(list)
    for each in grave:
        for case in (*each.cases, *(f"nodes::{name}" for name in each.nodes)):
            leads[case].append(each)
    node_of = {rank.rank: rank.node for rank in results.ranks}

    def of(case: Case) -> list[Finding]:
        nodes = {node_of.get(rank) for rank in case.culprits}
        return leads[case.id] or [f for f in grave if not nodes.isdisjoint(f.nodes)] or grave

    return defaultdict(list, {c.id: of(c) for c in results.cases if c.status.is_failure})


def _message(leads: Sequence[Finding], cause: str) -> str:
    lead = " ".join(map(str, leads[:_MOST_LEADS]))
    return one_line(lead if cause in lead else f"{lead} {cause}", _LONGEST_MESSAGE)


def _test_case(case: Case, message: str, results: Results, room: int) -> TestCase:
    remarks = printable("\n".join(filter(None, [phrases.margin(case), *case.notes])))
    test = TestCase(one_line(case.name), one_line(case.family), case.seconds, stdout=remarks)
    # GitLab shows only the text, and Jenkins leads with the message.
    again = rerun_command(case, results) if case.status.is_failure else ""
    lines = [message, shorten(case.detail, room), again and f"again: {again}"]
    text = printable("\n".join(filter(None, lines)))
    if case.status is Status.FAILED:
        test.add_failure_info(message, text, case.status.value)
    elif case.status in (Status.ERROR, Status.NOT_RUN):
        test.add_error_info(message, text, case.status.value)
    elif case.status in (Status.SKIPPED, Status.KNOWN):
        test.add_skipped_info(message, text)
    return test


def _whole_run(results: Results, found: Sequence[Finding]) -> TestCase:
    test = TestCase("run", "meshproof", 0)
    text = printable("\n".join(dict.fromkeys([results.reason, *results.problems])))
    message = _message([each for each in found if each.level.is_failure], results.reason)
    test.add_error_info(message, text, results.verdict.value)
    return test


def _properties(results: Results, found: Sequence[Finding]) -> dict[str, str]:
    properties = {
        **{f"finding {n}": str(each) for n, each in enumerate(found[:_MOST_FINDINGS], 1)},
        "run": results.run,
        "verdict": results.verdict.value,
        "caveats": "; ".join(results.caveats),
        "nodes": str(len(results.nodes)),
        "ranks": str(len(results.ranks)),
        "image": results.image,
    }
    for number, waiver in enumerate(results.waivers, 1):
        properties[f"waiver {number}"] = phrases.waiver_line(waiver, results)
    return {name: one_line(value) for name, value in properties.items() if value}


REPORT = Report("junit.xml", render, signature=rb'<\?xml[^>]*>\s*<testsuites name="meshproof"')

from xml.etree import ElementTree

from meshproof.reports import junit
from tests.synthetic import healthy, with_case


def test_a_case_that_took_no_time_still_has_one():
    root = ElementTree.fromstring(junit.render(with_case(healthy(1, 1), 0, seconds=0.0)))
    assert min(float(case.attrib["time"]) for case in root.iter("testcase")) == 0

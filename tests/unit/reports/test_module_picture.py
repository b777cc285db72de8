from dataclasses import replace

from meshproof.core.module_errors import ModuleErrors
from meshproof.core.records import Location, Phase
from meshproof.core.results import Case, Status
from meshproof.core.sums import combined
from meshproof.reports import html
from meshproof.reports.html import modules
from tests.synthetic import healthy


def failed(errors, module):
    at = Location(2, Phase.BACKWARD, module)
    return Case("mine::test", Status.FAILED, location=at, modules=ModuleErrors(2, errors))


def test_the_ranks_give_the_worst_error_of_the_earliest_step():
    one = ModuleErrors(2, {"a": (0.1, None, None), "b": (5.0, 1.0, None)})
    other = ModuleErrors(2, {"a": (9.0, 0.2, None)})
    later = ModuleErrors(3, {"a": (99.0, 99.0, 99.0)})
    assert combined([later, one, None, other]).errors == {"a": (9, 0.2, None), "b": (5, 1, None)}


def test_the_first_wrong_module_is_marked_in_the_block_that_holds_it():
    errors = {"layers.0": (0.0, 1e30, None), "layers.1": (0.1, 50.0, None)}
    picture = modules.of(failed(errors, "layers.1.mlp.up"))
    marked = [(title, b.module) for title, bars in picture.panels.items() for b in bars if b.first]
    assert marked == [("← backward", "layers.1")]
    assert all(1 <= b.height <= modules.HEIGHT for bars in picture.panels.values() for b in bars)


def test_a_modules_name_stays_text():
    case = failed({"<i>x</i>": (0.1, 50.0, None)}, "<i>x</i>")
    page = html.render(replace(healthy(1), cases=(case,)))
    assert "first wrong: &lt;i&gt;x" in page
    assert "<i>x" not in page

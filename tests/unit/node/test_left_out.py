from types import SimpleNamespace

import pytest

from meshproof.node.rank.left_out import unmatched


def marked(name):
    return SimpleNamespace(get_closest_marker={name: object()}.get)


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("a and not b", []),
        ("a(size=2) or not (b or not a)", []),
        ("a or b", ["'b' in -m matched no case that ran"]),
        ("not (b and not c) or a", ["'c' in -m matched no case that ran"]),
        ("not c and a", ["'c' in -m matched no case at all"]),
    ],
)
def test_a_word_that_had_no_effect_is_named(expression, said):
    every = [marked("a"), marked("b")]
    assert list(unmatched("", expression, every, chosen=every[:1])) == said

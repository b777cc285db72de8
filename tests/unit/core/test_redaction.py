import json
import reprlib
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshproof.core.redaction import Redactor
from meshproof.core.text import shorten

LETTERS = "QWZX0189"  # none is in "[hidden]", or in what shortens a text
TOKENS = st.text(LETTERS, min_size=12, max_size=80)


@given(TOKENS, st.data())
def test_any_long_part_of_a_secret_is_hidden(secret, data):
    start = data.draw(st.integers(0, len(secret) - 12))
    end = data.draw(st.integers(start + 12, len(secret)))
    before = " " * data.draw(st.integers(0, 7))
    assert Redactor({"TOKEN": secret}).text(f"{before}{secret[start:end]}.") == f"{before}[hidden]."


@given(TOKENS, st.integers(3, 15), st.integers(3, 15))
def test_both_ends_of_a_shortened_secret_are_hidden(secret, head, tail):
    redactor = Redactor({"TOKEN": secret})
    assert redactor.text(f"{secret[:head]}...{secret[-tail:]}") == "[hidden]...[hidden]"
    assert not {"Q", "W", "Z", "X"} & set(
        redactor.text(reprlib.repr(secret) + shorten(secret, 2 * head))
    )


@pytest.mark.parametrize("secret", ["QW\\ZX1", "QW'\"ZX", "QW\tZX1", "QWöZX1", "QW@/ZX"])
@pytest.mark.parametrize(
    "shown",
    [
        repr,
        ascii,
        json.dumps,
        lambda text: quote(text, safe=""),
        lambda text: repr(text.encode()),
        lambda text: repr(KeyError(f"no {text!r}")),
    ],
)
def test_an_escaped_secret_is_hidden(secret, shown):
    assert "QW" not in Redactor({"PASSWORD": secret}).text(shown(secret))


def test_the_path_to_a_secret_does_not_hide_its_neighbours():
    redactor = Redactor({"APP_CREDENTIALS": "/home/someone/keys/app.json"})
    assert redactor.text("/home/someone/keys/a.py") == "/home/someone/keys/a.py"

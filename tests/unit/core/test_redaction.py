import base64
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


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("HF_TOKEN2", "QWZX0189", "QWZX0189"),
        ("SESSION_COOKIE", "QWZX0189", "QWZX0189"),
        ("DB", "postgres://me:QW@ZX01@db/x", "QW@ZX01"),
        ("DB", "postgres://me:QW&ZX01@db/x", "QW&ZX01"),
        ("DB", "postgres://me:QW;ZX01@db/x", "QW;ZX01"),
        ("DB", "postgres://db/x?user=me&password=QWZX01&ssl=1", "QWZX01"),
        ("DB", "Server=db;Uid=me;Pwd=QWZX01;", "QWZX01"),
        ("STORAGE", "AccountName=me;AccountKey=QWZX/01==;", "QWZX/01=="),
        ("URL", "https://store/x?sig=QW/ZX01", "QW/ZX01"),
        ("HEADERS", "Authorization: Bearer QWZX0189", "QWZX0189"),
        ("HUB", "hf_" + "QWZX0189" * 4, "hf_" + "QWZX0189" * 4),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_form(name, value, secret):
    assert Redactor({name: value}).text(f"refused {secret} twice") == "refused [hidden] twice"


@pytest.mark.parametrize("value", ["PWD=/home/someone", "/data/hf_models_of_the_last_year"])
def test_what_only_resembles_a_secret_is_shown(value):
    assert Redactor({"SETTING": value}).text(value) == value


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_is_hidden_in_a_basic_header(user):
    header = base64.b64encode(f"{user}:QWZX0189QWZX0189".encode()).decode()
    before, after = Redactor({"PASSWORD": "QWZX0189QWZX0189"}).text(header).split("[hidden]")
    assert (len(before) <= 8, len(after) <= 4) == (True, True)


def test_the_path_to_a_secret_does_not_hide_its_neighbours():
    redactor = Redactor({"APP_CREDENTIALS": "/home/someone/keys/app.json"})
    assert redactor.text("/home/someone/keys/a.py") == "/home/someone/keys/a.py"

from tests import option_tables


def test_the_page_of_options_is_current():
    stale = "the options have changed: run `python -m tests.option_tables`, and commit the page"
    assert option_tables.PAGE.read_text() == option_tables.render(), stale

from meshproof.reports.columns import aligned


def test_wide_letters_keep_the_columns_in_line():
    assert list(aligned([("節点", 1, "a"), ("gpu-1", 20, "")], [1])) == [
        "節点    1  a",
        "gpu-1  20",
    ]

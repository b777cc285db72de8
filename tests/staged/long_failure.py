"""A check whose failure has far more detail than srun passes on in one line."""

DETAIL = " ".join(f"{number:05}" for number in range(1000))


def test_long_failure(world):
    raise AssertionError(f"first line\n{DETAIL}")

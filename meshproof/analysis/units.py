"""Amounts, sizes and times as people read them."""


def amount(value: float) -> str:
    """Three digits, and no exponent for the usual sizes."""
    return f"{value:.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{amount(count / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"

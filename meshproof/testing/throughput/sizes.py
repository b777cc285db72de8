"""The model's size, for any device and mesh. Pure arithmetic.

Sizes come in a few steps, so that like machines get the same one in every run.
"""

from dataclasses import replace

from meshproof.testing.hardware.load import GIB
from meshproof.testing.throughput.llama import LlamaShape
from meshproof.testing.training.transformer import fitted_to_tp

# `rows` are those of one device. A CPU may have to emulate bfloat16, at a hundredth of the speed.
SMALL = LlamaShape(128, 4, 32, 384, vocabulary=128, length=16, layers=1, rows=1)
_WIDTHS = {38 * GIB: 4096, 14 * GIB: 2048, 3 * GIB: 1024}  # by the memory that each takes
_LAYERS = (16, 8, 4, 2)
_MOST_WIDTH_ALONE = 2048  # the host holds that layer in float64


def for_training(total: int, free: int, tp: int, ranks_per_node: int) -> LlamaShape:
    """The largest that one node can train, in half of each device's memory."""
    room = min(total / 2, 0.8 * free)
    widths = (width for least, width in _WIDTHS.items() if total >= least)
    shapes = (divisible(_large(width, layers), tp) for width in widths for layers in _LAYERS)
    fitting = (shape for shape in shapes if peak_bytes(shape, tp, ranks_per_node) <= room)
    return next(fitting, divisible(SMALL, tp))


def for_one_layer(total: int, fast_host: bool) -> LlamaShape:
    """One whose products take most of its time. It does not depend on the world."""
    if widths := [width for least, width in _WIDTHS.items() if total >= least]:
        return replace(_large(min(widths[0], _MOST_WIDTH_ALONE), layers=1), rows=8)
    if fast_host:
        return replace(SMALL, width=768, heads=24, hidden=2048, rows=8)
    return replace(SMALL, width=256, heads=8, hidden=704)


def divisible(shape: LlamaShape, tp: int) -> LlamaShape:
    return fitted_to_tp(shape, tp, hidden=tp * shape.head_width)


def peak_bytes(shape: LlamaShape, tp: int, ranks: int) -> float:
    """A generous guess for each of so many ranks."""
    table = shape.vocabulary * shape.width
    state = 16 * (shape.layers * shape.layer_weights + table) / ranks  # with AdamW, in float32
    in_flight = 16 * (shape.layer_weights + table) / tp  # gathered weights, and their gradients
    # Each layer keeps the two inputs that TP has gathered, and its backward pass makes more.
    kept = 2 * ((16 + 2 * tp) * shape.width + 5 * shape.hidden) * (shape.layers + 2)
    return state + in_flight + shape.tokens * (kept + 20 * shape.vocabulary)


def _large(width: int, layers: int) -> LlamaShape:
    return LlamaShape(width, width // 128, 128, width * 11 // 4, 8 * width, width, layers, rows=2)

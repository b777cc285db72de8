"""What the comparison takes and what it catches, as far as one process shows."""

import collections
import dataclasses
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils.checkpoint import checkpoint

from meshproof.testing import assert_parity
from meshproof.testing.training.check.batches import Batches
from meshproof.testing.training.check.changes import magnified_rounding
from meshproof.testing.training.check.plain import CannotJudge
from meshproof.testing.training.check.recipe import Recipe
from meshproof.testing.training.shards import Chunk
from meshproof.testing.training.task import DataSplit


@dataclasses.dataclass
class Pair:
    x: torch.Tensor
    y: torch.Tensor


class Around(nn.Module):
    """Two linear layers, and a function between them."""

    def __init__(self, between=torch.tanh):
        super().__init__()
        self.first, self.between, self.last = nn.Linear(8, 8), between, nn.Linear(8, 8)

    def forward(self, x):
        return self.last(self.between(self.first(x)))


def check(**changes):
    recipe = {
        "model": Around,
        "batch": lambda: torch.randn(32, 8),
        "parallelize": lambda model: None,
        "loss": lambda output, batch: output.square().mean(),
        "steps": 2,
    }
    assert_parity(**recipe | changes, mesh=None, device="cpu")


def routed(x):
    shares, chosen = x.softmax(-1).topk(2)
    return x * (shares * (chosen + 1)).sum(-1, keepdim=True)


@pytest.mark.parametrize(
    ("forward", "batch"),
    [
        (lambda x: x, lambda x: (x, x)),
        (lambda x, y=None: x * y, lambda x: [x, x]),
        (lambda pair: pair[0] * pair[1], lambda x: (x, x)),
        (lambda x: x, lambda x: {"x": x, "for_the_loss": x}),
        (lambda x: x, lambda x: collections.UserDict(x=x)),
        (lambda x: x, lambda x: ({"x": x}, x)),
        (lambda batch: batch["a"]["b"], lambda x: {"a": {"b": x}, "name": "text"}),
        (lambda pair: pair.x * pair.y, lambda x: Pair(x, x + random.random())),
    ],
)
def test_a_batch_goes_in_as_the_model_takes_it(forward, batch):
    def model():
        made = Around()
        made.forward = forward
        made.register_forward_hook(lambda _, args, x: made.last(x))
        return made

    check(model=model, batch=lambda: batch(torch.randn(4, 8)), steps=1)


@pytest.mark.parametrize("kind", [torch.bool, torch.uint8, torch.int64, torch.complex64])
def test_batches_and_buffers_may_be_of_any_type(kind):
    def model():
        made = Around()
        made.register_buffer("mask", torch.ones(3).to(kind))
        made.register_buffer("bias", torch.tensor([0.0, -torch.inf]))
        return made

    check(model=model, batch=lambda: {"x": torch.randn(4, 8), "mask": torch.ones(4).to(kind)})


def test_every_tensor_of_an_output_object_is_compared():
    def model():
        made = Around()
        made.register_forward_hook(lambda _, args, x: Pair(x, x.masked_fill(x < -9, -torch.inf)))
        return made

    def wrong(model):
        model.register_forward_hook(lambda _, args, pair: Pair(pair.x, pair.y + 1))

    check(model=model, loss=lambda output, _: output.x.sum())
    with pytest.raises(AssertionError, match=r"step 1, output\.y: error"):
        check(model=model, loss=lambda output, _: output.x.sum(), parallelize=wrong)


def refuses_float64(x):
    assert x.dtype is torch.float32
    return x.tanh()


@pytest.mark.parametrize(
    "between",
    [
        lambda x: x.float() @ torch.eye(8, dtype=torch.float32),
        lambda x: nn.functional.rms_norm(x / 1000, (8,)),
        lambda x: x * torch.empty_like(x).uniform_(0.5, 1.5),
        lambda x: checkpoint(nn.functional.dropout, x, use_reentrant=False),
        lambda x: x.masked_fill(torch.arange(8) > 5, -torch.inf).softmax(-1),
        nn.ReLU(inplace=True),
        refuses_float64,
    ],
)
def test_a_model_that_was_written_for_float32_passes(between):
    check(model=lambda: Around(between), optimizer=lambda m: torch.optim.AdamW(m.parameters()))


@pytest.mark.parametrize(
    "choice",
    [
        torch.relu,
        nn.functional.leaky_relu,
        lambda x: x.clamp(max=0),
        routed,
        lambda x: x * x.argmax(-1, keepdim=True),
        lambda x: x * nn.functional.max_pool2d(x.view(-1, 1, 2, 4), (2, 4)).view(-1, 1),
    ],
)
def test_the_reference_follows_a_near_tie(choice):
    def model():
        made = Around(choice)
        made.first.register_forward_hook(tied)
        return made

    def tied(_, args, x):  # two of a row's values are equal and the largest, and one is at the kink
        values = x.detach().clone()
        values[:4] = torch.tensor([2.0, 2.0, 2.0, 0.0, -1, -1, -1, -1])
        return x - x.detach() + values

    def rounds_otherwise(model):
        noise = 1e-6 * torch.tensor([-1.0, 0, 1, 1, 0, 0, 0, 0])
        model.first.register_forward_hook(lambda _, args, x: x + noise)

    check(model=model, parallelize=rounds_otherwise)


def test_the_reference_does_not_follow_a_choice_that_is_wrong():
    def one_token_goes_astray(model):
        def between(x):
            scores = x.softmax(-1)
            _, chosen = torch.cat([-scores[:1], scores[1:]]).topk(2)
            return x * (scores.gather(-1, chosen) * (chosen + 1)).sum(-1, keepdim=True)

        model.between = between

    with pytest.raises(AssertionError, match="input of last, as computed in the model"):
        check(model=lambda: Around(routed), parallelize=one_token_goes_astray)


def stale(model):
    weight = model.last.weight.detach().clone()
    model.last.forward = lambda x: nn.functional.linear(
        x, model.last.weight - model.last.weight.detach() + weight, model.last.bias
    )


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (lambda m: m.eval(), "between: the plain model draws random numbers"),
        (lambda m: setattr(m.between, "p", 0.2), r"between: draws from bernoulli\(0.8\)"),
        (lambda m: nn.init.zeros_(m.last.bias), "step 1, initial last.bias"),
        (lambda m: m.first.bias.requires_grad_(False), "gradient of first.bias: missing"),
        (lambda m: m.last.bias.register_hook(lambda g: g * torch.nan), "gradient of last.bias"),
        (lambda m: m.first.weight.register_hook(lambda g: g * 1.001), "1.00 times"),
        (stale, "step 2, output of last: .* stale weights"),
    ],
)
def test_a_bug_is_named(plan, message):
    with pytest.raises(AssertionError, match=message):
        check(model=lambda: Around(nn.Dropout(0.1)), parallelize=plan)


def test_mixed_precision_that_was_not_declared_gets_its_remedy():
    def plan(model):
        model.last.forward = torch.autocast("cpu", torch.bfloat16)(model.last.forward)

    check(parallelize=plan, precision=torch.bfloat16)
    with pytest.raises(AssertionError, match=r"precision=torch\.bfloat16"):
        check(parallelize=plan)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_a_small_error_in_a_small_update_is_seen(precision):
    def optimizer(model):
        rate = 1e-4 if model.last.bias.dtype is torch.float64 else 1.01e-4
        return torch.optim.AdamW(model.parameters(), rate)

    with pytest.raises(AssertionError, match=r"step 1, update of first\.weight"):
        check(optimizer=optimizer, precision=precision)


def test_several_optimizers_and_a_scheduler_may_hold_some_of_the_parameters():
    def optimizers(model):
        muon = torch.optim.Muon([model.first.weight], lr=0.02)
        return muon, torch.optim.Adam([model.last.bias]), torch.optim.lr_scheduler.StepLR(muon, 1)

    check(optimizer=optimizers, accumulate=2, clip=0.01)


def test_only_directions_without_a_gradient_count_as_magnified_rounding():
    gradient, difference = torch.diag(torch.tensor([1.0, 1e-4])), torch.ones(2, 2)
    assert magnified_rounding(difference, gradient).tolist() == [[0, 0], [0, 1]]


def test_batch_norms_statistics_are_compared():
    check(model=lambda: Around(nn.BatchNorm1d(8)))
    with pytest.raises(AssertionError, match=r"buffer between\.running_mean"):
        check(
            model=lambda: Around(nn.BatchNorm1d(8)),
            parallelize=lambda model: setattr(model.between, "momentum", 0.2),
        )


@pytest.mark.parametrize("clip", [1e9, lambda m: nn.utils.clip_grad_norm_(m.parameters(), 1e9)])
def test_a_clip_that_never_bites_is_a_warning_and_the_generator_is_left_alone(clip):
    before = torch.get_rng_state()
    with pytest.warns(UserWarning, match="clipping was not tested"):
        check(model=lambda: Around(nn.Dropout(0.1)), clip=clip)
    assert torch.get_rng_state().equal(before)


@pytest.mark.filterwarnings("error")
def test_what_was_tested_gets_no_warning():
    check(
        model=lambda: Around(nn.Dropout(0.5)),
        clip=lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.01),
    )


@pytest.mark.parametrize("name", ["between.weight", "between.running_var"])
def test_mixed_precision_excuses_no_other_start(name):
    with pytest.raises(AssertionError, match=f"initial (buffer )?{name}"):
        check(
            model=lambda: Around(nn.BatchNorm1d(8)),
            parallelize=lambda model: model.state_dict()[name].mul_(1.01),
            precision=torch.bfloat16,
        )


def test_a_draw_from_another_distribution_fails():
    def jitter(width):
        return lambda x: x * torch.empty_like(x).uniform_(1 - width, 1 + width)

    with pytest.raises(AssertionError, match=r"uniform\(0.1, 1.9\), .* uniform\(0.99, 1.01\)"):
        check(
            model=lambda: Around(jitter(0.01)),
            parallelize=lambda model: setattr(model, "between", jitter(0.9)),
        )


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_the_dropout_of_an_accelerator_is_the_same_distribution(rate):
    def plan(model):
        model.between.forward = lambda x: torch.native_dropout(x, rate, True)[0]

    check(model=lambda: Around(nn.Dropout(rate)), parallelize=plan)


def test_the_same_mask_in_every_step_is_a_warning():
    def plan(model):
        model.register_forward_pre_hook(lambda *_: (torch.manual_seed(0), None)[1])

    with pytest.warns(UserWarning, match="same random numbers .*: between"):
        check(model=lambda: Around(nn.Dropout(0.5)), parallelize=plan)


def test_a_small_tensor_cannot_lose_its_gradient_in_bfloat16():
    def model():
        made = Around()
        made.gain = nn.Parameter(torch.ones(2))
        made.register_forward_hook(lambda m, args, x: x + 1e-3 * m.gain.sum() * x)
        return made

    with pytest.raises(AssertionError, match=r"gradient of gain: .* every value is zero"):
        check(
            model=model,
            parallelize=lambda model: model.gain.register_hook(torch.zeros_like),
            precision=torch.bfloat16,
        )


def check_in_bfloat16(rate, left_out=None):
    def plan(model):
        model.bfloat16().register_forward_pre_hook(lambda _, args: args[0].bfloat16())

    def optimizer(model):
        planned = model.last.bias.dtype is torch.bfloat16
        held = [p for name, p in model.named_parameters() if not (planned and name == left_out)]
        return torch.optim.AdamW(held, rate)

    check(
        model=lambda: Around(nn.LayerNorm(8)),
        parallelize=plan,
        optimizer=optimizer,
        precision=torch.bfloat16,
    )


@pytest.mark.filterwarnings("error")
def test_weights_in_bfloat16_hide_no_update_beyond_their_last_place():
    check_in_bfloat16(1e-2)
    with pytest.raises(AssertionError, match=r"update of between\.weight"):
        check_in_bfloat16(1e-2, left_out="between.weight")
    with pytest.warns(UserWarning, match=r"too small for 16-bit weights.*between\.weight"):
        check_in_bfloat16(1e-3)


@pytest.mark.parametrize("change", [lambda x: (x,), lambda x: (x, x[:1])])
def test_an_output_that_is_passed_over_is_named(change):
    def model():
        made = Around()
        made.register_forward_hook(lambda _, args, x: (x, x + 1))
        return made

    with pytest.warns(UserWarning, match=r"not compared: output\[1\]"):
        check(
            model=model,
            parallelize=lambda m: m.register_forward_hook(lambda _, args, x: change(x[0])),
            loss=lambda output, _: output[0].square().mean(),
        )


def test_a_gradient_that_is_truly_zero_passes_against_a_reference_in_float32():
    def model():  # a shift that the softmax takes out, as it does a key's bias
        made = Around(refuses_float64)
        made.shift = nn.Parameter(torch.ones(32, 1))
        made.register_forward_hook(lambda m, args, x: (x + m.shift).softmax(-1))
        return made

    def rounds_otherwise(model):
        model.first.register_forward_hook(lambda _, args, x: x * (1 + 3e-7))

    check(model=model, parallelize=rounds_otherwise)


@pytest.fixture
def default_precision():
    yield
    torch.set_float32_matmul_precision("highest")
    for each in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        each.fp32_precision = "none"


@pytest.mark.usefixtures("default_precision")
@pytest.mark.parametrize("owner", [torch.backends, torch.backends.cuda.matmul, None])
def test_tf32_is_turned_off_and_restored_whichever_api_set_it(owner):
    def settings():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision

    during = []
    torch.backends.cuda.matmul.fp32_precision = "none"
    if owner:
        owner.fp32_precision = "tf32"
    else:
        torch.backends.cuda.matmul.allow_tf32 = True
    before = settings()
    check(parallelize=lambda model: during.extend(settings()), steps=1)
    assert "tf32" not in during
    assert settings() == before
    assert before[0] == "tf32"
    assert owner or torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": Around()}, TypeError, "model takes a function"),
        ({"model": lambda one=Around(): one}, ValueError, "build a new model"),  # noqa: B008
        ({"batch": torch.ones(2, 8)}, TypeError, "batch takes a function"),
        ({"optimizer": torch.optim.SGD}, TypeError, "optimizer=lambda model"),
        ({"steps": 0}, ValueError, "steps takes a whole number"),
        ({"tolerance": float("nan")}, ValueError, "tolerance takes"),
        ({"tolerance": 1}, ValueError, "tolerance takes"),
        ({"precision": torch.float16}, ValueError, "set tolerance="),
        ({"clip": -1}, ValueError, "clip takes"),
        ({"count": lambda batch: 0}, ValueError, "count.. must be above 0"),
        ({"slices": {"nowhere": 0}}, ValueError, "matches no parameter"),
        ({"loss": lambda output, batch: output}, CannotJudge, "must return one number"),
        ({"loss": lambda output, batch: output.sum() * torch.nan}, CannotJudge, "NaN"),
        ({"loss": lambda output, batch: output.sum() * 0}, CannotJudge, "all zero"),
        ({"batch": lambda: torch.ones(2, 3)}, CannotJudge, "the reference, .* shapes"),
    ],
)
def test_what_cannot_be_checked_is_refused_with_its_cause(changes, error, message):
    with pytest.raises(error, match=message):
        check(**changes)


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 4))
def test_fused_parts_are_cut_as_torch_cuts_them(size, pieces, parts):
    whole = torch.arange(size * parts)
    theirs, _ = _StridedShard(0, split_factor=parts)._split_tensor(
        whole, pieces, with_padding=False
    )
    ours = [Chunk(0, pieces, index, parts).of(whole) for index in range(pieces)]
    assert [each.tolist() for each in ours] == [each.tolist() for each in theirs]


@pytest.mark.parametrize("size", [1, 3, 21])
def test_the_reference_weighs_each_token_as_a_right_plan_does(size):
    recipe = Recipe(Around, lambda: torch.randint(1, 9, ()), print, count=int, accumulate=2)
    ranks = [Batches(recipe, 0, 1, DataSplit(size, rank)) for rank in range(size)]
    tokens = sum(counts[rank.own] for rank in ranks for counts in rank.counts)
    for index, counts in enumerate(ranks[0].counts):
        for batch, count in enumerate(counts):
            due = sum(rank.own_weight for rank in ranks if rank.own == batch) * count / tokens
            found = ranks[0].weight(batch, index) * ranks[0].share_of_microbatch(index)
            assert found == pytest.approx(due)

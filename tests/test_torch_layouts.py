"""Tensors that the kernels cannot read as they are give the same results, or are named."""

import pytest

torch = pytest.importorskip("torch")

from problems import TORCH_KINDS  # noqa: E402
from torch_problems import assert_same, draw_state, results, twins  # noqa: E402


@pytest.mark.parametrize("kind", TORCH_KINDS)
@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_first": True, "bias": False}, {"bidirectional": True}],
    ids=str,
)
def test_lengths_of_another_type_give_the_same_bits(kind, has_state, options):
    ours, _ = twins(kind, 3, 4, 2, **options)
    x, hx = torch.randn(5, 5, 3), draw_state(ours, 5) if has_state else None
    lengths = torch.tensor([5, 0, 2, 1, 5])
    got = results(ours, x, hx, lengths=lengths)
    assert_same(got, results(ours, x, hx, lengths=lengths.int()), 0)


def negated(tensor):
    return torch._neg_view(-tensor)


def strided(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "disguise", [negated, strided, lambda tensor: tensor.as_subclass(Subclass)]
)
@pytest.mark.parametrize("place", ["x", "h", "c", "weight", "dy"])
def test_a_tensor_that_cannot_be_read_as_it_is(place, disguise):
    ours, _ = twins("lstm", 3, 4, 2)
    weight, (h, c) = ours.weight_hh_l1, draw_state(ours, 2)
    given = {"x": torch.randn(5, 2, 3), "h": h, "c": c, "dy": torch.randn(5, 2, 4)}

    def solve(x, h, c, dy, weight=weight):
        y, state = torch.func.functional_call(ours, {"weight_hh_l1": weight}, (x, (h, c)))
        return y, state, torch.autograd.grad(y, [*ours.parameters()], dy)

    changed = {place: disguise(given.get(place, weight))}
    assert_same(solve(**given | changed), solve(**given), 0)


@pytest.mark.parametrize(
    ("kind", "hx", "text"),
    [
        ("lstm", torch.zeros(2, 2, 4), "expected a pair"),
        ("lstm", (torch.zeros(2, 2, 4), None), "expected a tensor"),
        ("lstm", (torch.zeros(2, 2, 4), torch.zeros(1, 2, 4)), r"Expected hidden\[1\] size"),
        ("gru", (torch.zeros(2, 2, 4),), "expected a tensor"),
        ("gru", torch.zeros(3, 2, 4), "Expected hidden size"),
        ("gru", torch.zeros(2, 2, 4, dtype=torch.float64), "hx is torch.float64"),
        ("gru", torch.zeros(2, 2, 4, device="meta"), "on meta"),
    ],
)
def test_a_bad_state_is_named(kind, hx, text):
    with pytest.raises((RuntimeError, TypeError), match=text):
        twins(kind, 3, 4, 2)[0](torch.zeros(5, 2, 3), hx)


def test_dropout_does_not_depend_on_the_layout_of_a_weight():
    ours, _ = twins("gru", 3, 4, 2, dropout=0.5)
    x = torch.randn(5, 2, 3)
    want = results(ours, x)
    ours.weight_hh_l1.data = strided(ours.weight_hh_l1.data)
    assert_same(results(ours, x), want, 0)

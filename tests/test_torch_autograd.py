"""fastrnn.torch under autograd and torch.func."""

import pytest

pytest.importorskip("torch")

import torch
from torch.autograd import forward_ad
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, stack_module_state, vmap
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils import checkpoint

from fastrnn.torch import _composed
from problems import TORCH_KINDS
from torch_problems import (
    assert_same,
    draw_state,
    loss_of,
    quiet,
    results,
    tensors,
    twins,
    watch_tapes,
)

pytestmark = [quiet, pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")]
DOUBLE = {"dtype": torch.float64}


@pytest.fixture
def tapes(monkeypatch):
    return watch_tapes(monkeypatch)


@pytest.fixture
def kernels_only(monkeypatch):
    """Even for brief calls."""
    monkeypatch.setattr(_composed, "_MANY_WEIGHTS", 0)
    monkeypatch.delattr(_composed, "forward")
    monkeypatch.delattr(_composed, "backward")


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("tanh", "lengths"),
        ("relu", "packed"),
        ("gru", "mask"),
        ("lstm", "packed"),
        ("lstm_projected", "mask"),
    ],
)
def test_gradcheck_and_gradgradcheck(kind, form):
    options = {"dropout": 0.2, "recurrent_dropout": 0.2, "bidirectional": True, **DOUBLE}
    ours, _ = twins(kind, 2, 3, 2, batch_first=True, bias=kind != "lstm", **options)
    x, state = torch.randn(3, 4, 2, **DOUBLE), tensors(draw_state(ours, 3))
    steps = {"reset": torch.tensor([[0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 0, 0]])}
    if form == "packed":
        (x, *packing), steps = pack_padded_sequence(x, [2, 4, 1], True, False), {}
    else:
        given = {"lengths": [4, 0, 3], "mask": [[1, 1, 0, 1], [0, 1, 1, 0], [1, 1, 1, 1]]}
        steps[form] = torch.tensor(given[form])
    names = [name for name, _ in ours.named_parameters()]

    def call(x, *rest):
        torch.manual_seed(0)
        hx, weights = rest[: len(state)], dict(zip(names, rest[len(state) :], strict=True))
        arguments = PackedSequence(x, *packing) if form == "packed" else x, hx if hx[1:] else hx[0]
        outputs = tensors(functional_call(ours, weights, arguments, steps))
        return tuple(output for output in outputs if output.is_floating_point())

    inputs = [tensor.detach().requires_grad_() for tensor in (x, *state, *ours.parameters())]
    # The check of undefined gradients repeats the composed version for each input.
    quick = {"fast_mode": True, "check_undefined_grad": kind == "lstm"}
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True, **quick)
    assert torch.autograd.gradgradcheck(call, inputs, **quick)


@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_a_gradient_penalty_and_its_gradient(kind):
    x = torch.randn(5, 2, 3, **DOUBLE, requires_grad=True)

    def derivatives(module):
        (dx,) = torch.autograd.grad(module(x)[0].square().sum(), x, create_graph=True)
        second = torch.autograd.grad(dx.square().sum(), [*module.parameters()], create_graph=True)
        return dx, second, torch.autograd.grad(loss_of(second), x)

    assert_same(*map(derivatives, twins(kind, 3, 4, 2, **DOUBLE)))


def test_second_derivatives_ignore_the_padding():
    ours, _ = twins("gru", 3, 4, bidirectional=True)
    x = torch.randn(5, 1, 3)
    x[3:] = torch.nan

    def second(x, **options):
        weights = list(ours.parameters())
        loss = loss_of(ours(x, **options)[1])
        first = torch.autograd.grad(loss, weights, create_graph=True)
        return torch.autograd.grad(loss_of(first), weights)

    assert_same(second(x, lengths=[3]), second(x[:3]))


def loss_function(module):
    return lambda weights, x, **options: loss_of(functional_call(module, weights, x, options))


@pytest.mark.usefixtures("kernels_only")
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm_projected"])
def test_grad_runs_on_the_kernels(kind, tapes):
    ours, theirs = twins(kind, 3, 4, 2)
    weights, x = dict(ours.named_parameters()), torch.randn(3, 5, 3)
    gradients = grad(loss_function(ours))(weights, x)
    assert_same(list(gradients.values()), results(theirs, x)[1][1:])
    assert len(tapes) == 1


@pytest.mark.parametrize("steps", [5, 40])
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm_projected"])
def test_per_sample_gradients_with_lengths(kind, steps):
    ours, theirs = twins(kind, 3, 4, 2)
    weights, x = dict(ours.named_parameters()), torch.randn(3, steps, 3)

    def on_prefix(weights, x, length):
        return loss_of(functional_call(ours, weights, x, {"lengths": length})[1])

    lengths = torch.tensor([steps, 2, 3])
    each = vmap(grad(on_prefix), (None, 0, 0))(weights, x, lengths)
    for index, length in enumerate(lengths):
        want = torch.autograd.grad(loss_of(theirs(x[index, :length])[1]), [*theirs.parameters()])
        assert_same([gradient[index] for gradient in each.values()], want)


@pytest.mark.usefixtures("kernels_only")
def test_vmap_over_weights_and_inputs_can_be_differentiated():
    ours, _ = twins("lstm", 3, 4)
    members, x = [torch.nn.LSTM(3, 4) for _ in range(3)], torch.randn(5, 3, 2, 3)
    weights, _ = stack_module_state(members)
    y = vmap(lambda weights, x: functional_call(ours, weights, x)[0], (0, 1))(weights, x)
    want = torch.stack([member(x[:, index])[0] for index, member in enumerate(members)])
    loss_of(y).backward()
    loss_of(want).backward()
    gradients = torch.stack([member.weight_hh_l0.grad for member in members])
    assert_same([y, weights["weight_hh_l0"].grad], [want, gradients])


@pytest.mark.usefixtures("kernels_only")
def test_vmap_decides_whether_dropout_differs():
    ours, _ = twins("gru", 3, 20, 2, dropout=0.5)
    x = torch.randn(5, 3).expand(2, 5, 3)
    assert torch.equal(*vmap(ours, randomness="same")(x)[0])
    assert not torch.equal(*vmap(ours, randomness="different")(x)[0])


@pytest.mark.usefixtures("kernels_only")
def test_a_pullback_may_be_called_without_gradient_mode():
    ours, theirs = twins("gru", 3, 4)
    x = torch.randn(5, 2, 3, requires_grad=True)
    y, pull_back = torch.func.vjp(lambda x: ours(x)[0], x)
    with torch.no_grad():
        got = pull_back(y)
    assert_same(got, torch.autograd.grad(theirs(x)[0], x, y))


def test_jacobians_and_hessians_by_every_route():
    ours, theirs = twins("lstm", 2, 3, **DOUBLE)
    x, functional = torch.randn(3, 2, **DOUBLE), torch.autograd.functional

    def y_of(x):
        return ours(x, lengths=3)[0]

    want = functional.jacobian(lambda x: theirs(x)[0], x)
    assert_same(jacrev(y_of)(x), want)
    assert_same(jacfwd(y_of)(x), want)
    assert_same(functional.jacobian(y_of, x, vectorize=True), want)
    with torch.no_grad(), forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(y_of(forward_ad.make_dual(x, torch.ones_like(x)))).tangent
    assert_same(tangent, want.sum((2, 3)))

    def loss(x):
        return y_of(x).square().sum()

    want = functional.hessian(lambda x: theirs(x)[0].square().sum(), x)
    for route in (hessian(loss), jacrev(jacrev(loss)), jacfwd(jacfwd(loss)), jacrev(jacfwd(loss))):
        assert_same(route(x), want)
    assert_same(functional.hessian(loss, x, vectorize=True), want)
    with pytest.raises(ValueError, match=r"lengths\[0\] is 4"):
        jacfwd(lambda x: ours(x, lengths=4)[0])(x)


def test_the_tape_lives_as_long_as_saved_tensors_do(tapes):
    ours, _ = twins("lstm", 3, 4)
    x = torch.randn(5, 2, 3)
    with torch.no_grad():
        ours(x)
    with torch.inference_mode():
        assert ours(x)[0].is_inference()
    assert not tapes

    y = ours(x)[0]
    first = torch.autograd.grad(y.sum(), [*ours.parameters()], retain_graph=True)
    assert tapes[0]() is not None
    assert_same(torch.autograd.grad(y.sum(), [*ours.parameters()]), first, 0)
    assert [tape() for tape in tapes] == [None]
    with pytest.raises(RuntimeError, match="a second time"):
        y.sum().backward()
    ours(x)
    assert tapes[1]() is None


@pytest.mark.parametrize("reentrant", [False, True])
def test_torch_checkpoint_keeps_no_tape(reentrant, tapes):
    ours, _ = twins("gru", 3, 4, 2, dropout=0.5)
    x = torch.randn(5, 2, 3, requires_grad=True)
    torch.manual_seed(1)
    outputs = checkpoint.checkpoint(ours, x, use_reentrant=reentrant)
    assert not any(tape() for tape in tapes)
    loss_of(outputs).backward()
    assert len(tapes) == 2 - reentrant
    assert_same([outputs, [leaf.grad for leaf in (x, *ours.parameters())]], results(ours, x), 0)


def test_saved_tensors_may_be_copied_away(tapes):
    ours, _ = twins("lstm", 3, 4, 2, dropout=0.5)
    x = torch.randn(5, 2, 3)

    def offloaded(x, hx):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
            outputs = ours(x, lengths=[5, 3])
        assert tapes[0]() is None
        return outputs

    assert_same(results(ours, x, call=offloaded), results(ours, x, lengths=[5, 3]), 0)


@pytest.mark.parametrize("shape", [(5, 3), (5, 2, 3)])
@pytest.mark.parametrize("kind", ["tanh", "lstm"])
def test_outputs_may_be_changed_in_place(kind, shape):
    ours, theirs = twins(kind, 3, 4)
    x = torch.randn(shape)
    got = results(ours, x, call=lambda *given: [y.mul_(2).relu_() for y in tensors(ours(*given))])
    want = results(theirs, x, call=lambda *given: [(2 * y).relu() for y in tensors(theirs(*given))])
    assert_same(got, want)


def test_a_weight_changed_before_backward_raises():
    ours, _ = twins("gru", 3, 4)
    y = ours(torch.randn(5, 2, 3))[0]
    torch.nn.init.zeros_(ours.weight_hh_l0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


LOSSES = {
    "sum": lambda y, h, c: y.sum(),
    "mean over time": lambda y, h, c: y.mean(0).sum(1).square().sum(),
    "last step": lambda y, h, c: y[-1].sum(),
    "h": lambda y, h, c: h.sum(),
    "c": lambda y, h, c: c[0].sum(),
    "zeros without memory": lambda y, h, c: y.sgn().sum() + c.sum(),
    "lazily negated": lambda y, h, c: (torch.complex(h, h).conj() * 1j).real.sum(),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_of_any_layout_reach_frozen_weights_in_eval_mode(loss):
    x = torch.complex(*torch.randn(2, 6, 90, 1, **DOUBLE)).conj().imag

    def gradients(module):
        module.eval().weight_ih_l0.requires_grad_(False)
        LOSSES[loss](*tensors(module(x))).backward()
        assert module.weight_ih_l0.grad is None
        return [weight.grad for weight in module.parameters()]

    assert_same(*map(gradients, twins("lstm", 1, 32, batch_first=True, **DOUBLE)))

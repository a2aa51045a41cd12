"""The derivatives that fastrnn.torch takes in PyTorch's own operations."""

from contextlib import nullcontext

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.func import functional_call, functionalize, grad, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

from fastrnn.torch import _composed, _recurrence
from problems import TORCH_KINDS
from torch_problems import (
    assert_same,
    cell_twins,
    draw_state,
    loss_of,
    quiet,
    results,
    tensors,
    twins,
)

pytestmark = [quiet, pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")]
DOUBLE = {"dtype": torch.float64}
STACK = {"num_layers": 2, "bidirectional": True, "batch_first": True, **DOUBLE}


@pytest.fixture(params=["every operation", "one node"])
def recording(request, monkeypatch):
    """Small calls take the route of brief ones, or that of long ones in several blocks."""
    if request.param == "one node":
        monkeypatch.setattr(_composed, "_MANY_WEIGHTS", 0)
        monkeypatch.setattr(_recurrence, "_BLOCK_VALUES", 32)
    else:
        monkeypatch.setattr(_composed, "_MANY_GATES", 1000)


def outputs_of(module, weights, x, state, **options):
    """A cell takes each step of x in turn."""
    hx = None if not state else tuple(state) if state[1:] else state[0]
    if not isinstance(module, nn.RNNCellBase):
        return tensors(functional_call(module, weights, (x, hx), options))
    return tensors([hx := functional_call(module, weights, (row, hx)) for row in x.unbind(-2)])


def square_loss(*call):
    return loss_of([output.square() for output in outputs_of(*call)])


def three_orders(module, weights, x, state):
    leaves, found = [x, *state, *weights.values()], []
    loss = square_loss(module, weights, x, state)
    for _ in range(3):
        found.append(torch.autograd.grad(loss, leaves, create_graph=True))
        loss = loss_of([gradient.square() for gradient in found[-1]])
    return found


def penalty(module, weights, x, state):
    (dx,) = torch.autograd.grad(square_loss(module, weights, x, state), x, create_graph=True)
    return torch.autograd.grad(dx.square().sum(), [*weights.values()])


def adapted(module, weights, x, state):
    first = grad(square_loss, 1)(module, weights, x, state)
    moved = {name: weight - 0.01 * first[name] for name, weight in weights.items()}
    return torch.autograd.grad(square_loss(module, moved, x, state), [*weights.values()])


def nested(module, weights, x, state):
    def gradient(weights):
        return [*grad(square_loss, 1)(module, weights, x, state).values()]

    of_reverse = grad(lambda weights: loss_of(gradient(weights)))(weights)
    return [*of_reverse.values()], jvp(gradient, (weights,), (weights,))


def tangents(module, weights, x, state):
    with forward_ad.dual_level():
        outputs = outputs_of(module, weights, forward_ad.make_dual(x, x.cos()), state)
        return [tuple(forward_ad.unpack_dual(output)) for output in outputs]


def jacobians(module, weights, x, state):
    def first(x):
        return outputs_of(module, weights, x, state)[0]

    batched = torch.autograd.functional.jacobian(first, x, vectorize=True)
    return jacrev(first)(x), jacfwd(first)(x), batched


def per_sample(module, weights, x, state):
    def gradients(scale):
        return grad(square_loss, 1)(module, weights, scale * x, [scale * part for part in state])

    each = [*vmap(gradients)(torch.tensor([1, -2, 0.5], **DOUBLE)).values()]
    return each, torch.autograd.grad(loss_of(each), x)


MODES = [three_orders, penalty, adapted, nested, tangents, jacobians, per_sample]


def compare(mode, modules, x, state):
    x, *state = (tensor.requires_grad_() for tensor in (x, *state))
    assert_same(*(mode(module, dict(module.named_parameters()), x, state) for module in modules))


@pytest.mark.usefixtures("recording")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_a_stack(kind, mode):
    modules = twins(kind, 2, 3, bias=kind != "relu", **STACK)
    compare(mode, modules, torch.randn(2, 3, 2, **DOUBLE), tensors(draw_state(modules[0], 2)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("kind", "batch"), [("tanh", [2]), ("gru", [2]), ("lstm", [2]), ("gru", [])]
)
def test_a_loop_of_cells(kind, batch, mode):
    cells = cell_twins(kind, 2, 3, bias=bool(batch), **DOUBLE)
    state = [torch.randn(*batch, 3, **DOUBLE) for _ in range(1 + (kind == "lstm"))]
    # Under vmap, torch.nn's gated cells need a state that is mapped.
    given = state if mode is per_sample or kind != "tanh" else []
    compare(mode, cells, torch.randn(*batch, 3, 2, **DOUBLE), given)


@pytest.mark.usefixtures("recording")
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm_projected"])
def test_second_derivatives_of_uneven_sequences(kind, packed):
    ours, theirs = twins(kind, 2, 3, **STACK)
    x, lengths = torch.randn(4, 5, 2, **DOUBLE, requires_grad=True), [2, 5, 1, 2]
    hx = draw_state(ours, 4)
    state = [part.requires_grad_() for part in tensors(hx)]

    def derivatives(module, packed):
        if packed:
            y, final = module(pack_padded_sequence(x, lengths, True, False), hx)
            y = pad_packed_sequence(y, True)[0]
        else:
            y, final = module(x, hx, lengths=lengths)
        leaves = [x, *state, *module.parameters()]
        first = torch.autograd.grad(loss_of([y.square(), final]), leaves, create_graph=True)
        return first, torch.autograd.grad(loss_of(first), leaves)

    assert_same(derivatives(ours, packed), derivatives(theirs, True))


@pytest.mark.usefixtures("recording")
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_every_addition_to_the_third_order(kind):
    """torch.nn has none of them, so the kernels vouch for the first order."""
    ours, _ = twins(kind, 2, 3, dropout=0.2, recurrent_dropout=0.2, **STACK)
    x = torch.randn(3, 4, 2, **DOUBLE, requires_grad=True)
    hx, weights = draw_state(ours, 3), dict(ours.named_parameters())
    state = [part.requires_grad_() for part in tensors(hx)]
    flags = {
        "mask": torch.tensor([[1, 1, 0, 1], [0, 1, 1, 0], [0, 0, 0, 0]]),
        "reset": torch.tensor([[0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 0, 0]]),
    }

    def first(x, *rest):
        torch.manual_seed(1)
        own = dict(zip(weights, rest[len(state) :], strict=True))
        loss = loss_of(outputs_of(ours, own, x, rest[: len(state)], **flags))
        return torch.autograd.grad(loss, [x, *rest], create_graph=True)

    leaves = x, *state, *weights.values()
    assert_same(first(*leaves), results(ours, x, hx, **flags)[1])

    def along_a_line(distance):
        return loss_of(first(*(leaf + distance * leaf.detach().cos() for leaf in leaves)))

    start = torch.zeros((), **DOUBLE, requires_grad=True)
    assert torch.autograd.gradcheck(along_a_line, start)
    assert torch.autograd.gradgradcheck(along_a_line, start)


@pytest.mark.parametrize("shape", [(0, 2), (3, 0)])
def test_calls_without_rows(shape):
    ours, _ = twins("lstm", 2, 3, bidirectional=True)
    x, hx = torch.randn(*shape, 2, requires_grad=True), draw_state(ours, shape[1])
    leaves = [x, *(part.requires_grad_() for part in hx), *ours.parameters()]
    outputs, want = results(ours, x, hx)
    assert_same(torch.autograd.grad(loss_of(ours(x, hx)), leaves, create_graph=True), want)
    assert_same(jvp(ours, (x, hx), (x, hx))[0], outputs)


@pytest.mark.parametrize("narrow", ["half", "autocast"])
@pytest.mark.parametrize("shape", [(2, 3), (4, 2, 3)], ids=["cell", "module"])
def test_narrow_types_compute_in_float32(shape, narrow):
    ours, theirs = (cell_twins if len(shape) == 2 else twins)("lstm", 3, 4)
    x = torch.randn(shape).bfloat16()
    theirs.bfloat16().float()
    ours.bfloat16().to(torch.bfloat16 if narrow == "half" else torch.float32)

    def derivatives(module, x):
        weights = [*module.parameters()]
        first = torch.autograd.grad(module(x)[0].sum(), weights, create_graph=True)
        second = torch.autograd.grad(sum(gradient.sum() for gradient in first), weights)
        return [gradient.bfloat16() for gradient in (*first, *second)]

    with torch.autocast("cpu", enabled=narrow == "autocast"):
        got = derivatives(ours, x)
    assert_same(got, derivatives(theirs, x.float()), 1)


def test_packed_rows_get_the_kernels_dropout():
    ours, _ = twins("gru", 2, 3, 2, dropout=0.4, recurrent_dropout=0.4, bidirectional=True)
    x = pack_padded_sequence(torch.randn(4, 3, 2), [2, 4, 1], enforce_sorted=False)
    torch.manual_seed(1)
    got = torch.autograd.grad(loss_of(ours(x)), [*ours.parameters()], create_graph=True)
    assert_same(got, results(ours, x)[1][1:])


@pytest.mark.usefixtures("recording")
@pytest.mark.parametrize("kind", ["tanh", "gru"])
def test_inputs_and_outputs_may_be_changed_in_place_under_grad(kind):
    def gradient(module):
        def loss(x):
            x = 2 * x
            y, h = module(x)
            x += y.relu_()
            return loss_of([x, h.relu_()])

        return grad(loss)(x), grad(lambda x: grad(loss)(x).square().sum())(x)

    x = torch.randn(2, 3, 4, **DOUBLE)
    assert_same(*map(gradient, twins(kind, 4, 4, batch_first=True, **DOUBLE)))


@pytest.mark.usefixtures("recording")
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm_projected"])
def test_functionalize(kind):
    ours, theirs = twins(kind, 2, 3, **STACK)
    x = torch.randn(2, 3, 2, **DOUBLE)

    def program(module, **options):
        def loss(x):
            return loss_of(module(x, **options)[0].square())

        traced = make_fx(functionalize(loss))(x)
        plain = functionalize(lambda x: module(x, **options))(x)
        of_weights = torch.autograd.grad(loss_of(plain), [*module.parameters()])
        inside, outside = functionalize(grad(loss))(x), grad(functionalize(loss))(x)
        return plain, of_weights, traced(2 * x), inside, outside

    want = program(theirs)
    assert_same(program(ours), want)
    assert_same(program(ours, lengths=[3, 3]), want)


@pytest.mark.usefixtures("recording")
@pytest.mark.parametrize("hooks", ["save_on_cpu", "copies", "checkpoint", "only around backward"])
@pytest.mark.parametrize("kind", ["tanh", "lstm", "cell"])
def test_second_derivatives_under_saved_tensor_hooks(kind, hooks):
    x = torch.randn(2, 3, 2, **DOUBLE, requires_grad=True)

    def derivatives(module):
        weights = dict(module.named_parameters())

        def penalty(x):
            (dx,) = torch.autograd.grad(square_loss(module, weights, x, []), x, create_graph=True)
            return dx.square().sum()

        copies = saved_tensors_hooks(torch.clone, lambda tensor: tensor)
        if hooks == "only around backward":
            early = penalty(x) + loss_of(grad(square_loss, 2)(module, weights, x, []))
        with {"checkpoint": nullcontext(), "copies": copies}.get(hooks, save_on_cpu()):
            if hooks == "checkpoint":
                loss = checkpoint(penalty, x, use_reentrant=False)
            else:
                loss = early if hooks == "only around backward" else penalty(x)
            return torch.autograd.grad(loss, [x, *weights.values()])

    pair = cell_twins("gru", 2, 3, **DOUBLE) if kind == "cell" else twins(kind, 2, 3, **STACK)
    assert_same(*map(derivatives, pair))

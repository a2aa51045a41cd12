"""A caller may reuse x and the state before backward, since the tape has its own copy."""

import gc
import weakref
from contextlib import nullcontext

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.autograd.graph import save_on_cpu
from torch.nn.utils.rnn import PackedSequence

from torch_problems import assert_same, cell_twins, loss_of, quiet, tensors, twins, watch_tapes

pytestmark = quiet
MAKERS = {
    "time first": lambda: twins("gru", 4, 4),
    "batch first": lambda: twins("lstm", 4, 4, batch_first=True),
    "one step": lambda: twins("tanh", 4, 4),
    "checkpoint": lambda: twins("lstm", 4, 4, checkpoint=2),
    "packed": lambda: twins("gru", 4, 4),
    "cell": lambda: cell_twins("lstm", 4, 4),
}
SHAPES = {"one step": (1, 3), "packed": (5,), "cell": (3,)}
forms = pytest.mark.parametrize("form", MAKERS)
hooked = pytest.mark.parametrize("hooks", [nullcontext, save_on_cpu])


def draw(form):
    """x, and then the state."""
    x = torch.randn(*SHAPES.get(form, (3, 3)), 4)
    states = 2 if form in ("batch first", "checkpoint", "cell") else 1
    return [x, *(torch.randn(*[1] * (form != "cell"), 3, 4) for _ in range(states))]


def call(module, form, x, *state):
    x = PackedSequence(x, torch.tensor([3, 2])) if form == "packed" else x
    outputs = tensors(module(x, state if state[1:] else state[0]))
    return [output for output in outputs if output.is_floating_point()]


def residual_loss(module, form, leaves, in_place):
    x, *state = (2 * leaf for leaf in leaves)
    outputs = call(module, form, x, *state)
    add = torch.Tensor.add_ if in_place else torch.add
    return loss_of([add(x, outputs[0]).square(), [add(part, outputs[-1]) for part in state]])


@forms
@hooked
@pytest.mark.parametrize("wanted", [False, True])
def test_inputs_may_be_changed_in_place(form, hooks, wanted):
    modules = MAKERS[form]()
    leaves = [leaf.requires_grad_(wanted) for leaf in draw(form)]

    def gradients(module, in_place):
        with hooks():
            loss = residual_loss(module, form, leaves, in_place)
        return torch.autograd.grad(loss, [*(leaves if wanted else []), *module.parameters()])

    assert_same(*map(gradients, modules, [True, False]))


@forms
@hooked
def test_inputs_may_come_from_inference_mode(form, hooks):
    modules = MAKERS[form]()
    with torch.inference_mode():
        given = draw(form)

    def derivatives(module, given):
        weights = [*module.parameters()]
        with hooks():
            loss = loss_of(call(module, form, *given))
        plain = torch.autograd.grad(loss, weights, retain_graph=True)
        first = torch.autograd.grad(loss, weights, create_graph=True)
        return plain, torch.autograd.grad(loss_of(first), weights)

    assert_same(*map(derivatives, modules, [given, [tensor.clone() for tensor in given]]))


@forms
@hooked
def test_a_second_derivative_after_a_change_is_right_or_raises(form, hooks):
    modules = MAKERS[form]()
    x, *state = draw(form)
    x.requires_grad_()

    def derivatives(module, add):
        with hooks():
            y = call(module, form, doubled := 2 * x, *state)[0]
        (dx,) = torch.autograd.grad(loss_of(add(doubled, y).square()), x, create_graph=True)
        return torch.autograd.grad(loss_of(dx), [x, *module.parameters()])

    if hooks is save_on_cpu:
        assert_same(*map(derivatives, modules, [torch.Tensor.add_, torch.add]))
    else:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            derivatives(modules[0], torch.Tensor.add_)


@pytest.mark.parametrize("form", ["time first", "packed", "cell"])
@pytest.mark.parametrize("is_leaf", [False, True])
def test_a_change_between_the_two_backward_passes_raises(form, is_leaf):
    ours, _ = MAKERS[form]()
    x, *state = draw(form)
    x = x if is_leaf else 2 * x.requires_grad_()
    loss = loss_of(call(ours, form, x, *state))
    first = torch.autograd.grad(loss, [*ours.parameters()], create_graph=True)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss_of(first).backward()


@forms
@pytest.mark.parametrize(
    ("name", "create_graph"), [("weight_hh", False), ("weight_ih", True), ("bias_ih", True)]
)
def test_a_weight_changed_in_place_raises(form, name, create_graph):
    ours, _ = MAKERS[form]()
    loss = loss_of(call(ours, form, *draw(form)))
    nn.init.zeros_(getattr(ours, name if form == "cell" else f"{name}_l0"))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(loss, [*ours.parameters()], create_graph=create_graph)


@forms
@hooked
def test_a_second_backward_raises(form, hooks):
    with hooks():
        y = call(MAKERS[form]()[0], form, *draw(form))[0]
    y.sum().backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.sum().backward()


@forms
@hooked
def test_a_graph_is_freed_without_backward_or_the_collector(form, hooks, monkeypatch):
    tapes, ours = watch_tapes(monkeypatch), MAKERS[form]()[0]
    x, *state = (2 * leaf.requires_grad_() for leaf in draw(form))
    gc.disable()
    try:
        with hooks():
            x += call(ours, form, x, *state)[0]
        x = weakref.ref(x)
        assert [x(), *(tape() for tape in tapes)] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("steps", [3, 40])
def test_torch_func_takes_inputs_from_inference_mode(steps):
    with torch.inference_mode():
        x = torch.randn(2, steps, 4)

    def gradients(module, x):
        def loss(weights):
            return loss_of(torch.func.functional_call(module, weights, x)) / steps

        return [*torch.func.grad(loss)(dict(module.named_parameters())).values()]

    ours, theirs = twins("tanh", 4, 4)
    assert_same(gradients(ours, x), gradients(theirs, x.clone()))
    each = torch.vmap(lambda x: gradients(ours, x))(x)
    assert_same([gradient[1] for gradient in each], gradients(theirs, x[1].clone()))


def test_zeros_without_memory_need_no_input():
    def gradients(module):
        x = torch.ones(2, 3, 4)
        y, h = module(x)
        x.zero_()
        return torch.autograd.grad(y.sgn().sum() + h.sum(), [*module.parameters()])

    assert_same(*map(gradients, twins("gru", 4, 4, batch_first=True)))

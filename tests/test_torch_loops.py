"""The steps of a loop share one product for each weight's gradient, and autograd cannot tell."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.utils.checkpoint import checkpoint

import fastrnn.torch
from fastrnn import _native
from torch_problems import assert_same, cell_twins, loss_of, quiet, tensors, twins

pytestmark = quiet
UNITS = 6
X = torch.randn(3, UNITS, generator=torch.Generator().manual_seed(0))
MAKERS = {
    "RNNCell": lambda: cell_twins("tanh", UNITS, UNITS),
    "GRUCell": lambda: cell_twins("gru", UNITS, UNITS, bias=False),
    "LSTMCell": lambda: cell_twins("lstm", UNITS, UNITS),
    "GRU": lambda: twins("gru", UNITS, UNITS // 2, 2, bidirectional=True),
    "projected LSTM": lambda: twins("lstm_projected", UNITS, UNITS, bias=False),
}


@pytest.fixture(params=MAKERS)
def compare(request):
    """Runs a function of a module and a leaf on ours and on torch.nn's."""

    def run(program):
        got, want = (
            program(module, X.clone().requires_grad_()) for module in MAKERS[request.param]()
        )
        assert_same(got, want)

    return run


@pytest.fixture
def weight_gradients(monkeypatch):
    """How many times the kernels have made the gradient of a w_hh."""
    made = []

    def watched(method):
        def call(*arguments):
            result = method(*arguments)
            layers = result if isinstance(result, list) else result[2]
            made.extend(layer for layer in layers[:1] if layer[1] is not None)
            return result

        return call

    for name in "backward", "finish":
        monkeypatch.setattr(_native.Backend, name, watched(getattr(_native.Backend, name)))
    return lambda: len(made)


def step(module, x, state):
    if isinstance(module, nn.RNNCellBase):
        state = module(x, state)
        return tensors(state)[0], state
    y, state = module(x[None], state)
    return y[0], state


def decode(module, x, steps=5, step=step):
    state, outputs = None, []
    for _ in range(steps):
        x, state = step(module, x, state)
        outputs.append(x)
    return outputs


def gradients(module, x):
    return [leaf.grad for leaf in (x, *module.parameters())]


@pytest.mark.parametrize("steps", [1, 5, 140])
def test_a_loop_makes_one_gradient(compare, steps, weight_gradients):
    def program(module, x):
        loss_of(decode(module, x, steps)).backward()
        return gradients(module, x)

    compare(program)
    assert weight_gradients() == 1


def test_parts_of_a_kept_graph(compare):
    def program(module, x):
        outputs, weights = decode(module, x), [*module.parameters()]
        parts = [
            torch.autograd.grad(outputs[i].sum(), weights, retain_graph=True) for i in (4, 1, 4)
        ]
        parts.append(torch.autograd.grad(outputs[2].sum(), weights[1], retain_graph=True))
        outputs[3].sum().backward(inputs=[weights[0]])
        return parts, gradients(module, x)

    compare(program)


def test_no_weights_gradient_is_made_unless_it_is_asked_for(compare, weight_gradients):
    def program(module, x):
        asked = torch.autograd.grad(loss_of(decode(module, x)), x)
        loss_of(decode(module.requires_grad_(False), x)).backward()
        return asked, gradients(module, x)

    compare(program)
    assert weight_gradients() == 0


def test_nor_for_a_whole_sequence(weight_gradients):
    ours, theirs = twins("gru", 128, 128)
    x = torch.randn(100, 8, 128, requires_grad=True)
    assert_same(*(torch.autograd.grad(loss_of(module(x)), x) for module in (ours, theirs)))
    short = x[:2, :1, :].detach()
    assert_same(
        *(torch.func.jacrev(lambda x, m=m: m(x)[1][..., :3])(short) for m in (ours, theirs))
    )
    assert weight_gradients() == 0


def test_graphs_that_share_the_weights_are_apart(compare):
    def program(module, x):
        first, second = decode(module, x), decode(module, 2 * x, 3)
        loss_of(second).backward()
        between = [gradient.clone() for gradient in gradients(module, x)]
        loss_of([first, decode(module, -x, 2)]).backward()
        return between, gradients(module, x)

    compare(program)


def test_hooks_see_the_whole_gradient_once(compare):
    def program(module, x):
        seen = []
        for weight in module.parameters():
            weight.register_hook(lambda gradient: 2 * gradient)
            weight.register_post_accumulate_grad_hook(lambda weight: seen.append(weight.grad.sum()))
        loss_of(decode(module, x)).backward()
        return sorted(seen), gradients(module, x)

    compare(program)


def test_training_with_weights_frozen_and_thawed_beside_live_graphs(compare):
    def program(module, x):
        optimiser, kept = torch.optim.SGD(module.parameters(), 0.1), []
        for turn in range(4):
            next(module.parameters()).requires_grad_(turn % 2 == 1)
            kept.append(loss_of(decode(module, x)))
            kept[-1].backward(retain_graph=True)
            if turn != 1:
                optimiser.step()
                optimiser.zero_grad()
        return kept, [*module.parameters()]

    compare(program)


def test_second_derivatives_and_batched_gradients(compare):
    def program(module, x):
        weights = [*module.parameters()]
        outputs = decode(module, x, 3)
        rows = torch.eye(2)[..., None, None].expand(2, 2, *X.shape).unbind(1)
        batched = torch.autograd.grad(outputs[1:], weights, rows, True, is_grads_batched=True)
        first = torch.autograd.grad(loss_of(outputs), [x, *weights], create_graph=True)
        return batched, first, torch.autograd.grad(loss_of([first, outputs]), [x, *weights])

    compare(program)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_stretches(compare, reentrant):
    def program(module, x):
        y = decode(module, x, 2)[-1]
        for _ in range(2):
            y = checkpoint(lambda y: decode(module, y, 3)[-1], y, use_reentrant=reentrant)
        loss_of(decode(module, y, 2)).backward()
        return gradients(module, x)

    compare(program)


@pytest.mark.parametrize("cached", [False, True])
def test_computed_weights(cached, weight_gradients):
    def program(cell):
        parametrizations.weight_norm(cell, "weight_hh")
        with parametrize.cached() if cached else torch.enable_grad():
            return torch.autograd.grad(loss_of(decode(cell, X)), [*cell.parameters()])

    assert_same(*map(program, cell_twins("gru", UNITS, UNITS)))
    assert weight_gradients() == (1 if cached else 5)


def test_threads_that_run_backward_at_once():
    ours, theirs = cell_twins("lstm", 64, 64)

    def program(cell, seed):
        x = torch.full((4, 64), seed / 8)
        return torch.autograd.grad(loss_of(decode(cell, x, 30)), [*cell.parameters()])

    got = ThreadPoolExecutor(4).map(program, [ours] * 8, range(8))
    assert_same([*got], [program(theirs, seed) for seed in range(8)])


def test_a_weight_changed_before_backward_raises():
    cell = fastrnn.torch.GRUCell(UNITS, UNITS)
    outputs = decode(cell, X)
    nn.init.zeros_(cell.weight_hh)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss_of(outputs).backward()


def test_a_change_that_autograd_cannot_see_is_followed():
    cells = cell_twins("gru", UNITS, UNITS)
    kept = [decode(cell, X) for cell in cells]
    for cell in cells:
        cell.weight_hh.data.mul_(-2)
    got, want = (torch.autograd.grad(loss_of(decode(c, X)), [*c.parameters()]) for c in cells)
    assert_same([kept[0], got], [kept[1], want])


def test_weights_whose_data_is_replaced_between_steps(compare):
    def program(module, x):
        def noisy_step(*arguments):
            for weight in module.parameters():
                weight.data = 0.9 * weight.data
            return step(*arguments)

        if isinstance(module, nn.LSTM):
            pytest.skip("torch.nn's projection differentiates the weights' new values")
        loss_of(decode(module, x, step=noisy_step)).backward()
        return gradients(module, x)

    compare(program)


def test_weights_that_move_in_the_graph_beside_a_live_loop():
    def program(cell):
        weights = {name: 1 * weight for name, weight in cell.named_parameters()}
        old = torch.func.functional_call(cell, weights, X), cell(X)
        for weight in weights.values():
            weight.detach_().requires_grad_()
        new = torch.func.functional_call(cell, weights, X), cell.double().float()(X)
        return old, torch.autograd.grad(loss_of(new), [*weights.values(), *cell.parameters()])

    assert_same(*map(program, cell_twins("gru", UNITS, UNITS)))


def test_saved_tensor_hooks_see_the_weights(compare):
    def program(module, x):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
            outputs = decode(module, x, 2)
        nn.init.zeros_(next(module.parameters()))
        loss_of(outputs).backward()
        return gradients(module, x)

    compare(program)


def test_a_backward_pass_that_fails_leaves_nothing_and_can_be_repeated():
    ours, theirs = cell_twins("gru", UNITS, UNITS)
    outputs = decode(ours, X)
    hook = outputs[1].register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss_of(outputs).backward(retain_graph=True)
    hook.remove()
    got = torch.autograd.grad(loss_of(outputs), [*ours.parameters()], retain_graph=True)
    assert_same(got, torch.autograd.grad(loss_of(decode(theirs, X)), [*theirs.parameters()]))
    assert not outputs[0].grad_fn.call[2].token.grad_fn.passes


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_compiled_autograd():
    def program(module, x):
        torch._dynamo.reset()
        loss = loss_of(decode(module, x, 2)) + loss_of(module(x))
        with torch._dynamo.config.patch(compiled_autograd=True):
            torch.compile(lambda loss: loss.backward(), backend="eager")(loss)
        return gradients(module, x)

    for pair in cell_twins("gru", UNITS, UNITS), twins("gru", UNITS, UNITS):
        assert_same(*(program(module, X.clone().requires_grad_()) for module in pair))


def test_nothing_outlives_the_graph():
    cell = fastrnn.torch.LSTMCell(UNITS, UNITS)
    gc.collect()
    gc.disable()
    try:
        outputs = decode(cell, X)
        loop, weight = weakref.ref(outputs[0].grad_fn.call[2]), weakref.ref(cell.weight_hh)
        del outputs, cell
        assert (loop(), weight()) == (None, None)
    finally:
        gc.enable()


@pytest.mark.skipif(not torch.distributed.is_available(), reason="PyTorch was built without it")
@pytest.mark.parametrize("finds_unused", [False, True])
def test_distributed_data_parallel(tmp_path, finds_unused):
    class Decoder(nn.Module):
        def __init__(self, cell):
            super().__init__()
            self.cell = cell

        def forward(self, x):
            return loss_of(decode(self.cell, x))

    def program(cell):
        model = nn.parallel.DistributedDataParallel(
            Decoder(cell), find_unused_parameters=finds_unused
        )
        with model.no_sync():
            model(X).backward()
        for _ in range(2):
            model(2 * X).backward()
        return [weight.grad for weight in cell.parameters()]

    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        assert_same(*map(program, cell_twins("lstm", UNITS, UNITS)))
    finally:
        torch.distributed.destroy_process_group()

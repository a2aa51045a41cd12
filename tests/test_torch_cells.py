"""The cells give what torch.nn's do, wherever the modules can be used."""

import io
import pickle

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.func import functional_call, grad, jacfwd, jacrev, vmap
from torch.nn.utils import parametrizations

import fastrnn.torch
from torch_problems import HAS_TORCHSCRIPT, assert_same, cell_twins, loss_of, results, tensors

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")
KINDS = ["tanh", "relu", "gru", "lstm"]


def draw_state(cell, *batch):
    parts = [torch.randn(*batch, cell.hidden_size).to(cell.weight_hh) for _ in range(2)]
    return tuple(parts) if isinstance(cell, nn.LSTMCell) else parts[0]


def is_on_the_kernels(cell):
    return (
        type(tensors(cell(torch.ones(2, cell.input_size)))[0].grad_fn).__name__ == "_EagerBackward"
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("batch", [(), (0,), (1,), (7,), (300,)], ids=str)
@pytest.mark.parametrize("bias", [False, True])
def test_a_step_and_its_gradients(kind, batch, bias):
    ours, theirs = cell_twins(kind, 5, 19, bias=bias)
    assert is_on_the_kernels(ours)
    assert repr(ours) == repr(theirs)[:-1] + ", kernels=fastrnn)"
    assert list(ours.state_dict()) == list(theirs.state_dict())
    x = torch.randn(*batch, 5)
    for hx in None, draw_state(ours, *batch):
        assert_same(results(ours, x, hx), results(theirs, x, hx))
        with torch.inference_mode():
            assert_same(ours(x, hx), theirs(x, hx))


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize("compiled", [False, True])
def test_masks_and_resets(kind, compiled):
    ours, theirs = cell_twins(kind, 3, 4)
    mask, reset = torch.tensor([[1, 1, 0, 0], [0, 1, 0, 1]]).bool()

    def by_hand(x, hx):
        old = tensors(hx)
        start = [torch.where(reset[:, None], 0, part) for part in old]
        new = tensors(theirs(x, start if kind == "lstm" else start[0]))
        return [torch.where(mask[:, None], *pair) for pair in zip(new, old, strict=True)]

    step = torch.compile(ours, backend="aot_eager", fullgraph=True) if compiled else ours
    x, hx = torch.randn(4, 3), draw_state(ours, 4)
    got = results(ours, x, hx, call=lambda *given: tensors(step(*given, mask=mask, reset=reset)))
    assert_same(got, results(theirs, x, hx, call=by_hand))


@pytest.mark.parametrize("name", ["bias_ih", "bias_hh"])
def test_one_bias_may_be_missing(name):
    cells, x = cell_twins("gru", 3, 4), torch.randn(2, 3)
    for cell in cells:
        setattr(cell, name, None)
    assert_same(*(results(cell, x) for cell in cells))


@pytest.mark.parametrize(
    ("kind", "x", "hx"),
    [
        ("gru", torch.zeros(1, 2, 3), None),
        ("gru", torch.zeros(2, 5), None),
        ("gru", torch.zeros(2, 3).double(), None),
        ("tanh", torch.zeros(2, 3), torch.zeros(3, 4)),
        ("tanh", torch.zeros(2, 3), torch.zeros(2, 4).double()),
        ("lstm", torch.zeros(2, 3), (torch.zeros(2, 4), torch.zeros(2, 5))),
        ("lstm", torch.zeros(2, 3), (torch.zeros(2, 4),) * 3),
        ("lstm", torch.zeros(2, 3), torch.zeros(2, 4)),
    ],
)
def test_errors_are_those_of_torch_nn(kind, x, hx):
    errors = []
    for cell in cell_twins(kind, 3, 4):
        with pytest.raises((RuntimeError, TypeError, ValueError)) as caught:
            cell(x, hx)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm"])
def test_transforms_and_higher_derivatives(kind):
    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)

    def derivatives(cell):
        def h_of(x):
            return tensors(cell(x, cell(x)))[0]

        def loss(weights, x):
            return loss_of(functional_call(cell, weights, x))

        (dx,) = torch.autograd.grad(h_of(x).square().sum(), x, create_graph=True)
        penalty = torch.autograd.grad(dx.square().sum(), [x, *cell.parameters()])
        each = [grad(loss)(dict(cell.named_parameters()), row).values() for row in x.detach()]
        rows = torch.autograd.functional.jacobian(h_of, x, vectorize=True)
        return penalty, [*map(list, each)], jacrev(h_of)(x), jacfwd(h_of)(x), rows

    ours, theirs = cell_twins(kind, 3, 4, dtype=torch.float64)
    assert_same(derivatives(ours), derivatives(theirs))
    assert_same(vmap(ours)(x), theirs(x))


@pytest.mark.parametrize("kind", KINDS)
def test_half_types_and_autocast_give_the_types_of_torch_nn(kind):
    ours, theirs = cell_twins(kind, 3, 4)
    x, hx = torch.randn(2, 3), draw_state(ours, 2)
    with torch.autocast("cpu"):
        got, want = results(ours, x, hx), results(theirs, x, hx)
    torch.testing.assert_close(got, want, rtol=0.03, atol=0.03)
    got, want = (results(cell.bfloat16(), x.bfloat16()) for cell in (ours, theirs))
    torch.testing.assert_close(got, want, rtol=0.03, atol=0.03)


class Decoder(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, x):
        h, c = self.cell(x)
        return self.cell(x, (h, c))[0]


def test_every_way_to_trace_or_save():
    ours, theirs = map(Decoder, cell_twins("lstm", 3, 4))
    x = torch.randn(2, 3)
    want = results(theirs, x, call=lambda x, _: theirs(x))
    for twin in (
        torch.compile(ours, backend="aot_eager", fullgraph=True),
        torch.export.export(ours, (x,)).module(),
        torch.fx.symbolic_trace(ours),
        *([torch.jit.trace(ours, x), torch.jit.script(ours)] if HAS_TORCHSCRIPT else []),
        pickle.loads(pickle.dumps(ours)),
    ):
        assert_same(results(twin, x, call=lambda x, _, twin=twin: twin(x)), want)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx(dynamo):
    runtime = pytest.importorskip("onnxruntime")
    model, x, file = Decoder(fastrnn.torch.LSTMCell(3, 4)).eval(), torch.randn(2, 3), io.BytesIO()
    if dynamo:
        proto = torch.onnx.export(model, (x,), input_names=["x"], verbose=False).model_proto
        file.write(proto.SerializeToString())
    else:
        torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    (h,) = runtime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    assert_same(torch.from_numpy(h), model(x).detach())


class Doubled(nn.GRUCell):
    def forward(self, x, hx=None):
        return super().forward(2 * x, hx)


def test_accelerate_and_restore():
    normed = parametrizations.weight_norm(nn.LSTMCell(3, 4), "weight_hh")
    model, x = (
        nn.ModuleList([nn.RNNCell(3, 4, nonlinearity="relu"), Doubled(3, 4), normed]),
        torch.randn(2, 3),
    )
    want = [results(cell, x) for cell in model]
    assert all(map(is_on_the_kernels, fastrnn.torch.accelerate(model)))
    assert_same([results(cell, x) for cell in model], want)
    assert not any(map(is_on_the_kernels, fastrnn.torch.restore(model)))
    assert [*map(type, model[:2])] == [nn.RNNCell, Doubled]


@pytest.mark.parametrize("kind", ["relu", "lstm"])
def test_on_a_gpu(gpu, kind):
    ours, theirs = cell_twins(kind, 3, 5)
    x = torch.randn(2, 3)
    got = results(ours.to(gpu.place), x.to(gpu.place), call=lambda x, _: ours(x, ours(x)))
    want = results(theirs, x, call=lambda x, _: theirs(x, theirs(x)))
    assert_same([tensor.cpu() for tensor in tensors(got)], tensors(want))

"""fastrnn.torch under torch.compile, torch.export and the older tracers."""

import copy
import io

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence

import fastrnn.torch
from fastrnn.torch import _operators
from fastrnn.torch._call import Spec, Steps
from torch_problems import (
    Tagger,
    assert_same,
    draw_state,
    loss_of,
    results,
    tensors,
    torchscript,
    twins,
    watch_tapes,
)

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")
SHAPES = [(5, 3), (200, 7), (9, 2)]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)


def draw_batch(steps, batch):
    return torch.randn(batch, steps, 3), torch.randint(steps + 1, (batch,))


@pytest.mark.parametrize(("kind", "packed"), [("tanh", True), ("gru", False), ("lstm", False)])
def test_opcheck(kind, packed):
    module, _ = twins(kind, 3, 4, 2)
    x, steps = torch.randn(5, 2, 3), Steps(lengths=torch.tensor([5, 3]), seed=torch.tensor([7]))
    if packed:
        x, batch_sizes, _, _ = pack_padded_sequence(x, [5, 3])
        steps = Steps(batch_sizes=batch_sizes, seed=steps.seed)
    state = tensors(draw_state(module, 2))
    call = *Spec(kind, True, False, False, False, len(state), 0.5, 0.5, 0), *steps
    inputs = [tensor.detach() for tensor in (x, *state, *module.parameters())]
    *outputs, handle = _operators.forward(inputs, True, *call)
    wanted = [packed or index % 2 == 1 for index in range(len(inputs))]
    torch.library.opcheck(_operators.backward, (inputs, handle, outputs, wanted, *call))
    inputs = [tensor.requires_grad_() for tensor in inputs]
    torch.library.opcheck(_operators.forward, (inputs, True, *call))


@pytest.mark.parametrize("kind", ["relu", "gru", "lstm_projected"])
def test_one_compiled_graph_serves_every_shape(kind, monkeypatch):
    tapes = watch_tapes(monkeypatch)
    ours, _ = twins(kind, 3, 4, 2, batch_first=True, dropout=0.3, recurrent_dropout=0.3)
    fast = compiled(ours, dynamic=True)
    for index, shape in enumerate([(11, 6), *SHAPES]):
        (x, lengths), hx = draw_batch(*shape), draw_state(ours, shape[1])
        options = {"lengths": lengths, "reset": x[..., 0] > 1}
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            got = results(ours, x, hx, call=fast, **options)
        assert [tape() for tape in tapes] == [None] * (2 * index + 1)
        assert_same(got, results(ours, x, hx, **options), 0)


def test_inductor_hands_the_tape_to_backward(monkeypatch):
    tapes = watch_tapes(monkeypatch)
    model = Tagger(twins("lstm", 3, 4, 2, batch_first=True, bidirectional=True)[0])
    x, lengths = draw_batch(5, 3)
    got = results(model, x, call=compiled(model, backend="inductor"), lengths=lengths)
    assert [tape() for tape in tapes] == [None]
    assert_same(got, results(model, x, lengths=lengths))


def test_compiling_the_other_forms_of_a_call():
    ours, _ = twins("lstm", 3, 4, checkpoint=2)
    parametrizations.weight_norm(ours, "weight_hh_l0")
    x = torch.randn(5, 2, 3)
    assert_same(results(ours, x[:, 0], call=compiled(ours)), results(ours, x[:, 0]))
    with torch.no_grad(), torch.autocast("cpu"):
        # Both compute in float32, so only the last rounding to bfloat16 can differ.
        assert_same(compiled(ours)(x, lengths=[5, 2]), ours(x, lengths=[5, 2]), 1)
    with pytest.raises(ValueError, match=r"lengths\[0\] is 6"):
        compiled(ours)(x, lengths=torch.tensor([6, 2]))


@pytest.mark.parametrize("checkpoint", [None, 2])
@pytest.mark.parametrize("stateful", [False, True])
def test_compiling_a_packed_call(stateful, checkpoint):
    ours, theirs = twins("gru", 3, 4, checkpoint=checkpoint)
    x = pack_padded_sequence(torch.randn(5, 2, 3), [2, 5], enforce_sorted=False)
    hx = draw_state(ours, 2) if stateful else None
    assert_same(results(ours, x, hx, call=compiled(ours)), results(theirs, x, hx))


def test_compiling_per_sample_gradients():
    ours, _ = twins("gru", 3, 4)

    def loss(weights, x):
        return torch.func.functional_call(ours, weights, x)[0].square().sum()

    each = torch.func.vmap(torch.func.grad(loss), (None, 0))
    given = (
        {name: weight.detach() for name, weight in ours.named_parameters()},
        torch.randn(2, 5, 3),
    )
    assert_same([*compiled(each)(*given).values()], [*each(*given).values()])


def test_forward_mode_compiles():
    ours, x = twins("tanh", 3, 4)[0].requires_grad_(False), torch.randn(2, 3)

    def tangents(module):
        return torch.func.jvp(module, (x,), (x,))[1]

    assert_same(compiled(tangents)(ours), tangents(ours))


@pytest.mark.parametrize("trains", [False, True])
def test_an_exported_program_takes_transforms(trains):
    ours, theirs = (module.requires_grad_(trains) for module in twins("gru", 3, 4))
    x = torch.randn(5, 2, 3)
    program = torch.export.export(ours, (x,)).module()

    for transformed in (
        lambda module: torch.func.jvp(module, (x,), (x,)),
        lambda module: torch.func.grad(lambda x: loss_of(module(x)))(x),
    ):
        assert_same(transformed(program), transformed(theirs))
    assert_same(torch.func.vmap(program)(torch.stack([x, -x]))[0][1], theirs(-x)[0])
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        program(forward_ad.make_dual(x, x))


def test_torch_nn_is_compiled_as_before():
    with pytest.raises(RuntimeError, match="RNN, GRU, or LSTM"):
        compiled(Tagger(nn.GRU(3, 4)))(torch.randn(5, 2, 3))


@pytest.mark.parametrize(("kind", "strict"), [("tanh", False), ("gru", True), ("lstm", False)])
def test_export_with_dynamic_shapes(kind, strict):
    model = Tagger(twins(kind, 3, 4, 2, batch_first=True, bidirectional=True)[0])
    # Unless it is strict, the program's forward pass is planned, and so rounds, as inference.
    twin = copy.deepcopy(model)
    twin.rnn.requires_grad_(strict)
    x, lengths = draw_batch(11, 6)
    axes = {"x": {0: Dim("B"), 1: Dim("T")}, "hx": None, "lengths": {0: Dim("B")}}
    program = torch.export.export(
        model, (x, None), {"lengths": lengths}, dynamic_shapes=axes, strict=strict
    )
    torch.export.save(program, file := io.BytesIO())
    program = torch.export.load(file)
    assert sum("fastrnn" in str(node.target) for node in program.graph.nodes) == 1
    for shape in SHAPES:
        x, lengths = draw_batch(*shape)
        got = results(program.module(), x, lengths=lengths)
        outputs = twin(x, None, lengths)
        of_head = torch.autograd.grad(loss_of(outputs), [*twin.head.parameters()])
        of_rnn = results(model, x, lengths=lengths)[1][: -len(of_head)]
        assert_same(got, (outputs, (*of_rnn, *of_head)), 0)


def test_make_fx_sees_both_passes():
    ours, _ = twins("lstm", 3, 4)

    def gradient(x):
        return torch.autograd.grad(loss_of(ours(x)), x)

    first, second = (torch.randn(5, 2, 3, requires_grad=True) for _ in range(2))
    assert_same(make_fx(gradient)(first)(second), gradient(second))


def test_symbolic_trace_keeps_the_module_whole():
    model = Tagger(fastrnn.torch.LSTM(3, 4, batch_first=True))
    x, lengths = draw_batch(5, 3)
    assert_same(torch.fx.symbolic_trace(model)(x, None, lengths), model(x, None, lengths), 0)


class Plain(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        return self.rnn(x)


@torchscript
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm"])
def test_torchscript_needs_nothing_from_fastrnn(kind):
    ours, theirs = twins(kind, 3, 4)
    x = torch.randn(5, 2, 3)
    for script in (
        torch.jit.trace(ours, x[:3]),
        torch.jit.script(ours),
        torch.jit.script(Plain(ours)),
    ):
        torch.jit.save(script, file := io.BytesIO())
        file.seek(0)
        loaded = torch.jit.load(file)
        forward = getattr(loaded, "forward__0", None) or loaded.forward  # A root has overloads.
        assert "fastrnn::" not in str(forward.inlined_graph)
        assert_same(forward(x), theirs(x))
    with pytest.raises(NotImplementedError, match=r"TorchScript .* no lengths"):
        torch.jit.trace(Tagger(ours), (x, draw_state(ours, 2), torch.tensor([5, 2])))

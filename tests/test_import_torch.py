import copy
import io

import numpy as np
import pytest

import fastrnn
from fastrnn import from_torch
from imported import B, H, I, T, assert_computes, normal, types_of
from problems import TORCH_KINDS, run_python, torch_module

pytest.importorskip("torch")

import torch

from torch_problems import torchscript

nn = torch.nn
pytestmark = pytest.mark.filterwarnings(
    "ignore:LSTM with projections",
    "ignore::FutureWarning",
    "ignore::DeprecationWarning",
    "ignore::torch.jit.TracerWarning",
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same(layers, module, dtype=np.float32):
    x = normal(T, B, I, dtype=dtype)
    with torch.no_grad():
        y, final = module.eval()(torch.from_numpy(x))
    if isinstance(final, tuple):
        final = [array for pair in zip(*final, strict=True) for array in pair]
    assert_computes(layers, x, y, final, batch_first=module.batch_first)


@pytest.mark.parametrize("kind", TORCH_KINDS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bias": False, "bidirectional": True},
        {"num_layers": 3, "bidirectional": True, "batch_first": True, "dropout": 0.5},
    ],
    ids=["plain", "no_bias", "stacked"],
)
def test_modules(kind, options):
    module = torch_module(torch, kind, I, H, **options)
    assert_same(from_torch(module), module)


@pytest.mark.parametrize(
    ("name", "options"),
    [("RNNCell", {"nonlinearity": "relu"}), ("GRUCell", {"bias": False}), ("LSTMCell", {})],
)
def test_single_step_cells(name, options):
    cell, x = getattr(nn, name)(I, H, **options), normal(T, B, I)
    state, y = None, []
    with torch.no_grad():
        for step in torch.from_numpy(x):
            state = cell(step, state)
            y.append(state[0] if name == "LSTMCell" else state)
    assert_computes(from_torch(cell), x, torch.stack(y))


@pytest.mark.parametrize("container", [list, nn.ModuleList])
def test_a_list_is_a_stack(container):
    lower, upper, x = nn.GRU(I, H, bidirectional=True), nn.LSTM(2 * H, 6, 2), normal(T, B, I)
    y = upper(lower(torch.from_numpy(x))[0])[0].detach()
    assert_computes(from_torch(container([lower, upper])), x, y)


def test_types_are_kept_where_numpy_has_them():
    module = nn.LSTM(I, H, dtype=torch.float64)
    assert_same(from_torch(module), module, np.float64)
    assert types_of(from_torch(module)) == {"float64"}
    assert types_of(from_torch(module.half())) == {"float16"}
    layers = from_torch(module.bfloat16())
    assert types_of(layers) == {"float32"}
    np.testing.assert_array_equal(layers[0].w_hh, module.weight_hh_l0.detach().float())


def test_the_module_is_left_alone():
    module = nn.utils.parametrizations.spectral_norm(nn.GRU(I, 32), "weight_hh_l0")
    module.parametrizations.weight_hh_l0.original.data.normal_()
    before = copy.deepcopy(module.state_dict())
    for array in fastrnn.parameters(from_torch(module)):
        array[...] = 0
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert all(part.training for part in module.modules())


def _prune(module, name):
    from torch.nn.utils import prune

    prune.random_unstructured(module, name, 0.5)


@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.parametrizations.weight_norm,
        nn.utils.parametrizations.spectral_norm,
        lambda m, name: nn.utils.parametrize.register_parametrization(m, name, nn.Dropout(0.5)),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        _prune,
    ],
)
def test_computed_weights_are_current(wrap):
    module = nn.LSTM(I, H)
    wrap(module, "weight_hh_l0")
    for parameter in module.parameters():  # As an optimiser's last step or a checkpoint would.
        parameter.data.uniform_(-0.5, 0.5)
    assert_same(from_torch(module), module)


@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_our_own_modules(kind):
    from fastrnn.torch import accelerate

    module = torch_module(torch, kind, I, H, 2, bidirectional=True)
    ours = accelerate(nn.ModuleList([copy.deepcopy(module)]))[0]
    assert "fastrnn" in repr(ours)
    assert_same(from_torch(ours), module)


def test_an_rnn_is_read_as_it_runs():
    module = nn.RNN(I, H, nonlinearity="relu")
    module.nonlinearity = "tanh"
    assert_same(from_torch(module), module)


def test_a_subclass_that_keeps_the_step():
    class Orthogonal(nn.GRU):
        def reset_parameters(self):
            super().reset_parameters()
            nn.init.orthogonal_(self.weight_hh_l0)

    module = Orthogonal(I, H)
    assert_same(from_torch(module), module)


class Residual(nn.GRU):
    def forward(self, x):
        return x + super().forward(x)[0]


def _changed(change):
    module = nn.GRU(I, H)
    change(module)
    return module


@pytest.mark.parametrize(
    ("module", "error", "message"),
    [
        (Residual(H, H), ValueError, r"module has its own forward\(\)"),
        (_changed(lambda m: setattr(m, "forward", abs)), ValueError, r"its own forward\(\)"),
        (_changed(lambda m: m.register_forward_hook(print)), ValueError, "forward hook"),
        (_changed(lambda m: m.register_forward_pre_hook(print)), ValueError, "forward pre-hook"),
        (nn.GRU(I, H, device="meta"), ValueError, "weight_ih_l0 is on the meta device"),
        ([nn.GRU(I, H), nn.GRU(H, H, batch_first=True)], ValueError, "differ in batch_first"),
        ([nn.GRU(I, H), nn.GRU(I, H)], ValueError, "input has 4 features"),
        ([nn.GRU(I, H), nn.ReLU()], TypeError, r"module\[1\] is of type ReLU"),
        (nn.ModuleDict({"encoder": nn.LSTM(I, H)}), TypeError, "It contains encoder"),
        ("model.pt", TypeError, "of type str; expected a state_dict"),
        ([], ValueError, "empty"),
    ],
)
def test_refusals(module, error, message):
    with pytest.raises(error, match=message):
        from_torch(module)


def test_no_other_library_is_imported_until_needed():
    script = """
        import sys
        import numpy as np
        from fastrnn import from_tf1
        from_tf1(np.ones((3, 2)))
        print(*{"torch", "keras", "onnx", "tensorflow"} & sys.modules.keys())
    """
    assert run_python(script).split() == []


def test_tied_weights_stay_tied():
    module = nn.GRU(I, H, 2)
    module.weight_hh_l1 = module.weight_hh_l0
    first, second = from_torch(module)
    assert first.w_hh is second.w_hh


class Policy(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn, self.head = rnn, nn.Linear(H, 1)

    def forward(self, x):
        return self.rnn(x)


def _shipped(script):
    torch.jit.save(script, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


def _scripted(module):
    return torch.jit.script(module)


def _traced(module):
    shape = (B, I) if isinstance(module, nn.RNNCellBase) else (T, B, I)
    return torch.jit.trace(module, torch.zeros(shape), check_trace=False)


@torchscript
@pytest.mark.parametrize("ship", [_scripted, _traced])
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_torchscript(kind, ship):
    module = torch_module(torch, kind, I, H, 2, bidirectional=True, batch_first=True)
    model = _shipped(ship(Policy(module)))
    for script in ship(module), model.rnn:
        assert_same(from_torch(script), module)
    with pytest.raises(TypeError, match="It contains rnn"):
        from_torch(model)


@torchscript
@pytest.mark.parametrize("ship", [_scripted, _traced])
def test_torchscript_cells(ship):
    for cell in nn.RNNCell(I, H, nonlinearity="relu"), nn.GRUCell(I, H), nn.LSTMCell(I, H, False):
        y = fastrnn.forward(x := normal(T, B, I), from_torch(cell)).y
        assert_computes(from_torch(_shipped(ship(cell))), x, y)


@torchscript
@pytest.mark.parametrize("ship", [_scripted, _traced])
def test_torchscript_of_our_own_modules(ship):
    from fastrnn.torch import RNN

    module = RNN(I, H, nonlinearity="relu")
    assert_same(from_torch(_shipped(ship(Policy(module))).rnn), module)


@torchscript
def test_a_scripted_list_is_a_stack():
    stack = nn.ModuleList([nn.GRU(I, H), nn.RNN(H, H)])
    y = fastrnn.forward(x := normal(T, B, I), from_torch(stack)).y
    assert_computes(from_torch(torch.jit.script(stack)), x, y)
    with pytest.raises(ValueError, match="differ in batch_first"):
        from_torch([_traced(nn.GRU(I, I, batch_first=True)), torch.jit.script(stack[0])])


class GRUCell(nn.GRUCell):
    def forward(self, x):
        return x


@torchscript
def test_torchscript_that_may_compute_something_else():
    with pytest.raises(TypeError, match=r"TorchScript of test_import_torch.*GRUCell.*state_dict"):
        from_torch(torch.jit.script(GRUCell(I, H)))
    hooked = _changed(lambda m: m.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0]))
    with pytest.raises(ValueError, match="aten::mul from a hook"):
        from_torch(_shipped(_traced(hooked)))
    with pytest.raises(ValueError, match="module is frozen"):
        from_torch(_shipped(torch.jit.freeze(_traced(Policy(nn.GRU(I, H)).eval()))))


@pytest.mark.parametrize("kind", TORCH_KINDS)
@pytest.mark.parametrize("options", [{"bias": False}, {"num_layers": 2, "bidirectional": True}])
def test_a_state_dict(kind, options):
    module = torch_module(torch, kind, I, H, **options)
    given = {"nonlinearity": kind} if kind in ("tanh", "relu") else {}
    arrays = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    for state in module.state_dict(), Policy(module).state_dict(), arrays:
        assert_same(from_torch(state, **given), module)


def test_a_prefix_picks_a_module_of_a_state_dict():
    model = nn.ModuleDict({"rnn": nn.GRU(I, H), "rnn2": Policy(nn.LSTMCell(I, H))})
    with pytest.raises(ValueError, match=r"prefix is None; expected one of \['rnn', 'rnn2.rnn'\]"):
        from_torch(model.state_dict())
    assert_same(from_torch(model.state_dict(), prefix="rnn"), model.rnn)
    assert isinstance(*from_torch(model.state_dict(), prefix="rnn2.rnn."), fastrnn.LSTM)


def _without(part):
    state = nn.GRU(I, H, 3, bidirectional=True).state_dict()
    return {name: tensor for name, tensor in state.items() if part not in name}


@pytest.mark.parametrize(
    ("state", "options", "message"),
    [
        (nn.RNN(I, H).state_dict(), {}, "nonlinearity is None; expected 'tanh' or 'relu'"),
        (nn.RNN(I, H), {"nonlinearity": "relu"}, "nonlinearity is 'relu'; expected None"),
        (nn.GRU(I, H), {"prefix": "rnn"}, "prefix is 'rnn'; expected None"),
        (_without("bias_hh_l1_reverse"), {}, "has no bias_hh_l1_reverse"),
        (_without("_l1"), {}, "has weight_ih_l2"),
        (_changed(lambda m: _prune(m, "weight_hh_l0")).state_dict(), {}, "weight_hh_l0_orig"),
        ({"weight_ih": normal(2 * H, I), "weight_hh": normal(2 * H, H)}, {}, r"shape \[8, 4\]"),
        ({"epoch": 3, "model": {}}, {}, r"first keys are \['epoch', 'model'\]"),
    ],
)
def test_what_a_state_dict_leaves_open_is_not_guessed(state, options, message):
    with pytest.raises(ValueError, match=message):
        from_torch(state, **options)

"""After `accelerate`, a program that worked gives the same results."""

import copy
import gc
import io
import pickle
import warnings
import weakref

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence

import fastrnn
import fastrnn.torch
from fastrnn.torch import accelerate, restore
from problems import TORCH_KINDS, run_python, torch_module
from torch_problems import (
    HAS_TORCHSCRIPT,
    assert_same,
    draw_state,
    quiet,
    results,
    tensors,
    torchscript,
)

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning", "ignore:(?s).*(deprecated|Profiler clears)"),
    quiet,
]
X = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0))
CLASSES = [nn.RNN, nn.GRU, nn.LSTM, nn.RNNCell, nn.GRUCell, nn.LSTMCell]


def input_for(module):
    return X[0] if isinstance(module, nn.RNNCellBase) else X


def runs_on_the_kernels(module, call=None):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        (call or module)(input_for(module))
    return "fastrnn.forward" in {event.name for event in profile.events()}


def pair(make):
    """An accelerated module, and its twin."""
    modules = []
    for _ in range(2):
        torch.manual_seed(0)
        modules.append(make())
    return accelerate(modules[0]), modules[1]


class Doubled(nn.LSTM):
    def forward(self, x, hx=None, **options):
        return super().forward(2 * x, hx, **options)


class Halved(nn.GRUCell):
    def forward(self, x, h=None):
        return super().forward(x, h) / 2


class Named(nn.GRU):
    def extra_repr(self):
        return super().extra_repr() + ", named=True"


class NamingItsBase(nn.LSTM):
    def forward(self, x, hx=None):
        return nn.LSTM.forward(self, x + 1, hx)


class Shifted(nn.LSTM):
    def forward(self, x, hx=None):
        return super().forward(x + 1, hx)


class Diamond(Doubled, Shifted):
    pass


class Holder(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        return self.rnn(x)[0]


@pytest.mark.parametrize("kind", [*CLASSES, Doubled, Halved, Named, NamingItsBase, Diamond])
def test_the_class_stays_and_no_other_module_changes(kind):
    ours, theirs = pair(lambda: kind(3, 4))
    (original,) = (each for each in CLASSES if issubclass(kind, each))
    drop_in = getattr(fastrnn.torch, original.__name__)
    assert type(ours) is kind
    assert repr(ours).replace(", kernels=fastrnn", "") == repr(theirs) != repr(ours)
    assert [isinstance(module, drop_in) for module in (ours, theirs)] == [True, False]
    assert [runs_on_the_kernels(module) for module in (ours, theirs)] == [True, False]
    want = results(theirs, input_for(theirs))
    assert_same(results(ours, input_for(ours)), want)

    assert restore(ours) is ours
    assert vars(ours).keys() == vars(theirs).keys()
    assert_same(results(ours, input_for(ours)), want, 0)


def test_objects_and_sharing_stay():
    shared = nn.GRU(3, 4).eval()
    model = nn.ModuleList([shared, nn.Sequential(shared), fastrnn.torch.RNN(3, 4)])
    before = [*model.parameters()]
    assert accelerate(accelerate(model)) is model
    assert [*map(id, model.parameters())] == [*map(id, before)]
    assert model[0] is model[1][0] is shared
    assert not shared.training
    assert type(restore(model)[2]) is nn.RNN
    assert not runs_on_the_kernels(model[2])


@pytest.mark.parametrize("kind", [nn.LSTM, Doubled])
def test_the_added_arguments_and_attributes_work(kind):
    ours, theirs = pair(lambda: kind(3, 4, batch_first=True))
    lengths = [2, 0, 1, 2, 1]
    y = ours(X, lengths=lengths)[0]
    assert_same(y[2, :1], theirs(X[2, :1])[0])
    assert not y[2, 1].any()
    assert_same(ours(X, mask=torch.arange(2) < torch.tensor(lengths)[:, None])[0], y)
    with pytest.raises(ValueError, match=r"reset has shape \[2, 5\]; expected \[5, 2\]"):
        ours(X, reset=torch.zeros(2, 5, dtype=torch.bool))
    ours.recurrent_dropout = 0.5
    assert not torch.allclose(ours(X, lengths=lengths)[0], y)
    ours.checkpoint = -3
    with pytest.raises(ValueError, match="checkpoint is -3"):
        ours(X)


def replicate(module):
    replica = module._replicate_for_data_parallel()
    for name, weight in module.named_parameters():
        setattr(replica, name, weight.clone())
    return replica


def copy_attributes(module):
    """As libraries for meta-learning do."""
    clone = module.__new__(type(module))
    clone.__dict__ = module.__dict__.copy()
    return clone


DUPLICATES = {
    "attributes": copy_attributes,
    "shallow": copy.copy,
    "deep": copy.deepcopy,
    "pickle": lambda module: pickle.loads(pickle.dumps(module)),
    "oldest pickle": lambda module: pickle.loads(pickle.dumps(module, 0)),
    "replica": replicate,
}


@pytest.mark.parametrize("kind", [nn.GRU, Doubled])
@pytest.mark.parametrize("how", DUPLICATES)
def test_a_copy_is_accelerated_and_follows_its_own_attributes(how, kind):
    ours, theirs = pair(lambda: kind(3, 4))
    twin = DUPLICATES[how](ours)
    assert type(twin) is kind
    assert runs_on_the_kernels(twin)
    twin.batch_first = True
    assert_same(ours(X), theirs(X))
    theirs.batch_first = True
    assert_same(twin(X), theirs(X))


def test_a_copy_of_a_parametrized_module_has_its_own_weights():
    with torch.no_grad():
        ours, theirs = pair(lambda: parametrizations.weight_norm(nn.GRU(3, 4), "weight_hh_l0"))
        twin = copy.deepcopy(ours)
        ours.weight_ih_l0.zero_()
        assert runs_on_the_kernels(twin)
        assert_same(twin(X), theirs(X))


def test_a_module_is_freed_without_the_collector_and_its_forward_can_outlive_it():
    gc.disable()
    try:
        ours, theirs = pair(lambda: nn.LSTM(3, 4))
        forward, weight = ours.forward, weakref.ref(ours.weight_hh_l0)
        del ours
        assert_same(forward(X), theirs(X))
        del forward
        assert weight() is None
    finally:
        gc.enable()


def test_a_pickle_is_accelerated_in_a_fresh_process(tmp_path):
    torch.save(accelerate(nn.GRU(3, 4)), tmp_path / "module")
    script = f"""
        import torch
        module = torch.load("{tmp_path}/module", weights_only=False)
        assert not module(torch.ones(5, 2, 3), lengths=[5, 0])[0][:, 1].any()
    """
    run_python(script)


def test_a_later_change_of_class_counts():
    ours, theirs = pair(lambda: nn.LSTM(3, 4))
    ours.__class__ = theirs.__class__ = Doubled
    assert_same(ours(X), theirs(X))


def test_a_forward_that_another_library_replaced_is_respected(monkeypatch):
    monkeypatch.setattr(nn.RNN, "forward", lambda self, x: x)
    with pytest.warns(UserWarning, match="another library has replaced"):
        assert accelerate(nn.RNN(3, 4))(X) is X


@torchscript
def test_other_modules_script_as_before():
    _, theirs = pair(lambda: nn.GRU(3, 4))
    assert_same(torch.jit.script(Holder(theirs))(X), theirs(X)[0], 0)


def test_other_modules_export_and_refuse_as_before():
    ours, theirs = pair(lambda: nn.GRU(3, 4))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of its own `_flat_weights`.
        assert "fastrnn" not in str(torch.export.export(theirs, (X,)).graph)
    with pytest.raises(TypeError, match="unexpected keyword argument 'lengths'"):
        theirs(X, lengths=[5, 2])
    lengths = {"lengths": torch.tensor([5, 2])}
    program = torch.export.export(
        ours, (X,), lengths, dynamic_shapes={"input": None, "lengths": None}
    )
    assert_same(program.module()(X, **lengths), ours(X, **lengths))


def test_a_cells_result_under_autocast_can_be_detached_in_place():
    with torch.autocast("cpu"):
        assert not accelerate(nn.GRUCell(3, 4))(X[0]).detach_().requires_grad


def test_a_wrapper_around_forward_survives():
    ours, theirs = pair(lambda: nn.GRU(3, 4))
    inner = ours.forward
    ours.forward = lambda x: inner(2 * x)
    assert runs_on_the_kernels(ours)
    assert_same(restore(ours)(X), theirs(2 * X))


class WeightDrop(nn.LSTM):
    def forward(self, x, state=None):
        self._flat_weights[1] = nn.functional.dropout(self.weight_hh_l0, 0.5)
        return super().forward(x, state)


class Scaled(nn.GRU):
    def _update_flat_weights(self):
        self._flat_weights = [2 * getattr(self, name) for name in self._flat_weights_names]


def with_a_hook():
    def scale(module, _):
        module._flat_weights = [2 * weight for weight in module.parameters()]

    module = nn.RNN(3, 4)
    module.register_forward_pre_hook(scale)
    return module


WEIGHT_CHANGES = {
    "weight dropout": lambda: WeightDrop(3, 4),
    "own update": lambda: Scaled(3, 4),
    "hook": with_a_hook,
    "spectral norm": lambda: parametrizations.spectral_norm(nn.GRU(3, 4), "weight_hh_l0"),
}


@pytest.mark.parametrize("x", [X, X[:1], pack_padded_sequence(X, [5, 2])], ids=range(3))
@pytest.mark.parametrize("change", WEIGHT_CHANGES)
def test_weights_are_found_as_torch_nn_finds_them(change, x):
    ours, theirs = pair(WEIGHT_CHANGES[change])
    for _ in range(2):
        assert_same(results(ours, x), results(theirs, x))
    assert runs_on_the_kernels(ours)


@pytest.mark.parametrize("kind", [nn.LSTM, Doubled, Scaled, Halved, NamingItsBase])
def test_it_compiles_whole(kind):
    torch.compiler.reset()
    ours, theirs = pair(lambda: Holder(kind(3, 4)))
    compiled, x = torch.compile(ours, fullgraph=True, backend="aot_eager"), input_for(ours.rnn)
    want = results(theirs, x, call=lambda x, _: theirs(x))
    assert_same(results(ours, x, call=lambda x, _: compiled(x)), want)


@pytest.mark.parametrize("strict", [False, True])
def test_it_exports(strict):
    ours, theirs = pair(lambda: Holder(nn.LSTM(3, 4, batch_first=True)))
    axes = [{0: torch.export.Dim("B"), 1: torch.export.Dim("T")}]
    program = torch.export.export(ours, (X,), dynamic_shapes=axes, strict=strict)
    assert program.state_dict.keys() == theirs.state_dict().keys()
    assert "fastrnn" in str(program.graph)
    x = torch.randn(3, 9, 3)
    assert_same(program.module()(x), theirs(x))
    assert_same(ours(x), theirs(x))


@pytest.mark.parametrize("lengths", [None, [2] * 5])
def test_a_batch_first_result_lies_in_memory_as_before(lengths):
    ours, theirs = pair(lambda: nn.GRU(3, 4, batch_first=True))
    assert ours(X, lengths=lengths)[0].stride() == theirs(X)[0].stride()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("options", [{}, {"bidirectional": True, "bias": False}])
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_dropout_draws_the_same_masks(kind, options, packed):
    options = {"dropout": 0.4, "batch_first": True, **options}
    ours, theirs = pair(lambda: torch_module(torch, kind, 3, 4, 3, **options))
    x = pack_padded_sequence(X, [1, 2, 2, 1, 2], True, False) if packed else X
    hx = draw_state(ours, 5)
    assert_same(*([results(module, x, hx), torch.rand(3)] for module in (ours, theirs)))
    assert runs_on_the_kernels(ours)


@pytest.mark.parametrize("kind", CLASSES[1:])
def test_dynamic_quantization_finds_it(kind):
    quantized = [
        torch.ao.quantization.quantize_dynamic(model) for model in pair(lambda: Holder(kind(3, 4)))
    ]
    assert "Quantized" in repr(quantized[0])
    assert_same(*(model(input_for(kind(3, 4))) for model in quantized), 0)


def script_method_around(rnn):
    class Encoder(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.rnn = rnn

        @torch.jit.script_method
        def forward(self, x):
            return self.rnn(x)[0]

    return Encoder()


@torchscript
@pytest.mark.parametrize("is_drop_in", [False, True])
@pytest.mark.parametrize("script", [lambda m: torch.jit.script(Holder(m)), script_method_around])
@pytest.mark.parametrize("kind", CLASSES)
def test_scripting_leaves_the_live_module_on_the_kernels(kind, script, is_drop_in):
    ours, theirs = pair(lambda: kind(3, 4))
    if is_drop_in:
        ours = getattr(fastrnn.torch, kind.__name__)(3, 4)
        ours.load_state_dict(theirs.state_dict())
    torch.jit.save(script(ours), file := io.BytesIO())
    x = input_for(ours)
    assert_same(torch.jit.load(io.BytesIO(file.getvalue()))(x), theirs(x)[0])
    assert runs_on_the_kernels(ours)


def test_from_torch_reads_it_unless_it_computes_something_else():
    ours, theirs = pair(lambda: nn.LSTM(3, 4))
    y = fastrnn.forward(X.numpy(), fastrnn.from_torch(ours)).y
    assert_same(torch.from_numpy(y), tensors(theirs(X))[0].detach())
    with pytest.raises(ValueError, match="its own forward"):
        fastrnn.from_torch(accelerate(Doubled(3, 4)))


class Permuting(nn.GRU):
    def permute_hidden(self, hx, permutation):
        return hx / 2


class OwnEquations(nn.GRU):
    def forward(self, x):
        return x @ self.weight_ih_l0.T


def with_attribute(name, value):
    module = nn.GRU(3, 4)
    setattr(module, name, value)
    return module


OBSTACLES = {
    "its own permute_hidden": lambda: Permuting(3, 4),
    "its own recurrent_dropout": lambda: with_attribute("recurrent_dropout", 0.5),
    "its own forward": lambda: with_attribute("forward", lambda x: x),
    "OwnEquations never calls its base": lambda: OwnEquations(3, 4),
    "knows only": lambda: nn.RNNBase("GRU", 3, 4),
}
if HAS_TORCHSCRIPT:
    OBSTACLES["TorchScript"] = lambda: torch.jit.script(nn.GRU(3, 4))


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_cannot_be_converted_exactly_is_left_with_a_warning(reason):
    model = nn.ModuleDict({"rnn": OBSTACLES[reason]()})
    before = {*vars(model.rnn)}
    with pytest.warns(UserWarning, match=f"rnn stays as it is: .*{reason}"):
        accelerate(model)
    assert {*vars(model.rnn)} == before


def test_a_model_with_nothing_to_convert_gets_a_warning():
    with pytest.warns(UserWarning, match="nothing to accelerate"):
        accelerate(nn.Linear(3, 4))
    with pytest.raises(TypeError, match="model is a list of 1"):
        accelerate([nn.GRU(3, 4)])


@pytest.mark.parametrize("undo", [restore, torch.jit.script] if HAS_TORCHSCRIPT else [restore])
def test_what_torch_nn_lacks_is_not_dropped_silently(undo):
    accelerated = accelerate(nn.GRU(3, 4))
    accelerated.recurrent_dropout = 0.5
    for module in accelerated, fastrnn.torch.GRU(3, 4, recurrent_dropout=0.5):
        with pytest.raises(NotImplementedError, match=r"recurrent_dropout is 0\.5"):
            undo(module)
    with pytest.raises(TypeError, match="Mine derives from fastrnn's module"):
        undo(type("Mine", (fastrnn.torch.GRU,), {})(3, 4))


def test_fx_keeps_it_whole_and_never_applies_a_subclass_twice():
    ours, theirs = pair(lambda: Holder(nn.GRU(3, 4)))
    assert_same(torch.fx.symbolic_trace(ours)(X), theirs(X))
    with pytest.raises(TypeError, match="cannot trace into Doubled"):
        torch.fx.symbolic_trace(accelerate(Holder(Doubled(3, 4))))


def test_a_subclass_that_the_first_release_stored_opens():
    class AsReleased:
        def __reduce__(self):
            state = {**theirs.__getstate__(), "recurrent_dropout": 0.0, "checkpoint": None}
            return fastrnn.torch._accelerate._blank, (Doubled,), state

    theirs = Doubled(3, 4)
    loaded = pickle.loads(pickle.dumps(AsReleased()))
    assert runs_on_the_kernels(loaded)
    assert_same(loaded(X), theirs(X))

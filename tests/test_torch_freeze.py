"""`freeze` gives a copy for inference that runs on prepared weights, and never on stale ones."""

import copy
import pickle

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence

from fastrnn import _native
from fastrnn.torch import freeze, restore
from problems import TORCH_KINDS
from torch_problems import assert_same, draw_state, quiet, tensors, twins

pytestmark = quiet
X = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def calls(monkeypatch):
    """A list that gains "prepare" for each packing, and whether each pass had prepared weights."""
    seen = []

    def watched(method, describe):
        return lambda backend, given, *rest: (
            seen.append(describe(given)) or method(backend, given, *rest)
        )

    def is_prepared(arguments):
        return not isinstance(arguments[1], list)

    watchers = {
        "prepare": lambda _: "prepare",
        "forward_stacked": is_prepared,
        "forward_step": is_prepared,
    }
    for name, describe in watchers.items():
        monkeypatch.setattr(
            _native.Backend, name, watched(getattr(_native.Backend, name), describe)
        )
    return seen


@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_every_form_of_call(kind, calls):
    _, theirs = twins(kind, 3, 4, 2, bidirectional=True, dropout=0.5)
    frozen = freeze(theirs)
    assert theirs.training
    assert type(theirs).__module__.startswith("torch.")
    assert all(weight.requires_grad for weight in theirs.parameters())
    assert list(frozen.state_dict()) == list(theirs.state_dict())
    packed = pack_padded_sequence(X, [2, 5], enforce_sorted=False)
    for given in (X,), (X, draw_state(theirs, 2)), (X[:, 0],), (packed,):
        assert_same(frozen(*given), theirs.eval()(*given))
    assert_same(frozen(X, lengths=[2, 5])[1], theirs(packed)[1])
    assert calls == ["prepare", *[True] * 5]


def test_cells_and_computed_weights(calls):
    model = nn.ModuleList(
        [nn.LSTMCell(3, 4), parametrizations.orthogonal(nn.GRU(3, 4), "weight_hh_l0")]
    )
    with torch.inference_mode():
        cell, module = freeze(model)
    assert_same([cell(X[0]), module(X), module(X)], [model[0](X[0]), model[1](X), model[1](X)])
    assert calls == ["prepare", "prepare", True, True, True]


CHANGES = {
    "load_state_dict": lambda m: m.load_state_dict({k: -v for k, v in m.state_dict().items()}),
    "in place": lambda m: nn.init.ones_(m.bias_ih_l0),
    "new data": lambda m: setattr(m.weight_hh_l0, "data", 2 * m.weight_hh_l0.detach()),
    "cast": lambda m: m.double(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_parameters_are_prepared_again(change, calls):
    theirs = nn.LSTM(3, 4)
    frozen = freeze(theirs)
    for module in frozen, theirs:
        CHANGES[change](module)
    x = X.to(theirs.weight_ih_l0)
    assert_same([frozen(x), frozen(x)], [theirs(x)] * 2)
    assert calls == ["prepare", "prepare", True, True]


def test_it_still_does_all_that_a_module_does():
    theirs, x = nn.GRU(3, 4), X.clone().requires_grad_()
    frozen = freeze(theirs)
    assert_same(*(torch.autograd.grad(module(x)[0].sum(), x) for module in (frozen, theirs)))
    compiled = torch.compile(frozen, backend="aot_eager", fullgraph=True)
    for twin in (
        compiled,
        copy.deepcopy(frozen),
        pickle.loads(pickle.dumps(frozen)),
        restore(freeze(frozen)),
    ):
        assert_same(twin(X), theirs(X))
    with torch.autocast("cpu"):
        torch.testing.assert_close(frozen(X), theirs(X), rtol=0, atol=0.02)


def test_training_it_again_with_an_optimiser_that_leaves_no_trace():
    frozen = freeze(nn.GRU(3, 4)).requires_grad_()
    frozen(X)[0].sum().backward()
    torch.optim.SGD(frozen.parameters(), 0.1, fused=True).step()
    assert_same(frozen.requires_grad_(False)(X), restore(copy.deepcopy(frozen))(X))


@pytest.mark.parametrize(
    "change",
    [
        lambda module: prune.l1_unstructured(module, "weight_hh_l0", 0.5),
        lambda module: parametrizations.weight_norm(module, "weight_hh_l0"),
    ],
)
def test_a_model_with_computed_weights_that_has_just_been_trained(change):
    theirs = nn.GRU(3, 4)
    change(theirs)
    theirs(X)[0].sum().backward()
    stored, want = pickle.dumps(freeze(theirs)), theirs(X)
    with torch.inference_mode():
        assert_same([freeze(theirs)(X), pickle.loads(stored)(X)], [want, want])


def test_errors():
    with pytest.raises(TypeError, match="model is a list of 1"):
        freeze([nn.GRU(3, 4)])
    with pytest.raises(ValueError, match="precision is 'int4'"):
        freeze(nn.GRU(3, 4), "int4")


def test_on_a_gpu(gpu):
    theirs = nn.LSTM(3, 5, 2)
    got = freeze(copy.deepcopy(theirs).to(gpu.place))(X.to(gpu.place))
    assert_same([tensor.cpu() for tensor in tensors(got)], tensors(theirs(X)))


def test_a_model_with_a_carried_state_and_its_own_train():
    class Stateful(torch.nn.Module):
        def train(self, mode=True):
            super().train(mode)

    model, x = Stateful(), torch.randn(5, 2, 3)
    model.rnn = torch.nn.LSTM(3, 4)
    y, model.hidden = model.rnn(x)
    assert_same(freeze(model).rnn(x)[0], y.detach())


def test_the_precision_holds_for_weights_that_cannot_stay_prepared():
    frozen, x = freeze(torch.nn.GRU(128, 128), "int8"), torch.randn(5, 2, 128)
    with torch.inference_mode():
        assert_same(copy.deepcopy(frozen)(x), frozen(x), 0)

"""What programs do with a recurrent module besides calling it, and `accelerate`."""

import copy
import pickle

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.nn.utils.rnn import pack_padded_sequence

import fastrnn.torch
from fastrnn.torch import accelerate, restore
from problems import TORCH_KINDS
from torch_problems import assert_same, loss_of, quiet, results, tensors, twins

pytestmark = quiet
X = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0))


def runs_on_the_kernels(module):
    return type(module(X)[0].grad_fn).__name__ == "_EagerBackward"


@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_it_looks_like_torch_nn(kind):
    ours, theirs = twins(kind, 3, 4, 2, bidirectional=True, dropout=0.1)
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)
    assert vars(ours).keys() - vars(theirs).keys() == {"recurrent_dropout", "checkpoint"}
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_same(ours.all_weights, theirs.all_weights, 0)
    for source, target in [(ours, theirs), (theirs, ours)]:
        source.reset_parameters()
        target.load_state_dict(source.state_dict())
        target.flatten_parameters()
        assert_same(ours.eval()(X), theirs.eval()(X))


def test_positional_arguments_and_added_options():
    ours = fastrnn.torch.RNN(3, 4, 2, "relu", False, True, recurrent_dropout=0.25, checkpoint=8)
    plain = repr(nn.RNN(3, 4, 2, "relu", False, True))
    assert repr(ours) == plain[:-1] + ", recurrent_dropout=0.25, checkpoint=8)"
    assert ours.mode == "RNN_RELU"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_equal_and_apart(duplicate):
    ours, _ = twins("lstm", 3, 4, recurrent_dropout=0.5)
    want = results(ours, X)
    twin = duplicate(ours)
    ours.reset_parameters()
    assert type(twin) is fastrnn.torch.LSTM
    assert_same(results(twin, X), want, 0)


def test_casts_and_the_meta_device():
    ours, theirs = twins("lstm_projected", 3, 4, 2, bidirectional=True)
    assert_same(results(ours.double(), X.double()), results(theirs.double(), X.double()))
    for x in (X.double(), pack_padded_sequence(X.double(), [5, 2])):
        got = tensors(results(ours.to("meta"), x.to("meta")))
        assert [t.shape for t in got] == [t.shape for t in tensors(results(theirs, x))]
    ours.to_empty(device="cpu").load_state_dict(theirs.state_dict())
    assert_same(ours.float()(X), theirs.float()(X))


@pytest.mark.parametrize("checkpoint", [None, 2])
def test_sharding_may_free_the_weights_between_the_passes(checkpoint):
    ours, theirs = twins("gru", 3, 4, checkpoint=checkpoint)
    loss, weights = loss_of(ours(X)), [*ours.parameters()]
    for weight in weights:
        weight.untyped_storage().resize_(0)
    if not checkpoint:
        with pytest.raises(ValueError, match="w_ih has no memory"):
            torch.autograd.grad(loss, weights, retain_graph=True)
    for weight, gathered in zip(weights, theirs.parameters(), strict=True):
        weight.untyped_storage().resize_(gathered.nbytes)
        weight.data.copy_(gathered)
    assert_same(torch.autograd.grad(loss, weights), results(theirs, X)[1][1:])


def test_other_types_fall_to_torch_nn():
    ours, theirs = twins("tanh", 3, 4, dtype=torch.complex64)
    assert torch.equal(ours(X + 1j)[0], theirs(X + 1j)[0])
    with pytest.raises(NotImplementedError, match=r"complex64 on cpu .* no lengths"):
        ours(X + 1j, lengths=[5, 2])


def test_a_tensor_subclass_is_kept():
    class Tagged(torch.Tensor):
        pass

    ours, theirs = twins("gru", 3, 4)
    y = ours(X.as_subclass(Tagged))[0]
    assert type(y) is Tagged
    assert_same(y.as_subclass(torch.Tensor), theirs(X)[0])


def drop_weights(module):
    module.raw = module._parameters.pop("weight_hh_l0")

    def set_weight(module, _):
        module.weight_hh_l0 = nn.functional.dropout(module.raw, 0.5)

    module.register_forward_pre_hook(set_weight)


CHANGES = {
    "weight_norm": lambda m: nn.utils.weight_norm(m, "weight_hh_l0"),
    "parametrized weight_norm": lambda m: parametrizations.weight_norm(m, "weight_hh_l0"),
    "orthogonal": lambda m: parametrizations.orthogonal(m, "weight_ih_l1"),
    "prune": lambda m: prune.l1_unstructured(m, "weight_hh_l1", 0.5),
    "weight dropout": drop_weights,
    "tied": lambda m: setattr(m, "weight_hh_l1", m.weight_hh_l0),
    "transposed": lambda m: setattr(m.weight_hh_l0, "data", m.weight_hh_l0.T.contiguous().T),
    "hook": lambda m: m.register_forward_hook(lambda _, __, out: (out[0], 2 * out[1])),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("accelerated_after", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_changed_weights_are_followed_through_training(change, accelerated_after):
    ours, theirs = twins("gru", 3, 4, 2)
    if accelerated_after:
        ours = copy.deepcopy(theirs)
    for module in (ours, theirs):
        torch.manual_seed(0)
        CHANGES[change](module)
    assert runs_on_the_kernels(accelerate(ours))
    for _ in range(2):
        got, want = results(ours, X), results(theirs, X)
        assert_same(got, want)
        with torch.no_grad():
            for module in (ours, theirs):
                for weight, gradient in zip(module.parameters(), want[1][1:], strict=True):
                    weight -= 0.1 * gradient
    if parametrize.is_parametrized(ours):
        parametrize.remove_parametrizations(ours, next(iter(ours.parametrizations)))
        assert type(ours) is fastrnn.torch.GRU


def test_a_data_parallel_replica_uses_its_own_weights():
    ours, theirs = twins("lstm", 3, 4)
    replica = ours._replicate_for_data_parallel()
    for name, weight in theirs.named_parameters():
        setattr(replica, name, weight.clone())
    ours.reset_parameters()
    assert_same(results(theirs, X, call=replica), results(theirs, X))


class Doubled(nn.LSTM):
    def forward(self, x, hx=None):
        return super().forward(2 * x, hx)


def test_accelerate_keeps_objects_sharing_and_subclasses():
    shared = nn.GRU(3, 4).eval()
    model = nn.ModuleList([shared, nn.Sequential(shared), nn.RNN(3, 4), Doubled(3, 4)])
    recurrent, before = [shared, model[2], model[3]], [*model.parameters()]
    want = [results(module, X) for module in recurrent]
    assert accelerate(accelerate(model)) is model
    assert [*map(id, model.parameters())] == [*map(id, before)]
    assert model[0] is model[1][0] is shared
    assert not shared.training
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert isinstance(twin[3], Doubled)
        assert all(runs_on_the_kernels(twin[index]) for index in (0, 2, 3))
        assert_same([results(twin[index], X) for index in (0, 2, 3)], want)

    assert restore(model) is model
    assert [*map(type, recurrent)] == [nn.GRU, nn.RNN, Doubled]
    assert_same([results(module, X) for module in recurrent], want, 0)


def test_accelerate_and_restore_refuse_what_they_would_change():
    module = Doubled(3, 4)
    module.recurrent_dropout = 0.5
    with pytest.warns(UserWarning, match="rnn stays as it is.* recurrent_dropout"):
        accelerate(nn.ModuleDict({"rnn": module}))
    assert type(module) is Doubled
    with pytest.raises(TypeError, match="model is a list of 1"):
        accelerate([module])
    with pytest.raises(NotImplementedError, match=r"recurrent_dropout is 0\.5"):
        restore(fastrnn.torch.GRU(3, 4, recurrent_dropout=0.5))
    with pytest.raises(TypeError, match="Mine derives from fastrnn's module"):
        restore(type("Mine", (fastrnn.torch.GRU,), {})(3, 4))


@pytest.mark.filterwarnings("ignore:(?s).*deprecated")
def test_a_restored_model_can_be_quantized():
    model = nn.Sequential(fastrnn.torch.LSTM(3, 4))
    quantized = torch.ao.quantization.quantize_dynamic(restore(model), {nn.LSTM})
    assert "Quantized" in repr(quantized)
    torch.testing.assert_close(quantized(X), model(X), rtol=0, atol=0.05)


def test_added_attributes_are_checked_and_survive_a_restore():
    module = fastrnn.torch.GRU(3, 4, checkpoint=8)
    with pytest.raises(ValueError, match="checkpoint is -3"):
        module.checkpoint = -3
    with pytest.raises(ValueError, match=r"recurrent_dropout is 1\.5"):
        module.recurrent_dropout = 1.5
    assert fastrnn.torch.accelerate(fastrnn.torch.restore(module)).checkpoint == 8


def test_a_subclass_that_permutes_its_state_is_left_alone():
    class Halved(torch.nn.GRU):
        def permute_hidden(self, hx, permutation):
            return hx / 2

    with pytest.warns(UserWarning, match="its own permute_hidden"):
        assert type(fastrnn.torch.accelerate(Halved(3, 4))) is Halved


def test_lengths_and_flags_may_be_reused_before_backward():
    module, x = fastrnn.torch.LSTM(3, 4), torch.randn(6, 2, 3, requires_grad=True)
    steps = {"lengths": torch.tensor([6, 4]), "reset": torch.eye(6, 2, dtype=torch.bool)}
    expected = torch.autograd.grad(module(x, **steps)[0].sum(), x)
    y, _ = module(x, **steps)
    for tensor in steps.values():
        tensor.zero_()
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x), expected)

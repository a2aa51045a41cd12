"""What programs do with a recurrent module besides calling it."""

import copy
import pickle
from abc import ABC

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.flop_counter import FlopCounterMode

import fastrnn.torch
from fastrnn.torch import accelerate
from problems import TORCH_KINDS
from torch_problems import assert_same, draw_state, loss_of, quiet, results, tensors, twins

pytestmark = quiet
X = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0))


def runs_on_the_kernels(module):
    return type(module(X)[0].grad_fn).__name__ == "_EagerBackward"


@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_it_looks_like_torch_nn(kind):
    ours, theirs = twins(kind, 3, 4, 2, bidirectional=True, dropout=0.1)
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)[:-1] + ", kernels=fastrnn)"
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
    assert repr(ours) == plain[:-1] + ", recurrent_dropout=0.25, checkpoint=8, kernels=fastrnn)"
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
        assert type(ours) is (nn.GRU if accelerated_after else fastrnn.torch.GRU)
        assert runs_on_the_kernels(ours)


def test_a_data_parallel_replica_uses_its_own_weights():
    ours, theirs = twins("lstm", 3, 4)
    replica = ours._replicate_for_data_parallel()
    for name, weight in theirs.named_parameters():
        setattr(replica, name, weight.clone())
    ours.reset_parameters()
    assert_same(results(theirs, X, call=replica), results(theirs, X))


def test_added_attributes_are_checked():
    module = fastrnn.torch.GRU(3, 4, checkpoint=8)
    with pytest.raises(ValueError, match="checkpoint is -3"):
        module.checkpoint = -3
    with pytest.raises(ValueError, match=r"recurrent_dropout is 1\.5"):
        module.recurrent_dropout = 1.5


@pytest.mark.parametrize("name", ["weight_ih_l0", "bias_hh_l0"])
def test_a_weight_that_is_none_is_named(name):
    module = fastrnn.torch.LSTM(3, 4)
    setattr(module, name, None)
    with pytest.raises(TypeError, match=f"{name} is None"):
        module(X)


def test_refusals_use_the_modules_own_names_and_shapes():
    module = fastrnn.torch.GRU(3, 4, 2, bidirectional=True)
    with pytest.raises(ValueError, match=r"mask has shape \[4\]; expected \[5\]"):
        module(X[:, 0], mask=[True] * 4)
    empty = nn.utils.rnn.PackedSequence(X[:0, 0], torch.zeros(0, dtype=torch.long))
    with pytest.raises(ValueError, match="batch_sizes is empty"):
        module(empty, draw_state(module, 1))
    module.weight_hh_l1_reverse = nn.Parameter(torch.zeros(3, 3))
    with pytest.raises(ValueError, match=r"weight_hh_l1_reverse: .*\[3, 3\]; expected \[12, 4\]"):
        module(X)


def test_a_derived_class_may_be_abstract():
    class Encoder(fastrnn.torch.GRU, ABC):
        pass

    assert runs_on_the_kernels(Encoder(3, 4))
    assert not isinstance(accelerate(nn.GRU(3, 4)), Encoder)


def test_the_profiler_shows_both_passes():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        results(fastrnn.torch.GRU(3, 4), X)
    assert {"fastrnn.forward", "fastrnn.backward"} <= {event.name for event in profile.events()}


@pytest.mark.parametrize("wants_dx", [False, True])
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm_projected"])
def test_flops_are_counted_as_for_torch_nn(kind, wants_dx):
    def count(module):
        state = [part.requires_grad_() for part in tensors(draw_state(module, 2))]
        with FlopCounterMode(display=False) as counter:
            outputs = module(
                X.clone().requires_grad_(wants_dx), state[0] if len(state) == 1 else state
            )
            forward = counter.get_total_flops()
            loss_of(outputs).backward()
        return forward, counter.get_total_flops()

    ours, theirs = twins(kind, 3, 4, 2, bidirectional=True)
    assert count(ours) == count(theirs) > (0, 0)


def test_lengths_and_flags_may_be_reused_before_backward():
    module, x = fastrnn.torch.LSTM(3, 4), torch.randn(6, 2, 3, requires_grad=True)
    steps = {"lengths": torch.tensor([6, 4]), "reset": torch.eye(6, 2, dtype=torch.bool)}
    expected = torch.autograd.grad(module(x, **steps)[0].sum(), x)
    y, _ = module(x, **steps)
    for tensor in steps.values():
        tensor.zero_()
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x), expected)

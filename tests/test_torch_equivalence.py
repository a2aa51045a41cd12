"""fastrnn.torch against torch.nn, and its additions against the reference."""

import itertools

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import fastrnn
from fastrnn import reference
from fastrnn._chunks import sizes
from problems import TORCH_KINDS, torch_twin
from torch_problems import assert_same, draw_state, quiet, results, tensors, twins

pytestmark = quiet

FORMS = ["padded", "unbatched", "packed", "packed_sorted", "strided"]
FLAGS = list(itertools.product([False, True], repeat=4))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_every_option_and_input_form_matches_torch_nn(kind, form):
    rng = np.random.default_rng([TORCH_KINDS.index(kind), FORMS.index(form)])
    for bias, batch_first, bidirectional, stateful in FLAGS:
        steps, batch, inputs, units, layers = rng.integers(1, [9, 6, 20, 20, 4]).tolist()
        options = {"bias": bias, "batch_first": batch_first, "bidirectional": bidirectional}
        dtype = [torch.float32, torch.float64][rng.integers(2)]
        ours, theirs = twins(kind, inputs, units, layers, dtype=dtype, **options)
        axes = (batch, steps) if batch_first else (steps, batch)
        x = torch.randn(*axes, inputs, dtype=dtype)
        hx = draw_state(ours, batch) if stateful else None
        if form == "unbatched":
            x, hx = torch.randn(steps, inputs, dtype=dtype), draw_state(ours) if stateful else None
        elif form == "strided":
            x = torch.randn(inputs, *axes[::-1], dtype=dtype).permute(2, 1, 0)
        elif form != "padded":
            lengths, ordered = rng.integers(1, steps + 1, batch).tolist(), form == "packed_sorted"
            lengths = sorted(lengths, reverse=True) if ordered else lengths
            x = pack_padded_sequence(x, lengths, batch_first, enforce_sorted=ordered)
        assert_same(results(ours, x, hx), results(theirs, x, hx))
        with torch.no_grad():
            assert_same(ours(x, hx), theirs(x, hx))


def draw_steps(option, steps, batch):
    """Options that include an empty sequence, holes, and resets on steps that do not count."""
    lengths = torch.randint(steps + 1, (batch,))
    lengths[:1] = 0
    mask, reset = torch.rand(2, steps, batch) < torch.tensor([0.6, 0.3])[:, None, None]
    drawn = {"lengths": lengths, "mask": mask, "reset": reset}
    return {name: drawn[name] for name in option.split()}


@pytest.mark.parametrize("option", ["lengths", "mask", "reset", "lengths reset", "mask reset"])
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_lengths_masks_resets_and_dropout_match_the_reference(kind, option):
    drops = {"dropout": 0.3, "recurrent_dropout": 0.2}
    ours, _ = twins(kind, 3, 5, 2, bidirectional=True, dtype=torch.float64, **drops)
    options, x = draw_steps(option, 7, 4), torch.randn(7, 4, 3, dtype=torch.float64)
    torch.manual_seed(1)
    seed = torch.randint(2**63 - 1, (1,)).item()
    layers = torch_twin(ours, 7, 4)[0].layers
    out = reference.forward(x, layers, seed=seed, **drops, **options)
    grads = reference.backward(out, np.cos(out.y))
    want = [out.y, grads.x, *fastrnn.parameters(grads.layers)]

    torch.manual_seed(1)
    y = ours(x.requires_grad_(), **options)[0]
    got = [y, *torch.autograd.grad(y.sin().sum(), [x, *ours.parameters()])]
    assert_same(got, [*map(torch.from_numpy, want)])


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_lengths_match_packing_and_ignore_the_padding(kind, batch_first):
    ours, theirs = twins(kind, 3, 5, 2, bidirectional=True, batch_first=batch_first)
    lengths, x, hx = [2, 6, 4], torch.randn(6, 3, 3), draw_state(ours, 3)
    counts = torch.arange(6)[:, None] < torch.tensor(lengths)
    x[~counts] = torch.nan
    if batch_first:
        x, counts = x.transpose(0, 1), counts.T

    def by_packing(x, hx):
        y, state = theirs(pack_padded_sequence(x, lengths, batch_first, False), hx)
        return pad_packed_sequence(y, batch_first)[0], state

    want = results(theirs, x, hx, call=by_packing)
    for given in (lengths, np.array(lengths), torch.tensor(lengths, dtype=torch.int32)):
        assert_same(results(ours, x, hx, lengths=given), want)
    for given in (counts, counts.long(), counts.tolist()):
        assert_same(results(ours, x, hx, mask=given), want)


def test_one_sequence_takes_a_length_a_mask_and_resets():
    ours, theirs = twins("lstm", 3, 5, batch_first=True)
    x = torch.randn(6, 3)
    assert_same(ours(x, lengths=4)[1], theirs(x[:4])[1])
    assert_same(ours(x, mask=[0, 0, 1, 1, 1, 1])[1], theirs(x[2:])[1])
    assert_same(ours(x, reset=[0, 0, 0, 1, 0, 0])[1], theirs(x[3:])[1])


@pytest.mark.parametrize(
    ("steps", "batch", "lengths"), [(0, 2, None), (3, 0, None), (3, 2, [0, 0])]
)
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_empty_sequences_pass_the_state_through(kind, steps, batch, lengths):
    ours, _ = twins(kind, 3, 5, 2)
    hx = draw_state(ours, batch)
    (y, state), gradients = results(ours, torch.randn(steps, batch, 3), hx, lengths=lengths)
    assert_same([y, state], [torch.zeros(steps, batch, 5), hx], 0)
    dx, *dstate = gradients[: 1 + len(tensors(hx))]
    assert all(part.all() for part in dstate)
    assert not any(gradient.any() for gradient in (dx, *gradients[1 + len(dstate) :]))


def test_dropout_follows_the_seed_and_the_mode():
    ours, theirs = twins("gru", 3, 20, 2, dropout=0.5, recurrent_dropout=0.2)
    x = torch.randn(6, 4, 3)
    first = results(ours, x)
    assert not torch.equal(ours(x)[0], first[0][0])
    assert_same(results(ours, x), first, 0)
    before = torch.get_rng_state()
    assert_same(results(ours.eval(), x), results(theirs.eval(), x))
    torch.set_rng_state(before)
    ours(x)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.filterwarnings("ignore:dropout option adds dropout")
@pytest.mark.parametrize(("layers", "dropout"), [(2, 1.0), (1, 0.5)])
def test_dropout_of_everything_and_with_one_layer(layers, dropout):
    ours, theirs = twins("gru", 3, 5, layers, dropout=dropout)
    x = torch.randn(6, 4, 3)
    assert_same(results(ours, x), results(theirs, x))


@pytest.mark.parametrize("form", ["lengths", "mask reset", "packed"])
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm_projected"])
def test_checkpoints_change_no_result(kind, form, monkeypatch):
    monkeypatch.setattr(sizes, "least_steps", lambda *_: 1)
    options = {"dropout": 0.3, "recurrent_dropout": 0.2, "bidirectional": kind == "gru"}
    whole, chunked = (
        twins(kind, 3, 5, 2, batch_first=True, checkpoint=k, **options)[0] for k in (None, 3)
    )
    x, hx, steps = torch.randn(4, 11, 3), draw_state(whole, 4), {}
    if form == "packed":
        x = pack_padded_sequence(x, [3, 11, 7, 7], True, enforce_sorted=False)
    else:
        steps = {name: value.t() for name, value in draw_steps(form, 11, 4).items()}
    want, calls, forward = results(whole, x, hx, **steps), [], fastrnn._native.Backend.forward
    monkeypatch.setattr(
        fastrnn._native.Backend, "forward", lambda *a: calls.append(1) or forward(*a)
    )
    assert_same(results(chunked, x, hx, **steps), want)
    assert len(calls) > 3
    with torch.no_grad():
        assert_same(chunked.eval()(x, hx, **steps), whole.eval()(x, hx, **steps))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_half_types_are_rounded_only_once(kind, dtype):
    ours, theirs = twins(kind, 3, 5, 2, dtype=dtype)
    x, hx = torch.randn(20, 4, 3, dtype=dtype), draw_state(ours, 4)
    got = tensors(results(ours, x, hx))
    wide_hx = tuple(part.float() for part in hx) if "lstm" in kind else hx.float()

    def rounded(x, hx):
        return [output.to(dtype) for output in tensors(theirs(x, hx))]

    want = tensors(results(theirs.float(), x.float(), wide_hx, call=rounded))
    assert_same(got, [tensor.to(dtype) for tensor in want], 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_autocast_returns_the_types_of_torch_nn(kind, packed, dtype):
    ours, theirs = twins(kind, 3, 5, 2, dtype=torch.promote_types(dtype, torch.float32))
    x = torch.randn(4, 2, 3, dtype=dtype)
    their_x = x
    if kind == "lstm" and not packed and dtype == torch.float32:
        their_x = x.bfloat16()  # oneDNN's own cast, which fails on processors without bfloat16.
    if packed:
        x = their_x = pack_padded_sequence(x, [4, 2])
    with torch.autocast("cpu", torch.bfloat16):
        got, their_outputs = results(ours, x), theirs(their_x)
    assert [t.dtype for t in tensors(got[0])] == [t.dtype for t in tensors(their_outputs)]
    exact = results(theirs.double(), x.double())
    for tensor, want in zip(tensors(got), tensors(exact), strict=True):
        assert_same(tensor.bfloat16(), want.bfloat16(), 2)


def bad_calls(module):
    x, good = torch.randn(4, 2, 3), draw_state(module, 2)

    def changed(change):
        return (good[0], change(good[1])) if module.mode == "LSTM" else change(good)

    yield from [(x[0, 0], None), (x[None], None), (x[..., :2], None), (x[:, 0, :2], None)]
    yield from [(x.double(), None), (x.long(), None), (x.to("meta"), None)]
    yield from [(x[:, 0], good), (x, draw_state(module)), (x, draw_state(module, 3))]
    for change in (lambda h: h[:1], lambda h: h[..., :4], torch.Tensor.double):
        yield x, changed(change)


@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm_projected"])
def test_bad_input_raises_what_torch_nn_does(kind):
    ours, theirs = twins(kind, 3, 5, 2)
    for x, hx in bad_calls(ours):
        with pytest.raises((ValueError, RuntimeError), match=r"input|hx|hidden") as error:
            ours(x, hx)
        if not x.is_meta:  # torch.nn lets some of these through.
            with pytest.raises(error.type):
                theirs(x, hx)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lengths": [6, 2]}, ValueError, r"lengths\[0\] is 6; expected .* 0 to T = 4"),
        ({"lengths": torch.tensor([1, -1])}, ValueError, r"lengths\[1\] is -1"),
        ({"lengths": [1.5, 2]}, ValueError, r"lengths\[0\] is 1.5"),
        ({"lengths": [1, 2, 3, 4]}, ValueError, "batch_first"),
        ({"lengths": "ab"}, TypeError, "lengths"),
        ({"lengths": [True, False]}, TypeError, "mask="),
        ({"mask": torch.ones(2, 4)}, ValueError, r"mask has shape \[2, 4\]; expected \[4, 2\]"),
        ({"reset": torch.full((4, 2), 2)}, ValueError, "reset holds 2"),
        ({"lengths": [1, 2], "mask": torch.ones(4, 2)}, ValueError, "both lengths and mask"),
        ({"hx": torch.zeros(2, 2, 5)}, RuntimeError, "expected a pair of tensors"),
        ({"hx": (None, None)}, TypeError, "hx holds None"),
        ({"input": [[1.0, 2.0, 3.0]]}, TypeError, "input is a list of 1; expected a tensor"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        twins("lstm", 3, 5)[0](**{"input": torch.randn(4, 2, 3)} | options)


def test_bad_packed_calls_weights_and_options_are_named():
    ours, _ = twins("lstm", 3, 5)
    x = torch.randn(4, 2, 3)
    packed = pack_padded_sequence(x, [2, 4], enforce_sorted=False)
    with pytest.raises(ValueError, match="need padded input"):
        ours(packed, lengths=[2, 4])
    with pytest.raises(RuntimeError, match=r"Expected hidden\[0\] size \(1, 2, 5\)"):
        ours(packed, draw_state(ours, 3))
    for batch_sizes in ([2, 2, 2, 2], [1, 2, 2, 1], [7, -1]):
        with pytest.raises(ValueError, match="batch_sizes"):
            ours(packed._replace(batch_sizes=torch.tensor(batch_sizes)))
    ours.bias_hh_l0.data = torch.zeros(19)
    with pytest.raises(ValueError, match=r"b_hh has shape \[19\]; expected \[20\]"):
        ours(x)
    ours.bias_hh_l0.data = torch.zeros(20, dtype=torch.float64)
    with pytest.raises(RuntimeError, match=r"a weight has type torch\.float64"):
        ours(x)
    for name, value in [("recurrent_dropout", 1.0), ("checkpoint", 0)]:
        with pytest.raises(ValueError, match=f"{name} is {value}; expected at least"):
            twins("gru", 3, 5, **{name: value})

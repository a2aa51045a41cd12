"""Bad input gets an error that names the argument, what was given and what was expected."""

import re
from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from fastrnn import Bidirectional, Elman, _devices

X = np.zeros((4, 2, 3), np.float32)
LAYER, TOP = Elman.random(3, 5, seed=0), Elman.random(5, 5, seed=1)
PAIR = Bidirectional(LAYER, LAYER)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def raises(error, text):
    """`...` in the text stands for anything."""
    return pytest.raises(error, match=".*".join(map(re.escape, text.split("..."))))


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"x": zeros(4, 2, 7)}, ValueError, "x has shape [4, 2, 7]; expected [T, B, 3]"),
        ({"x": zeros(3)}, ValueError, "x has shape [3]; expected"),
        ({"x": zeros(4, 2), "layers": Elman.random(1, 2)}, ValueError, "x[..., None]"),
        ({"save": zeros(2)}, TypeError, "save is array...expected True or False"),
        ({"batch_first": zeros(2)}, TypeError, "batch_first is array...expected True or False"),
        ({"dropout": zeros(2)}, TypeError, "dropout is array...expected a probability"),
        ({"seed": np.arange(2)}, TypeError, "seed is array...expected an integer"),
        ({"lengths": np.int64([2, 5])}, ValueError, "lengths[1] is 5"),
        ({"x": None}, TypeError, "x is None; expected real numbers"),
        ({"x": X + 1j}, TypeError, "x has type complex64; expected real"),
        ({"x": X.astype(str)}, TypeError, "x has type <U"),
        ({"x": [zeros(4, 3), zeros(2, 3)]}, ValueError, "shape, [4, 3] and [2, 3]...lengths="),
        (
            {"state": [[0] * 5, [0] * 4]},
            ValueError,
            "state has items of unequal shape, [5] and [4]",
        ),
        ({"x": [[[0] * 3, [0] * 2]]}, ValueError, "x has items of unequal shape, [3] and [2]"),
        ({"x": np.ma.masked_equal(X, 0)}, TypeError, "x has masked elements"),
        ({"x": [*X[1:], np.ma.masked_equal(X[0], 0)]}, TypeError, "x has masked elements"),
        ({"x": [tuple(np.ma.masked_equal(X[0], 0))]}, TypeError, "x has masked elements"),
        ({"x": [[[0.0, np.ma.masked, 0.0]]]}, TypeError, "x has masked elements"),
        ({"lengths": [2, np.ma.masked]}, TypeError, "lengths has masked elements"),
        ({"mask": [np.ma.masked_equal([0, 1], 0)] * 4}, TypeError, "mask has masked elements"),
        ({"state": [np.ma.masked_all(5)] * 2}, TypeError, "state has masked elements"),
        (
            {"lengths": [6, 2]},
            ValueError,
            "lengths[0] is 6; expected a whole number from 0 to T = 4",
        ),
        ({"lengths": [2, -1]}, ValueError, "lengths[1] is -1"),
        ({"lengths": [2, 1.5]}, ValueError, "lengths[1] is 1.5"),
        ({"lengths": [[2, 1.5]]}, ValueError, "lengths[0, 1] is 1.5; expected a whole number"),
        ({"lengths": 1.5}, ValueError, "lengths is 1.5; expected a whole number"),
        ({"lengths": [2, np.nan]}, ValueError, "lengths[1] is nan"),
        ({"lengths": [np.inf, 1]}, ValueError, "lengths[0] is inf"),
        ({"lengths": np.uint64([1, 2**64 - 1])}, ValueError, "lengths[1] is 18446744073709551615"),
        ({"lengths": [True, False]}, TypeError, "lengths has type bool"),
        ({"lengths": 3}, ValueError, "lengths has shape []; expected [2]"),
        (
            {"lengths": [1, 1, 2, 2]},
            ValueError,
            "lengths has shape [4]; expected [2]...batch_first",
        ),
        ({"lengths": [1, 1], "mask": zeros(4, 2)}, ValueError, "both lengths and mask"),
        ({"mask": zeros(2, 4)}, ValueError, "mask has shape [2, 4]; expected [4, 2]...batch_first"),
        ({"mask": zeros(4, 2) + 2}, ValueError, "mask holds 2.0; expected only true"),
        ({"reset": zeros(4, 2) + np.nan}, ValueError, "reset holds nan"),
        ({"reset": zeros(4)}, ValueError, "reset has shape [4]; expected [4, 2]"),
        ({"state": zeros(2, 4)}, ValueError, "state has shape [2, 4]; expected [2, 5]"),
        ({"state": zeros(5)}, ValueError, "state has shape [5]; expected [2, 5]"),
        ({"state": zeros(4, 5)}, ValueError, "batch_first"),
        ({"state": zeros(1, 2, 5)}, ValueError, "state[0]"),
        ({"x": X[0], "state": zeros(2, 5)}, ValueError, "expected [5]...x[None]"),
        ({"layers": [LAYER, TOP], "state": zeros(2, 2, 5)}, ValueError, "list(state)"),
        ({"layers": [PAIR], "state": zeros(2, 2, 5)}, ValueError, "zip(state[0::2], state[1::2])"),
        ({"layers": [LAYER, TOP], "state": [None]}, ValueError, "a list of 1; expected...of 2"),
        ({"layers": [PAIR], "state": [(None, zeros(2, 1))]}, ValueError, "state[0][1] has shape"),
        ({"layers": []}, ValueError, "layers is empty"),
        ({"layers": None}, TypeError, "layers is None; expected an Elman"),
        ({"layers": [PAIR, "top"]}, TypeError, "layers[1] is of type str"),
        (
            {"layers": [LAYER, LAYER]},
            ValueError,
            "layers[1]: w_ih has shape [5, 3]; expected [H, 5]",
        ),
        ({"layers": [PAIR, TOP]}, ValueError, "layers[1]: w_ih...expected [H, 10]"),
        ({"layers": [Bidirectional(LAYER, TOP)]}, ValueError, "layers[0].backward: w_ih...[H, 3]"),
        (
            {"layers": replace(LAYER, w_ih=LAYER.w_ih.T)},
            ValueError,
            "w_hh has shape [5, 5]...[3, 5]",
        ),
        ({"layers": replace(LAYER, w_ih=zeros(5, 0))}, ValueError, "w_ih has shape [5, 0]"),
        ({"layers": replace(LAYER, w_hh=None)}, TypeError, "w_hh is of type NoneType"),
        ({"layers": replace(LAYER, b_hh=zeros(1, 5))}, ValueError, "b_hh has shape [1, 5]"),
        (
            {"layers": replace(LAYER, b_ih=np.zeros(5))},
            TypeError,
            "b_ih is NumPy float64; expected NumPy float32",
        ),
        ({"layers": fastrnn.map_arrays(np.int32, LAYER)}, TypeError, "w_ih has type int32"),
        ({"layers": fastrnn.map_arrays(list, LAYER)}, TypeError, "w_ih is of type list"),
        (
            {"layers": replace(LAYER, w_hh=np.ma.masked_less(LAYER.w_hh, 0))},
            TypeError,
            "w_hh has masked",
        ),
        ({"layers": [LAYER, TOP], "x": X[0], "state": zeros(2, 5)}, ValueError, "list(state)"),
        ({"x": X[0], "state": zeros(1, 5)}, ValueError, "state[0]...x[None]"),
        ({"sequences": None}, TypeError, "sequences is None; expected True or False"),
        ({"save": "no"}, TypeError, "save is 'no'; expected True or False"),
        ({"batch_first": "no"}, TypeError, "batch_first is 'no'; expected True or False"),
    ],
)
def test_forward(module, arguments, error, text):
    with raises(error, text):
        module.forward(**{"x": X, "layers": LAYER} | arguments)


@pytest.mark.parametrize(
    ("options", "arguments", "error", "text"),
    [
        ({"save": False}, {"dy": zeros(4, 2, 5)}, ValueError, "save=False"),
        ({"sequences": False}, {"dy": zeros(4, 2, 5)}, ValueError, "sequences=False...dlast"),
        ({}, {}, ValueError, "at least one of dy, dlast and dstate"),
        (
            {},
            {"dy": zeros(2, 4, 5)},
            ValueError,
            "dy has shape [2, 4, 5]; expected [4, 2, 5]...batch_first",
        ),
        ({}, {"dy": 1.0}, ValueError, "dy has shape []"),
        ({}, {"dlast": zeros(2, 4)}, ValueError, "dlast has shape [2, 4]; expected [2, 5]"),
        ({}, {"dstate": zeros(2, 5) + 1j}, TypeError, "dstate has type complex64"),
        ({}, {"out": X, "dy": X}, TypeError, "out is an array of shape [4, 2, 3]"),
        ({}, {"dy": zeros(4, 2, 5), "input_grad": "no"}, TypeError, "input_grad is 'no'"),
    ],
)
def test_backward(module, options, arguments, error, text):
    out = module.forward(X, LAYER, **options)
    with raises(error, text):
        module.backward(**{"out": out} | arguments)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: replace(LAYER, activation="gelu"), ValueError, "activation is 'gelu'; expected"),
        (lambda: Bidirectional(replace(LAYER, reverse=True), LAYER), ValueError, "reverse=True"),
        (lambda: Bidirectional(LAYER, PAIR), TypeError, "backward is of type Bidirectional"),
        (lambda: Elman.random(3, 0), ValueError, "hidden_size is 0; expected at least 1"),
        (lambda: Elman.random(2.5, 3), TypeError, "input_size is 2.5; expected an integer"),
        (lambda: Elman.random(2, 3, dtype=int), TypeError, "dtype is <class 'int'>"),
        (lambda: fastrnn.Stream(LAYER, 2**62), MemoryError, "pass fewer sequences"),
        (lambda: fastrnn.set_num_threads(0), ValueError, "threads is 0"),
        (
            lambda: fastrnn.set_num_threads(10**6),
            ValueError,
            "threads is 1000000; expected at most",
        ),
        (
            lambda: fastrnn.backward(fastrnn.reference.forward(X, LAYER), X),
            ValueError,
            "same module",
        ),
    ],
)
def test_other_calls(call, error, text):
    with raises(error, text):
        call()


def test_a_layer_changed_after_it_was_made(module):
    layer = replace(LAYER)
    pair = Bidirectional(layer, LAYER)
    layer.reverse = True
    with raises(ValueError, "reverse=True"):
        module.forward(X, pair)
    layer.activation = "gelu"
    with raises(ValueError, "activation is 'gelu'"):
        module.forward(X, layer)


def test_tensors(torch):
    tensors = fastrnn.map_arrays(torch.from_numpy, LAYER)
    with raises(ValueError, "x is a tensor that autograd is tracking...x.detach()"):
        fastrnn.forward(torch.zeros(4, 2, 3, requires_grad=True), tensors)
    with raises(ValueError, "w_ih is a tensor that autograd is tracking"):
        fastrnn.forward(X, Elman(*torch.nn.RNN(3, 5).parameters()))
    with raises(ValueError, "x[0] is a tensor that autograd is tracking"):
        fastrnn.forward([torch.zeros(3, requires_grad=True)], tensors)
    with raises(ValueError, "x is on meta; expected the CPU"):
        fastrnn.forward(torch.zeros(4, 2, 3, device="meta"), tensors)
    with raises(TypeError, "w_hh is NumPy float32; expected PyTorch float32"):
        fastrnn.forward(X, replace(tensors, w_hh=LAYER.w_hh))
    with raises(ValueError, "lengths is on meta; expected the CPU"):
        fastrnn.forward(X, tensors, lengths=torch.ones(2, device="meta"))
    with raises(TypeError, "x is a sparse_coo tensor; expected a dense one"):
        fastrnn.forward(torch.ones(4, 2, 3).to_sparse(), tensors)
    with raises(TypeError, "w_hh is a sparse_coo tensor; expected a dense one"):
        fastrnn.forward(X, replace(tensors, w_hh=tensors.w_hh.to_sparse()))
    with raises(TypeError, "x is a nested tensor; expected a dense one"):
        fastrnn.forward(torch.nested.nested_tensor([X[0], X[1]], layout=torch.jagged), tensors)
    with raises(TypeError, "x is a PackedSequence; expected a padded array, and lengths="):
        fastrnn.forward(torch.nn.utils.rnn.pack_sequence([torch.ones(4, 3)]), tensors)


@pytest.mark.parametrize(
    ("batch_sizes", "text"),
    [
        ([2, 2, 2, 2], "batch_sizes counts 8 rows; expected 6, as the packed data has"),
        ([2, 3, 1], "batch_sizes[1] is 3; expected a size from 0 to 2, the size before it"),
        ([4, 3, -1], "batch_sizes[2] is -1; expected a size from 0 to 3"),
        ([9, 1], "batch_sizes[0] is 9; expected a size from 0 to 6, the rows of the packed data"),
        ([3.5, 2.5], "batch_sizes[0] is 3.5; expected a whole number"),
        ([[3, 3]], "batch_sizes has shape [1, 2]; expected [T]"),
        ([], "batch_sizes has shape [0]; expected [T], with T at least 1"),
    ],
)
def test_a_packed_sequence_whose_sizes_do_not_fit(torch, batch_sizes, text):
    from fastrnn.torch import GRU

    packed = torch.nn.utils.rnn.PackedSequence(torch.zeros(6, 3), torch.tensor(batch_sizes))
    with raises(ValueError, text):
        GRU(3, 4)(packed)


def test_a_module_whose_layers_differ_in_width(torch):
    from fastrnn.torch import GRU

    module = GRU(3, 4, 2, bias=False)
    module.weight_ih_l1.data, module.weight_hh_l1.data = torch.zeros(15, 4), torch.zeros(15, 5)
    with raises(ValueError, "w_hh of layer 1 has shape [15, 5]; expected [12, 4]"):
        module(torch.zeros(4, 2, 3))


def test_a_job_too_large_for_memory():
    x = np.broadcast_to(X[0, 0], (10**11, 1000, 3))
    for options in [{"save": False}, {"sequences": False}]:
        with raises(MemoryError, "memory"):
            fastrnn.forward(x, LAYER, **options)
    assert fastrnn.forward(X, LAYER).y.all()


JUNK = [0.5, -1, 2**70, "text", [], [None] * 9, zeros(), zeros(7), zeros(7, 1), zeros(1, 1, 7), X.T]


def test_the_extension_refuses_junk_in_any_position():
    backend = _devices.backend_of(LAYER.w_ih)
    record, reset = LAYER.record(0), np.zeros((4, 2), bool)
    arguments = X, [record], [zeros(2, 5)], np.array([4, 1]), None, reset, None, (0.1, 0.1, 0, 0, 0)
    tape = backend.forward(arguments, False, True, True)[-1]

    def spoiled(items, places=None):
        places = places or range(len(items))
        return [(*items[:i], junk, *items[i + 1 :]) for i in places for junk in JUNK]

    records = spoiled(record, [0, 2, 3]) + [(*record[:3], w) for w in spoiled(record[3])]
    bad_calls = [
        *spoiled(arguments, [0, 1, 3, 4, 5, 6, 7]),
        *((X, [r], *arguments[2:]) for r in records),
    ]
    for bad in bad_calls:
        with pytest.raises((TypeError, ValueError), match="expected"):
            backend.forward(bad, False, True, True)
    for bad in spoiled((tape, [record], zeros(4, 2, 5))):
        with pytest.raises((TypeError, ValueError), match="expected"):
            backend.backward(*bad, None, (True, True, None))

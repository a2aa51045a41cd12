"""Layers as plain data."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from fastrnn import Bidirectional, Elman
from problems import assert_close, assert_identical, make_problem, mixed_stack

X = np.random.default_rng(0).standard_normal((4, 2, 5))


def test_random_draws_as_pytorch_does():
    layer = Elman.random(300, 400, seed=0, activation="relu", reverse=True)
    arrays = fastrnn.parameters(layer)
    assert [array.shape for array in arrays] == [(400, 300), (400, 400), (400,), (400,)]
    assert (layer.activation, layer.reverse) == ("relu", True)
    for array in arrays:
        assert array.dtype == np.float32
        assert 0.048 < np.abs(array).max() <= 0.05
        assert array.std() == pytest.approx(0.05 / 3**0.5, rel=0.1)


def test_random_follows_its_seed():
    first, again, other, unseeded = (Elman.random(2, 3, seed=s).w_hh for s in (1, 1, 2, None))
    assert (first == again).all()
    assert (first != other).all()
    assert (unseeded != Elman.random(2, 3).w_hh).all()


def test_an_update_in_place_shows_in_the_next_call():
    layer = Elman.random(5, 3, seed=0)
    assert fastrnn.forward(X, layer).y.all()
    for array in fastrnn.parameters(layer):
        array[...] = 0
    assert not fastrnn.forward(X, layer).y.any()


def test_map_arrays_keeps_structure_options_and_sharing():
    cell = Elman.random(3, 3, seed=0, activation="relu", bias=False)
    layers = (Bidirectional(cell, replace(cell, reverse=True)), Elman.random(6, 2, seed=1))
    mapped = fastrnn.map_arrays(np.float64, layers)
    assert isinstance(mapped, tuple)
    assert mapped[0].forward.w_hh is mapped[0].backward.w_hh
    assert (mapped[0].backward.activation, mapped[0].backward.reverse) == ("relu", True)
    assert mapped[0].forward.b_ih is None
    assert [array.dtype for array in fastrnn.parameters(mapped)] == [np.float64] * 6
    assert cell.w_hh.dtype == np.float32


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_a_shared_array_gets_one_summed_gradient(module, layout):
    weight, _, bias, _ = fastrnn.parameters(fastrnn.map_arrays(layout, Elman.random(4, 4, seed=0)))
    tied = Elman(weight, weight, bias, bias)
    problem = make_problem([tied, Bidirectional(tied, tied)], 5, 3)
    got = problem.solve(module)

    cells = [Elman(weight.copy(), weight.copy(), bias.copy(), bias.copy()) for _ in range(3)]
    apart = replace(problem, layers=[cells[0], Bidirectional(*cells[1:])]).exact()
    parts = [apart.pop(f"dweights[{i}]") for i in range(12)]
    apart["dweights[0]"] = sum(parts[0::4] + parts[1::4])
    apart["dweights[1]"] = sum(parts[2::4] + parts[3::4])
    assert_close(got, apart)


def test_gradients_and_states_mirror_the_layers(module):
    layers = mixed_stack()
    layers[1].b_ih = None
    out = module.forward(X, layers)
    grads = module.backward(out, dlast=np.ones((2, 9)), input_grad=False)
    assert grads.x is None
    assert [type(level) for level in grads.layers] == [type(level) for level in layers]
    assert (grads.layers[1].activation, grads.layers[1].b_ih) == ("sigmoid", None)
    assert grads.layers[3].reverse
    assert not grads.layers[4].backward.reset_after
    pairs = zip(fastrnn.parameters(layers), fastrnn.parameters(grads.layers), strict=True)
    assert all(array.shape == gradient.shape for array, gradient in pairs)
    for state in (out.state, grads.state):
        assert [type(item) for item in state] == [np.ndarray] * 2 + [tuple] * 3 + [np.ndarray]
        assert [part.shape for part in state[3]] == [(2, 19), (2, 22)]
    assert module.forward(X, layers[0]).state.shape == (2, 37)
    assert module.forward(X, layers, sequences=False).y is None


def test_the_second_half_runs_in_reverse_whatever_its_flag(module):
    first, second = Elman.random(5, 3, seed=0), Elman.random(5, 4, seed=1)
    want = np.concatenate([module.forward(X, first).y, module.forward(X[::-1], second).y[::-1]], -1)
    for second.reverse in (False, True, np.True_, 0):
        assert_close({"y": module.forward(X, Bidirectional(first, second)).y}, {"y": want})


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda layers: pickle.loads(pickle.dumps(layers))]
)
def test_layers_can_be_copied(clone):
    problem = make_problem(mixed_stack(), 4, 2)
    assert_identical(replace(problem, layers=clone(problem.layers)).solve(), problem.solve())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda out: pickle.loads(pickle.dumps(out))])
def test_a_copied_output_keeps_its_arrays_but_not_its_tape(clone):
    out = fastrnn.forward(X, mixed_stack())
    cloned = clone(out)
    np.testing.assert_array_equal(cloned.y, out.y)
    with pytest.raises(ValueError, match="copy"):
        fastrnn.backward(cloned, out.y)

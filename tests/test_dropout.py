"""Dropout's masks, seen through layers that pass their input on. Drawn problems test the rest."""

import numpy as np
import pytest

import fastrnn
from fastrnn import Bidirectional, Elman
from problems import KINDS, assert_close, assert_identical, make_problem, mixed_stack, random_cell

EYE, ZERO = np.eye(70, dtype=np.float32), np.zeros((70, 70), np.float32)
PASSES_X, PASSES_H = (
    Elman(EYE, ZERO, activation="identity"),
    Elman(ZERO, EYE, activation="identity"),
)


def factors(module, probability=0.5, levels=2, **options):
    x = np.ones((60, 50, 70))
    return module.forward(x, [PASSES_X] * levels, dropout=probability, **options).y


@pytest.mark.parametrize("probability", [0.01, 0.25, 0.9])
def test_values_are_dropped_at_their_rate_and_the_rest_scaled(module, probability):
    y = factors(module, probability, seed=0)
    np.testing.assert_allclose(np.unique(y), [0, 1 / (1 - probability)], rtol=1e-6)
    deviation = (probability * (1 - probability) / y.size) ** 0.5
    assert abs((y == 0).mean() - probability) < 4 * deviation


def test_masks_are_independent_along_every_axis_and_between_seeds_and_levels():
    signs = factors(fastrnn, seed=0) - 1
    bound = 4 / signs.size**0.5
    others = [np.roll(signs, shift, axis) for axis in range(3) for shift in (1, 2, 8, 16)]
    for other in [*others, *(factors(fastrnn, seed=seed) - 1 for seed in (1, 2**32, 2**63))]:
        assert abs((signs * other).mean()) < bound
    assert abs((factors(fastrnn, levels=3, seed=0) != 0).mean() - 0.25) < bound


def test_without_a_seed_each_call_draws_afresh(module):
    assert (factors(module) != factors(module)).mean() > 0.45


def test_a_sequence_keeps_one_recurrent_mask_for_each_direction(module):
    layer, state = Bidirectional(PASSES_H, PASSES_H), [np.ones((50, 70))] * 2
    y = module.forward(np.ones((4, 50, 70)), layer, state, recurrent_dropout=0.5, seed=0).y
    forward, backward = y[..., :70], y[::-1, :, 70:]
    for run in (forward, backward):
        np.testing.assert_array_equal(run, run[0] ** np.arange(1, 5)[:, None, None])
        assert len(np.unique(run[0], axis=0)) == 50
    assert 0.45 < (forward[0] != backward[0]).mean() < 0.55


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("teams", "members"), [(1, 1), (3, 1), (1, 3)])
def test_a_seed_means_the_same_with_any_threads(isa, force, kind, teams, members):
    force(isa=isa, teams=teams, members=members)
    layers = [random_cell(kind, inputs, 45, seed=inputs) for inputs in (7, 45)]
    problem = make_problem(layers, 6, 8, lengths=np.arange(8) % 7)
    problem = problem.with_options(dropout=0.3, recurrent_dropout=0.2, seed=5)
    got = problem.solve()
    assert_close(got, problem.exact())
    assert_identical(problem.solve(), got)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dropout": 1}, ValueError, "dropout is 1; expected at least 0 and below 1"),
        ({"recurrent_dropout": -0.1}, ValueError, "recurrent_dropout is -0.1"),
        ({"dropout": np.nan}, ValueError, "dropout is nan"),
        ({"dropout": True}, TypeError, "dropout is True; expected a probability"),
        ({"dropout": None}, TypeError, "dropout is None"),
        ({"dropout": 0.1, "seed": -1}, ValueError, "seed is -1"),
        ({"seed": 1.5}, TypeError, "seed is 1.5; expected an integer"),
    ],
)
def test_errors(module, options, error, message):
    with pytest.raises(error, match=message):
        module.forward(np.ones((2, 2, 5)), mixed_stack(), **options)


def test_dropout_between_layers_needs_two(module):
    with pytest.raises(ValueError, match="between layers and there is only one"):
        module.forward(np.ones((2, 70)), Bidirectional(PASSES_X, PASSES_X), dropout=0.1)

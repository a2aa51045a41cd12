"""Column-major weights, such as another library's `kernel.T`, are read where they are."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from fastrnn._devices.host_arrays import HostArrays
from native import arguments_of, backend_of
from problems import KINDS, assert_close, assert_identical, draw_problem, make_problem, random_cell
from test_equivalence import DTYPES, PLANS


def by_columns(problem, pattern=(True,)):
    """The pattern says which arrays become column-major, and repeats."""
    chosen = itertools.cycle(pattern)
    layers = fastrnn.map_arrays(
        lambda array: np.asfortranarray(array) if next(chosen) else array, problem.layers
    )
    return replace(problem, layers=layers)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("plan", PLANS)
def test_drawn_problems(isa, force, plan, dtype):
    force(isa=isa, **PLANS[plan])
    first_seed = 1000 * list(PLANS).index(plan)
    for seed in range(first_seed, first_seed + 12):
        problem, exact = draw_problem(seed, dtype)
        pattern = [(True,), (True, False), (False, True, True)][seed % 3]
        assert_close(by_columns(problem, pattern).solve(), exact)


@pytest.mark.parametrize("kind", KINDS)
def test_packed_or_prepared_they_give_the_same_bits(isa, force, kind):
    for inputs, units in [(19, 21), (300, 1)]:
        problem = make_problem(random_cell(kind, inputs, units, seed=0), 3, 5)
        force(isa=isa, pack=True)
        assert_identical(by_columns(problem).solve(), problem.solve())
        force(isa=isa)
        ours, usual = (
            replace(problem, layers=fastrnn.prepare(of.layers))
            for of in (by_columns(problem), problem)
        )
        assert_identical(ours.solve(), usual.solve())


@pytest.mark.parametrize("batch", [1, 13])
def test_a_step_on_weights_beyond_the_caches(force, batch):
    force(pack=False)
    problem = make_problem(random_cell("tanh", 1030, 1100, dtype=np.float64, seed=0), 1, batch)
    exact = problem.exact()
    assert_close(problem.solve(), exact)
    assert_close(by_columns(problem).solve(), exact)


def test_a_step_neither_converts_nor_packs_them(monkeypatch):
    problem = by_columns(make_problem(random_cell("lstm", 64, 64, seed=0), 1, 4))
    monkeypatch.setattr(HostArrays, "read_weight", None)
    problem.solve()
    assert backend_of(problem).plan(arguments_of(problem), False, 1).packed == [(False, False)]


def test_a_snapshot_is_not_shared_with_the_transpose_of_its_weights():
    problem = make_problem(fastrnn.Elman.random(80, 80, seed=0), 2, 3)
    kept = fastrnn.forward(problem.x, problem.layers)
    problem.layers = fastrnn.map_arrays(np.transpose, problem.layers)
    assert_close(problem.solve(), problem.exact())
    del kept


@pytest.mark.parametrize("as_tensors", [False, True])
@pytest.mark.parametrize("size", [5, 130])
def test_deferred_gradients_are_laid_out_as_their_weights(request, as_tensors, size):
    problem = by_columns(make_problem(random_cell("gru", size, size, seed=0), 1, 2), (True, False))
    if as_tensors:
        problem = problem.converted(request.getfixturevalue("torch").from_numpy)
    backend, records = backend_of(problem), arguments_of(problem)[1]
    (gradients,) = backend.finish(backend.defer(records, (False, False, None)))
    for gradient, weight in zip(gradients, fastrnn.parameters(problem.layers), strict=True):
        assert np.asarray(gradient).strides == np.asarray(weight).strides
        assert not gradient.any()

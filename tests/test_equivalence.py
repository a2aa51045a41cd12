"""The kernels against the float64 reference, on every instruction set and kind of plan."""

import itertools

import numpy as np
import pytest

import fastrnn
from fastrnn import Bidirectional, Elman, _native
from fastrnn._commands.check.cpu_cases import PLANS
from problems import (
    GATED,
    KINDS,
    assert_close,
    assert_identical,
    draw_problem,
    make_problem,
    mixed_stack,
    named,
    random_cell,
)

DTYPES = [np.float32, np.float64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("plan", PLANS)
def test_drawn_problems(isa, force, plan, dtype):
    force(isa=isa, **PLANS[plan])
    first_seed = 1000 * list(PLANS).index(plan)
    for seed in range(first_seed, first_seed + 60):
        problem, exact = draw_problem(seed, dtype)
        got = problem.solve()
        assert_close(got, exact)
        assert all(array.dtype == dtype for array in got.values())

        out = fastrnn.forward(problem.x, problem.layers, **problem.options, save=False)
        inferred = named(y=out.y, last=out.last, state=out.state)
        assert_close(inferred, {name: exact[name] for name in inferred})


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("pack", [True, False])
def test_every_tile_shape(isa, force, pack, dtype):
    force(isa=isa, pack=pack)
    lanes = (16 << isa.value) // np.dtype(dtype).itemsize
    for vectors in range(1, 10):
        # The batch shrinks by one at each step, through every height of tile.
        layer = Elman.random(vectors * lanes, vectors * lanes - 1, dtype=dtype, seed=vectors)
        problem = make_problem(layer, 14, 14, lengths=np.arange(1, 15))
        assert_close(problem.solve(), problem.exact())
        for units in range(1, 7):  # Units are the rows of the tiles for the weights' gradients.
            problem = make_problem(Elman.random(vectors * lanes, units, dtype=dtype, seed=0), 3, 3)
            assert_close(problem.solve(), problem.exact())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("members", "pack"), [(1, True), (1, False), (2, True), (3, False)])
def test_every_cell_at_widths_around_a_vector(isa, force, kind, members, pack):
    """Gates have no padding between them, so each width overlaps them in another way."""
    force(isa=isa, teams=1, members=members, pack=pack)
    for units in [*range(1, 10), 15, 16, 17, 31, 33, 47, 65, 83]:
        layer = random_cell(kind, 7, units, seed=units, reverse=units % 2 == 0)
        problem = make_problem(layer, 5, 6, lengths=[5, 0, 4, 1, 5, 2])
        assert_close(problem.solve(), problem.exact())


@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm"])
@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize(
    ("steps", "batch", "inputs", "units"),
    [(40, 130, 3, 6), (120, 1, 33, 300), (9, 31, 1100, 650), (2, 2, 700, 1030), (30, 250, 50, 100)],
    ids=["tiny units", "one sequence", "beyond L2", "few rows", "many groups"],
)
def test_planned_splits(isa, force, kind, threads, steps, batch, inputs, units):
    force(threads, isa=isa)
    units = units if kind == "tanh" else units // 3
    layer = Bidirectional(*(random_cell(kind, inputs, units, seed=seed) for seed in (0, 1)))
    lengths = np.random.default_rng(0).integers(steps // 2, steps + 1, batch)
    problem = make_problem(layer, steps, batch, lengths=lengths)
    assert_close(problem.solve(), problem.exact())


@pytest.mark.parametrize("plan", PLANS)
def test_the_same_call_gives_the_same_bits(force, plan):
    force(**PLANS[plan])
    problem = make_problem(mixed_stack(), 20, 23, lengths=np.arange(23) % 21)
    first = problem.solve()
    for _ in range(3):
        assert_identical(problem.solve(), first)


@pytest.mark.parametrize("kind", GATED)
def test_a_members_dot_products_stay_within_its_own_columns(force, kind):
    """They come four at a time, which is more than the narrowest vector holds."""
    for members, units in itertools.product([2, 3], range(2, 14)):
        force(isa=_native.Isa.baseline, teams=1, members=members, pack=False)
        problem = make_problem(random_cell(kind, 3, units, dtype=np.float64, seed=0), 5, 2)
        assert_close(problem.solve(), problem.exact())

"""20,000 drawn problems against the reference, spread over instruction sets, plans and types."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from fastrnn import _native
from problems import compare, draw_problem
from test_equivalence import DTYPES, PLANS

CASES = 20_000
SHARES = list(itertools.product(PLANS, DTYPES))
FIRST_SEED = 10**6  # Beyond those of the quick tests.
# About one problem in 2,000 has a whole gradient behind a saturated tanh. There 1 - h * h is
# only known to a rounding of 1, however small it is, so `assert_close` would ask too much.
SCALE = 1


def is_well_posed(problem, exact, dtype):
    """Whether the reference itself meets the tolerance when each weight moves by one rounding."""
    rng = np.random.default_rng(0)

    def nudge(array):
        return np.nextafter(array, rng.choice([-np.inf, np.inf], array.shape).astype(dtype))

    try:
        for _ in range(20):
            moved = replace(problem, layers=fastrnn.map_arrays(nudge, problem.layers)).exact()
            rounded = {name: array.astype(dtype) for name, array in moved.items()}
            compare(rounded, exact, least_scale=SCALE)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize("share", range(len(SHARES)))
def test_drawn_problems(force, share):
    (plan, dtype), isas, failures = SHARES[share], itertools.cycle(_native.supported_isas()), {}
    ill_posed = []
    for seed in range(FIRST_SEED + share, FIRST_SEED + CASES, len(SHARES)):
        force(isa=(isa := next(isas)), **PLANS[plan])
        problem, exact = draw_problem(seed, dtype)
        try:
            compare(problem.solve(), exact, least_scale=SCALE)
        except AssertionError as error:
            if is_well_posed(problem, exact, dtype):
                failures[seed, isa.name] = str(error)
            else:
                ill_posed.append(seed)
    assert len(ill_posed) <= 1, ill_posed
    assert not failures, (plan, dtype)

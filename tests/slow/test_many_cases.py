"""20,000 drawn problems against the reference, spread over instruction sets, plans and types."""

import itertools

import pytest

from fastrnn import _native
from problems import assert_close, draw_problem
from test_equivalence import DTYPES, PLANS

CASES = 20_000
SHARES = list(itertools.product(PLANS, DTYPES))
FIRST_SEED = 10**6  # Beyond those of the quick tests.


@pytest.mark.parametrize("share", range(len(SHARES)))
def test_drawn_problems(force, share):
    (plan, dtype), isas, failures = SHARES[share], itertools.cycle(_native.supported_isas()), {}
    for seed in range(FIRST_SEED + share, FIRST_SEED + CASES, len(SHARES)):
        force(isa=(isa := next(isas)), **PLANS[plan])
        problem, exact = draw_problem(seed, dtype)
        try:
            assert_close(problem.solve(), exact)
        except AssertionError as error:
            failures[seed, isa.name] = str(error)
    assert not failures, (plan, dtype)

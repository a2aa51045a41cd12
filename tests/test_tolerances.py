"""What `assert_close` must refuse, and what it must let pass."""

import numpy as np
import pytest

from fastrnn import Elman
from problems import assert_close, make_problem


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_zero_is_refused_for_a_small_gradient(dtype, size):
    want = {"y": np.ones(size), "dx": np.full(size, 7e-6)}
    with pytest.raises(AssertionError, match=r"dx has .* it is 0, expected 7e-06"):
        assert_close({"y": np.ones(size, dtype), "dx": np.zeros(size, dtype)}, want)


@pytest.mark.parametrize("scale", [1e3, 1, 1e-3, 7e-6, 1e-30])
def test_an_error_of_one_percent_is_refused_at_any_scale(scale):
    want = scale * np.linspace(-1, 1, 5)
    assert_close({"dx": np.float32(want)}, {"dx": want})
    with pytest.raises(AssertionError, match="dx has"):
        assert_close({"dx": np.float32(1.01 * want)}, {"dx": want})


def test_a_vanishing_gradient_is_checked():
    layer = Elman(np.float32([[1]]), np.float32([[0.5]]), activation="identity")
    problem = make_problem(layer, 30, 2)
    problem.seeds["dy"] = None
    got, exact = problem.solve(), problem.exact()
    assert 0 < np.abs(exact["dstate"]).max() < 7e-6
    assert_close(got, exact)
    with pytest.raises(AssertionError, match="dstate has"):
        assert_close(got | {"dstate": 0 * got["dstate"]}, exact)


def test_a_sum_that_cancels_keeps_the_roundings_of_its_terms():
    terms = np.array([0.7, 0.6, -1.2999])
    assert_close({"db": np.float32(terms).sum(keepdims=True)}, {"db": terms.sum(keepdims=True)})


def test_what_the_type_cannot_hold_may_be_zero():
    assert_close({"dx": np.zeros(2, np.float32)}, {"dx": np.array([1e-39, 1e-100])})


def test_a_missing_result_is_refused():
    with pytest.raises(AssertionError):
        assert_close({"y": np.ones(1)}, {"y": np.ones(1), "dx": np.ones(1)})

"""Calls that run in pieces of time: with `checkpoint`, and long inference."""

import numpy as np
import pytest

from fastrnn import _api
from fastrnn._chunks import sizes
from problems import (
    assert_close,
    draw_problem,
)


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Cuts small problems as if they were large."""
    monkeypatch.setattr(sizes, "least_steps", lambda *_: 1)
    monkeypatch.setattr(sizes, "MOST_VALUES_ON_HOST", 64)
    monkeypatch.setattr(sizes, "MOST_VALUES_ON_GPU", 64)
    monkeypatch.setattr(_api, "_SHORT", 0)


@pytest.mark.parametrize("seed", range(150))
def test_drawn_problems(tiny_pieces, seed):
    problem, exact = draw_problem(seed, np.float64 if seed % 2 else np.float32, widest=20)
    assert_close(problem.with_options(checkpoint=1 + seed % 5).solve(), exact)

"""Half types on the CPU: they are read and written in place, and rounded as NumPy rounds."""

import numpy as np
import pytest

import fastrnn
from fastrnn import Elman, _devices, forward
from problems import assert_identical, make_problem, mixed_stack, random_cell

EVERY_HALF = np.arange(2**16, dtype=np.uint16)


@pytest.fixture(params=["float16", "bfloat16"])
def half(request):
    return np.float16 if request.param == "float16" else pytest.importorskip("ml_dtypes").bfloat16


def rounded(layers, dtype):
    return fastrnn.map_arrays(lambda array: array.astype(dtype), layers)


def passed_through(values, dtype):
    layer = Elman(np.ones((1, 1), dtype), np.zeros((1, 1), dtype), activation="identity")
    y = forward(values[None, :, None], layer, save=False).y
    assert y.dtype == dtype
    return y.ravel().astype(np.float32)


def without_subnormals(values):
    """float32's, which the kernels flush."""
    return values[~(np.abs(values.astype(np.float32)) < np.finfo(np.float32).tiny)]


def test_every_half_widens_exactly(isa, force, half):
    force(isa=isa)
    with np.errstate(invalid="ignore"):
        values = without_subnormals(EVERY_HALF.view(half))
        np.testing.assert_array_equal(passed_through(values, np.float32), np.float32(values))


def test_narrowing_rounds_to_nearest_and_ties_to_even(isa, force, half):
    force(isa=isa)
    tops = np.arange(2**20, dtype=np.uint32) << 12  # Every half, and every tie between two.
    with np.errstate(all="ignore"):
        values = without_subnormals(np.concatenate([tops - 1, tops, tops + 1]).view(np.float32))
        np.testing.assert_array_equal(passed_through(values, half), np.float32(values.astype(half)))


@pytest.mark.parametrize("threads", [1, 3])
def test_results_are_those_of_float32_rounded_once(isa, force, half, threads):
    force(isa=isa, teams=threads, members=1, pack=True)
    problem = make_problem(rounded(mixed_stack(), half), 6, 7, lengths=[6, 0, 3, 6, 1, 5, 2])
    got = problem.solve()
    wide = problem.converted(lambda array: array.astype(np.float32))
    want = wide.with_options(precision=None if half is np.float16 else "bfloat16").solve()
    assert {got[name].dtype for name in got if "state" not in name} == {np.dtype(half)}
    assert_identical(
        {name: np.float32(array) for name, array in got.items()},
        {name: np.float32(array.astype(got[name].dtype)) for name, array in want.items()},
    )


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_python_converts_nothing(half, library, monkeypatch):
    problem = make_problem(rounded(random_cell("lstm", 40, 50, seed=0), half), 4, 3, state=None)
    problem.seeds = {"dy": problem.seeds["dy"]}
    if library == "torch":
        torch = pytest.importorskip("torch")
        dtype = getattr(torch, np.dtype(half).name)
        problem = problem.converted(lambda array: torch.tensor(np.float32(array), dtype=dtype))
    stream = fastrnn.Stream(problem.layers, 3)
    arrays = _devices.backend_of(problem.x).arrays
    for name in ("convert", "export_values"):
        monkeypatch.setattr(arrays, name, None)
    results = problem.solve()
    assert results["dx"].dtype == stream.step(problem.x[0]).dtype == problem.x.dtype

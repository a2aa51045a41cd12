"""What surrounds the recurrences on a GPU: the bulk products, the copies and their launches."""

from unittest import mock

import numpy as np
import pytest

import fastrnn
from fastrnn import GRU, Bidirectional, Elman
from problems import assert_close, make_problem, random_cell, relative_error


@pytest.fixture
def emulated(gpu):
    if gpu.is_real:
        pytest.skip("only the emulator records launches")
    return gpu


@pytest.fixture
def is_t4(request):
    """It leaves all bulk products to cuBLAS."""
    return request.node.callspec.params["gpu"] == "sm_75"


@pytest.fixture(params=[1, None], ids=["large tiles", "small tiles"])
def multiply(request, gpu):
    """The three products of one step of a linear layer.

    The planner takes large tiles for one multiprocessor if they are more than half full each way.
    """
    gpu.force("stepwise", multiprocessors=request.param)

    def run(x, w, dy, offset=0):
        def move(array):
            memory = gpu.tensor(np.append(np.zeros(offset, np.float32), np.float32(array)))
            return memory[offset:].view(array.shape)

        layer = Elman(move(w), move(np.zeros((len(w), len(w)))), activation="identity")
        out = fastrnn.forward(move(x[None]), layer)
        grads = fastrnn.backward(out, move(dy[None]))
        return gpu.fetch({"y": out.y[0], "dx": grads.x[0], "dw": grads.layers.w_ih})

    return run


def factors(x, w, dy):
    return {"y": (x, w.T), "dx": (dy, w), "dw": (dy.T, x)}


def running_sum(a, b):
    """As multiply-adds in float32 would make it."""
    total = np.zeros((len(a), b.shape[1]), np.float32)
    with np.errstate(all="ignore"):
        for column, row in zip(np.float64(a.T), np.float64(b), strict=True):
            total = np.float32(total + np.outer(column, row))
    return total


def draw(distribution, rows, inputs, units):
    shapes = (rows, inputs), (units, inputs), (rows, units)
    return [np.float32(distribution(size=shape)) for shape in shapes]


def kernels_of(entries, name):
    return [entry for entry in entries if name in entry.name]


@pytest.mark.parametrize(
    ("rows", "inputs", "units", "offset"),
    [(1, 1, 1, 0), (256, 128, 256, 0), (250, 100, 72, 0), (250, 100, 72, 1), (199, 203, 77, 0)],
)
def test_whole_numbers_multiply_exactly_at_any_size_and_address(
    multiply, rows, inputs, units, offset
):
    rng = np.random.default_rng(0)
    arrays = draw(lambda size: rng.integers(-300, 300, size), rows, inputs, units)
    got = multiply(*arrays, offset)
    for name, (a, b) in factors(*arrays).items():
        np.testing.assert_array_equal(got[name], np.float64(a) @ np.float64(b), err_msg=name)


@pytest.mark.parametrize("distribution", ["normal", "uniform", "lognormal"])
def test_products_are_as_accurate_as_multiply_adds(multiply, distribution):
    """Truncation would show most where all terms are positive."""
    arrays = draw(getattr(np.random.default_rng(0), distribution), 500, 250, 120)
    got = multiply(*arrays)
    for name, (a, b) in factors(*arrays).items():
        exact = np.float64(a) @ np.float64(b)
        plain_error = relative_error(running_sum(a, b), exact)
        # The margin is for cuBLAS, which may be a running sum in another order.
        assert relative_error(got[name], exact) < 1.1 * plain_error, name


def test_every_finite_number_passes_through_identity_weights_unchanged(multiply):
    bits = np.random.default_rng(0).integers(0, 2**32, (120, 120), np.uint32)
    x = np.nan_to_num(bits.view(np.float32))
    limits = np.finfo(np.float32)
    x[0, :6] = 1e12, 1.2345678, limits.max, limits.smallest_subnormal, 2 - limits.eps, 1e-38
    identity = np.eye(120, dtype=np.float32)
    through_weights = multiply(x, identity, x)
    np.testing.assert_array_equal(through_weights["y"], x)
    np.testing.assert_array_equal(through_weights["dx"], x)
    np.testing.assert_array_equal(multiply(x, identity, identity)["dw"], x)


def test_infinities_and_nan_land_where_multiply_adds_put_them(multiply):
    x, w, dy = arrays = draw(np.random.default_rng(0).normal, 100, 70, 90)
    x[3, 5], x[4, 69], x[4, 0], x[70, 1] = np.inf, -np.inf, np.inf, np.nan
    w[7, 5], w[8, 5], w[9, 5], w[80, 40] = 0, 1, 1e-44, -np.inf
    dy[99, 89], dy[50, 2], w[2, 30] = np.inf, 3e38, 100
    got = multiply(*arrays)
    for name, (a, b) in factors(*arrays).items():
        plain = running_sum(a, b)
        for kind in np.isnan, np.isposinf, np.isneginf:
            assert kind(plain).any()
            np.testing.assert_array_equal(kind(got[name]), kind(plain), err_msg=name)


def test_both_directions_add_to_an_infinite_input_gradient(gpu):
    gpu.force("stepwise")
    layer = Elman(np.float32([[1, 0.5]]), np.float32([[0]]), activation="identity")
    layers = fastrnn.map_arrays(gpu.tensor, Bidirectional(layer, layer))
    out = fastrnn.forward(gpu.tensor(np.ones((1, 3, 2), np.float32)), layers)
    dy = np.float32([[[np.inf, 1], [1, -np.inf], [np.inf, -np.inf]]])
    dx = fastrnn.backward(out, gpu.tensor(dy)).x.cpu().numpy()
    np.testing.assert_array_equal(dx[0, :, 0], [np.inf, -np.inf, np.nan])


def test_a_stack_may_have_more_arrays_than_one_launch_describes(gpu):
    gpu.force("stepwise")
    layers = [GRU.random(2, 2, seed=seed) for seed in range(18)]
    problem = make_problem(layers, 2, 130, lengths=np.arange(130) % 3)
    assert_close(gpu.solve(problem), problem.exact())


def train(problem):
    fastrnn.backward(fastrnn.forward(problem.x, problem.layers, **problem.options), problem.seeds)


def stack_problem(gpu, kind="tanh"):
    layers = [random_cell(kind, inputs, 128, seed=0) for inputs in (40, 128, 128)]
    problem = gpu.move(make_problem(layers, 50, 64)).with_options(lengths=[40] * 64)
    problem.seeds = problem.seeds["dy"]
    return problem


def test_a_stack_takes_few_launches(emulated, is_t4):
    problem = stack_problem(emulated)
    with emulated.emulator.log(run=False) as inference:
        fastrnn.forward(problem.x, problem.layers, **problem.options, save=False)
    with emulated.emulator.log(run=False) as training:
        train(problem)
    assert len(inference) <= 7
    assert len(training) <= (21 if is_t4 else 15)  # One is for the snapshot of the weights.


def test_a_small_stacks_gradients_fill_the_gpu(emulated, is_t4):
    problem = stack_problem(emulated)
    with emulated.emulator.log(run=False) as entries:
        train(problem)
    if is_t4:
        assert [call.sizes[3] for call in kernels_of(entries, "gemm")].count(25) == 6
    else:
        assert min(launch.grid[0] for launch in kernels_of(entries, "multiply_tiles")) >= 100


def test_the_planner_takes_both_sizes_of_tile(emulated, is_t4):
    """The tests above rely on it."""
    if is_t4:
        pytest.skip("cuBLAS has the products")
    problem = emulated.move(make_problem(Elman.random(70, 90), 1, 100))
    for multiprocessors, threads in (1, 384), (None, 256):
        emulated.force("stepwise", multiprocessors=multiprocessors)
        with emulated.emulator.log(run=False) as entries:
            problem.solve()
        assert [each.threads for each in kernels_of(entries, "multiply_tiles")] == [threads] * 2


def test_only_a_call_that_uses_cublas_takes_its_workspace(emulated, is_t4):
    spy = mock.patch.object(
        emulated.arrays, "blas_workspace", autospec=True, side_effect=emulated.arrays.blas_workspace
    )
    for family in "scalar", "stepwise":
        emulated.force(family)
        with spy as workspace, emulated.emulator.log() as entries:
            emulated.solve(make_problem(Elman.random(200, 3), 2, 2))
        uses_cublas = family == "stepwise" or is_t4
        assert workspace.called == bool(kernels_of(entries, "gemm")) == uses_cublas


def test_a_few_rows_times_large_weights_go_to_cublas(emulated):
    moved = emulated.move(make_problem(random_cell("tanh", 1024, 64, seed=0), 1, 2))
    with emulated.emulator.log() as entries:
        moved.infer()
    assert "gemm" in [entry.name for entry in entries]


def test_cublas_is_not_asked_for_float32_from_bfloat16_before_sm_80(emulated, is_t4):
    emulated.force("stepwise")
    problem = make_problem(random_cell("gru_reset_before", 5, 21, seed=0), 3, 19)
    with emulated.emulator.log(run=False) as entries:
        emulated.solve(problem, "bfloat16")
    assert bool(kernels_of(entries, "multiply_and_widen")) == is_t4

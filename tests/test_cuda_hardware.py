"""What only a real GPU can show: streams, graphs, several devices, CuPy and cuBLAS's accuracy."""

from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from fastrnn import Elman
from gpu import Gpu
from problems import (
    assert_as_accurate_as_pytorch,
    assert_close,
    assert_identical,
    convert,
    make_problem,
    mixed_stack,
    torch_twin,
)

PLANS = [
    ("scalar", "block", 100),
    ("scalar", "cluster", 300),
    ("tensor", "cluster", 300),
    ("tensor", "l2", 300),
    ("stepwise", None, 100),
]


@pytest.fixture
def gpu(monkeypatch):
    return Gpu("real", monkeypatch)


@pytest.mark.parametrize(("family", "link", "units"), PLANS)
@pytest.mark.parametrize("lengths_on_host", [False, True])
def test_a_captured_call_replays_on_new_input(gpu, family, link, units, lengths_on_host):
    """A capture fails on any wait, and misses any work that is not on the current stream."""
    gpu.force(family, link)
    lengths = np.arange(20) % 8
    problem = make_problem(Elman.random(5, units, seed=0), 7, 20, lengths=lengths)
    moved = gpu.move(problem)
    if lengths_on_host:
        moved.options["lengths"] = lengths
    moved.solve()
    graph = gpu.torch.cuda.CUDAGraph()
    with gpu.torch.cuda.graph(graph):
        results = moved.solve()
    for _ in range(2):
        problem.x *= -0.5
        moved.x *= -0.5
        graph.replay()
        assert_close(gpu.fetch(results), problem.exact())


@pytest.mark.parametrize(("family", "link", "units"), PLANS)
def test_many_steps_and_groups_repeat_exactly(gpu, family, link, units):
    gpu.force(family, link)
    problem = make_problem(Elman.random(5, units, seed=0), 100, 1200, lengths=np.arange(1200) % 101)
    got = gpu.solve(problem)
    assert_close(got, problem.exact())
    assert_identical(gpu.solve(problem), got)


@pytest.mark.parametrize(
    "shape",
    [
        (784, 128, 1, 128),
        (200, 1, 64, 256),
        (50, 32, 80, 512),
        (20, 64, 1024, 1024),
        (5, 8, 64, 2048),
    ],
)
def test_error_is_at_most_four_times_pytorchs_on_the_cpu(gpu, shape):
    steps, batch, inputs, units = shape
    gpu.torch.manual_seed(0)
    problem, solve_with_torch = torch_twin(gpu.torch.nn.RNN(inputs, units), steps, batch)
    assert_as_accurate_as_pytorch(gpu.solve(problem), solve_with_torch(), problem.exact())


def test_the_layers_choose_among_several_devices(gpu, monkeypatch):
    if gpu.torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    monkeypatch.undo()
    gpu.place = "cuda:1"
    problem = make_problem(mixed_stack(), 5, 3)
    results = gpu.move(problem).solve()
    assert {tensor.device.index for tensor in results.values()} == {1}
    assert gpu.torch.cuda.current_device() == 0
    assert_close(gpu.fetch(results), problem.exact())


@pytest.mark.parametrize("batch_first", [False, True])
def test_cupy(gpu, monkeypatch, batch_first):
    monkeypatch.undo()
    cupy = pytest.importorskip("cupy")
    problem = make_problem(
        mixed_stack(), 5, 3, lengths=np.array([5, 0, 2]), batch_first=batch_first
    )
    with cupy.cuda.Stream(non_blocking=True):
        x, options, seeds = convert([problem.x, problem.options, problem.seeds], cupy.asarray)
        layers = fastrnn.map_arrays(cupy.asarray, problem.layers)
        results = replace(problem, x=x, layers=layers, options=options, seeds=seeds).solve()
        assert_close({name: array.get() for name, array in results.items()}, problem.exact())

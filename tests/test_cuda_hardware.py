"""What only a real GPU can show: streams, graphs, several devices, CuPy and cuBLAS's accuracy."""

import time
from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from gpu import Gpu
from problems import (
    assert_as_accurate_as_pytorch,
    assert_close,
    assert_identical,
    convert,
    make_problem,
    mixed_stack,
    random_cell,
    run_python,
    torch_module,
    torch_twin,
)

PLANS = [
    *(
        (kind, *plan)
        for kind in ["tanh", "gru", "lstm"]
        for plan in [
            ("scalar", "block", 100),
            ("scalar", "cluster", 300),
            ("tensor", "cluster", 200),
            ("tensor", "l2", 300),
            ("stepwise", None, 100),
        ]
    ),
    ("gru_reset_before", "stepwise", None, 100),
    ("lstm_projected", "stepwise", None, 100),
]


@pytest.fixture
def gpu(monkeypatch):
    return Gpu("real", monkeypatch)


@pytest.mark.parametrize(("kind", "family", "link", "units"), PLANS)
@pytest.mark.parametrize("lengths_on_host", [False, True])
def test_a_captured_call_replays_on_new_input(gpu, kind, family, link, units, lengths_on_host):
    """A capture fails on any wait, and misses any work that is not on the current stream."""
    gpu.force(family, link)
    lengths = np.arange(20) % 8
    problem = make_problem(random_cell(kind, 5, units, seed=0), 7, 20, lengths=lengths)
    moved = gpu.move(problem)
    if lengths_on_host:
        moved.options["lengths"] = lengths
    replay, results = gpu.library.capture(moved.solve)
    for _ in range(2):
        problem.x *= -0.5
        moved.x *= -0.5
        replay()
        assert_close(gpu.fetch(results), problem.exact())


@pytest.mark.parametrize(("kind", "family", "link", "units"), PLANS)
def test_many_steps_and_groups_repeat_exactly(gpu, kind, family, link, units):
    gpu.force(family, link)
    problem = make_problem(
        random_cell(kind, 5, units, seed=0), 100, 1200, lengths=np.arange(1200) % 101
    )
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
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm"])
def test_error_is_at_most_four_times_pytorchs_on_the_cpu(gpu, kind, shape):
    steps, batch, inputs, units = shape
    gpu.torch.manual_seed(0)
    problem, solve_with_torch = torch_twin(
        torch_module(gpu.torch, kind, inputs, units), steps, batch
    )
    assert_as_accurate_as_pytorch(gpu.solve(problem), solve_with_torch(), problem.exact())


def test_each_replay_draws_new_masks_and_uses_them_in_both_passes(gpu):
    """With identity weights and ones for x and dy, y and dx are both the mask."""
    layer = fastrnn.Elman(
        np.eye(64, dtype=np.float32), np.zeros((64, 64), np.float32), activation="identity"
    )
    layers, ones = fastrnn.map_arrays(gpu.tensor, [layer, layer]), gpu.tensor(np.ones((3, 2, 64)))

    def train():
        out = fastrnn.forward(ones, layers, dropout=0.5)
        return out.y, fastrnn.backward(out, ones).x

    replay, (y, dx) = gpu.library.capture(train)
    replay()
    first = y.clone()
    replay()
    assert y.equal(dx)
    assert not y.equal(first)


def test_a_captured_step_of_a_stream_carries_its_state(gpu):
    problem = make_problem(random_cell("lstm", 4, 9, seed=0), 5, 2, state=None)
    moved = gpu.move(problem)
    stream, row = fastrnn.Stream(moved.layers, 2), moved.x[0].clone()
    replay, y = gpu.library.capture(lambda: stream.step(row))
    stream.reset()
    for step in moved.x:
        row.copy_(step)
        replay()
    assert_close(gpu.fetch({"last": y}), {"last": problem.exact()["last"]})


def test_a_call_on_the_second_device_leaves_the_first_without_a_context(gpu):
    if gpu.torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    script = """
        import fastrnn, torch
        layer = fastrnn.map_arrays(lambda a: torch.tensor(a, device=1), fastrnn.GRU.random(2, 3))
        fastrnn.forward(torch.ones(4, 1, 2, device=1), layer)
        print(torch._C._cuda_hasPrimaryContext(0))
    """
    assert run_python(script) == "False\n"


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


def test_a_cupy_graph_draws_new_masks_at_each_replay(gpu, monkeypatch):
    monkeypatch.undo()
    cupy = pytest.importorskip("cupy")
    layer = fastrnn.map_arrays(cupy.asarray, random_cell("gru", 2, 50, seed=0))
    x = cupy.ones((3, 2, 2), np.float32)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        fastrnn.forward(x, layer)
        stream.begin_capture()
        y = fastrnn.forward(x, layer, recurrent_dropout=0.5).y
        graph = stream.end_capture()
        graph.launch()
        first = y.get()
        graph.launch()
        assert not np.array_equal(y.get(), first)


def test_a_cupy_graph_holds_its_memory_until_it_is_destroyed(gpu, monkeypatch):
    monkeypatch.undo()
    cupy = pytest.importorskip("cupy")
    layer = fastrnn.map_arrays(cupy.asarray, random_cell("gru", 2, 50, seed=0))
    x = cupy.ones((3, 2, 2), np.float32)

    def bytes_after_a_call():
        time.sleep(0.5)  # CUDA reports the end of a graph from another thread.
        fastrnn.forward(x, layer)
        return cupy.get_default_memory_pool().used_bytes()

    with cupy.cuda.Stream(non_blocking=True) as stream:
        before = bytes_after_a_call()
        stream.begin_capture()
        fastrnn.forward(x, layer)
        graph = stream.end_capture()
        assert bytes_after_a_call() > before
        del graph
        assert bytes_after_a_call() <= before

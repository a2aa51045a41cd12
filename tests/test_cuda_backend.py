"""What only the GPU backend's own arguments can ask for: packed rows, and dropout in pieces."""

import sys
import weakref
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

import fastrnn
from fastrnn import Elman
from fastrnn._call import kernels_for
from fastrnn._devices.gpu_arrays import CuPyArrays
from fastrnn._dropout import Dropout
from fastrnn._stack import Stack
from fastrnn.reference.network import NumPyBackend
from gpu import FAMILIES
from native import EVERY_GRADIENT
from problems import (
    KINDS,
    assert_close,
    assert_identical,
    make_problem,
    mixed_stack,
    named,
    random_cell,
)


def run(backend, arguments, save=True):
    *outputs, tape = backend.forward(arguments, False, True, save)
    return backend, (*outputs, (tape, arguments[1]))


def forward(gpu, layers, x, *, lengths=None, batch_sizes=None, dropout=None, save=True):
    stack = Stack(fastrnn.map_arrays(gpu.tensor, layers))
    arguments = gpu.tensor(x), stack.records, None, lengths, None, None, batch_sizes, dropout
    return run(kernels_for(stack), arguments, save)


def results_of(backend, outputs, dy):
    y, last, state, saved = outputs
    dx, dstate, dweights = backend.backward(*saved, dy, None, EVERY_GRADIENT)
    return named(y=y, last=last, state=state, dx=dx, dstate=dstate, dweights=dweights)


def solve(gpu, problem, rows=..., **options):
    """`rows` picks the packed rows."""
    backend, outputs = forward(gpu, problem.layers, problem.x[rows], **options)
    return gpu.fetch(results_of(backend, outputs, gpu.tensor(problem.seeds["dy"][rows])))


def exact(problem, lengths=None, dropout=None):
    stack = Stack(fastrnn.map_arrays(np.float64, problem.layers))
    arguments = np.float64(problem.x), stack.records, None, lengths, None, None, None, dropout
    return results_of(
        *run(NumPyBackend(kernels_for(stack)), arguments), np.float64(problem.seeds["dy"])
    )


def check_packed(gpu, layers, lengths, dropout):
    lengths, problem = np.array(lengths), make_problem(layers, lengths[0], len(lengths))
    rows = np.arange(lengths[0])[:, None] < lengths
    want = exact(problem, lengths, dropout)
    want["y"], want["dx"] = want["y"][rows], want["dx"][rows]
    options = {"batch_sizes": rows.sum(1), "dropout": dropout}
    assert_close(solve(gpu, problem, rows, **options), want)
    y = forward(gpu, layers, problem.x[rows], **options, save=False)[1][0]
    assert_close(gpu.fetch({"y": y}), {"y": want["y"]})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dropout", [None, Dropout(0.3, 0.2, -7, first_level=1)])
def test_packed_rows_through_every_cell(gpu, family, dropout):
    gpu.force(family)
    check_packed(gpu, mixed_stack(), [5, 5, 3, 2, 2, 1], dropout)


@pytest.mark.parametrize("lengths", [[1], [4], [1] * 3, [3] * 300 + [2] * 300 + [1] * 400])
def test_packed_batches_of_any_shape(gpu, lengths):
    gpu.force("stepwise")
    check_packed(gpu, Elman.random(70, 3, seed=0, reverse=True), lengths, None)


@pytest.mark.parametrize(
    "batch_sizes",
    [
        *map(
            np.array, [[2, 1], [2, 2, 1], [1, 3], [5, -1], [2**62] * 4 + [4], [[2, 2]], [2.5, 1.5]]
        ),
        np.zeros(0, np.int64),
    ],
    ids=str,
)
def test_batch_sizes_that_do_not_describe_the_rows_are_refused(gpu, batch_sizes):
    with pytest.raises(ValueError, match=r"^batch_sizes"):
        forward(gpu, Elman.random(2, 3), np.ones((4, 2), np.float32), batch_sizes=batch_sizes)


def test_a_packed_call_refuses_what_belongs_to_a_padded_one(gpu):
    layer, x, sizes = Elman.random(2, 3), np.ones((4, 2), np.float32), np.array([2, 2])
    with pytest.raises(ValueError, match="batch_sizes has an unexpected"):
        forward(gpu, layer, x, batch_sizes=sizes, lengths=sizes)
    with pytest.raises(ValueError, match="batch_sizes has an unexpected"):
        forward(gpu, layer, x.reshape(2, 2, 2), batch_sizes=sizes)
    backend, (*_, saved) = forward(gpu, layer, x, batch_sizes=sizes)
    with pytest.raises(ValueError, match=r"dy has shape \[2, 2, 3\]; expected \[4, 3\]"):
        backend.backward(*saved, gpu.tensor(np.ones((2, 2, 3), np.float32)), None, EVERY_GRADIENT)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("probabilities", [(0.4, 0.3), (1.0, 0.0), (0.0, 1.0)])
def test_a_piece_of_a_larger_call_draws_its_masks(gpu, kind, probabilities):
    layers = [random_cell(kind, 9, 9, seed=i, reverse=bool(i)) for i in range(2)]
    problem = make_problem(layers, 4, 3)
    dropout = Dropout(*probabilities, 11, first_step=2**40, first_level=2)
    assert_close(solve(gpu, problem, dropout=dropout), exact(problem, dropout=dropout))


def test_backward_sees_the_seed_that_forward_read_from_the_device(gpu):
    problem, dropout = make_problem(mixed_stack(), 3, 2), Dropout(0.3, 0.2, -(2**62) - 1)
    seed = gpu.tensor([dropout.seed])
    backend, outputs = forward(gpu, problem.layers, problem.x, dropout=dropout._replace(seed=seed))
    seed.zero_()
    got = gpu.fetch(results_of(backend, outputs, gpu.tensor(problem.seeds["dy"])))
    assert_identical(got, solve(gpu, problem, dropout=dropout))


@pytest.mark.parametrize(
    "seed", [np.zeros(2, np.int64), np.zeros((1, 1), np.int64), None], ids=repr
)
def test_a_seed_of_another_shape_is_refused(gpu, seed):
    dropout = Dropout(0.0, 0.5, seed if seed is None else gpu.tensor(seed))
    with pytest.raises(ValueError, match="seed has an unexpected"):
        forward(gpu, Elman.random(2, 3), np.ones((4, 1, 2), np.float32), dropout=dropout)


def test_no_seed_draws_new_masks_at_each_call(gpu):
    problem = make_problem(Elman.random(2, 50, seed=0), 3, 2, recurrent_dropout=0.5)
    assert not np.array_equal(gpu.solve(problem)["y"], gpu.solve(problem)["y"])


def test_more_rows_than_the_kernels_can_count_are_refused(gpu):
    stack = Stack(fastrnn.map_arrays(gpu.tensor, Elman.random(1, 1)))
    x = gpu.torch.empty(2**31, 0, 1, device=gpu.place)
    with pytest.raises(ValueError, match=r"T \* B must be below 2\^31"):
        kernels_for(stack).forward((x, stack.records, *[None] * 6), False, True, True)


def test_cupy_memory_lasts_as_long_as_the_graph_that_captured_it(monkeypatch):
    cupy = MagicMock(empty=np.empty)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    graphs = [SimpleNamespace(capture_id=number, exists=True) for number in range(2)]
    watch_graph = MagicMock(side_effect=[graphs[0], graphs[1], graphs[0]])
    arrays = CuPyArrays(0, "float32", watch_graph)
    cupy.cuda.get_current_stream().is_capturing.side_effect = [True, True, True, False, False]
    made = [weakref.ref(arrays.empty([1], "float32")) for _ in range(4)]
    assert [array() is not None for array in made] == [True, True, True, False]
    graphs[0].exists = False
    arrays.empty([1], "float32")
    assert [array() is not None for array in made] == [False, True, False, False]


def test_the_calls_of_a_cupy_capture_share_a_workspace_for_each_stream(monkeypatch):
    cupy = MagicMock(empty=np.empty)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    graph, stream = SimpleNamespace(capture_id=0, exists=True), cupy.cuda.get_current_stream()
    arrays = CuPyArrays(0, "float32", lambda *_: graph)

    def workspace(capturing, on_stream=1):
        stream.is_capturing.return_value, stream.ptr = capturing, on_stream
        return arrays.blas_workspace(8)

    assert workspace(False) is not workspace(False)
    shared = workspace(True)
    assert workspace(True) is shared
    assert workspace(True, on_stream=2) is not shared
    graph = SimpleNamespace(capture_id=1, exists=True)
    assert workspace(True) is not shared

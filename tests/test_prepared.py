"""Prepared weights give what their layers did, and calls on equal weights share one copy."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from fastrnn import LSTM, Bidirectional, Elman, Stream, _api, _native, prepare
from fastrnn._chunks import sizes
from problems import (
    KINDS,
    assert_close,
    assert_identical,
    draw_problem,
    make_problem,
    mixed_stack,
    named,
    random_cell,
)
from test_equivalence import DTYPES, PLANS


def prepared(problem):
    return replace(problem, layers=prepare(problem.layers))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("plan", PLANS)
def test_drawn_problems(isa, force, plan, dtype):
    force(isa=isa, **PLANS[plan])
    for seed in range(5):
        problem, exact = draw_problem(10 * list(PLANS).index(plan) + seed, dtype)
        assert_close(prepared(problem).solve(), exact)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("inputs", "units"), [(3, 40), (300, 2), (70, 33)])
def test_the_weights_come_back_exactly(isa, force, kind, inputs, units):
    force(isa=isa)
    layer = random_cell(kind, inputs, units, seed=0, bias=inputs != 70)
    model = prepare(layer)
    assert type(model.layers) is type(layer)
    assert_identical(named(w=fastrnn.parameters(model)), named(w=fastrnn.parameters(layer)))
    problem = make_problem(layer, 3, 2)
    assert_close(prepared(problem).solve(), problem.exact())


def test_nothing_that_the_caller_does_reaches_it(module):
    problem = make_problem(mixed_stack(), 4, 3)
    exact, frozen = problem.exact(), prepared(problem)
    for array in fastrnn.parameters(problem.layers) + fastrnn.parameters(frozen.layers):
        array[...] = np.nan
    assert_close(frozen.solve(module), exact)
    assert_close(frozen.with_options(checkpoint=2).solve(module), exact)


def test_shared_arrays_stay_shared():
    layer = Elman.random(4, 4, seed=0)
    problem = make_problem([layer, Bidirectional(layer, layer)], 3, 2)
    assert len(fastrnn.parameters(prepare(problem.layers))) == 4
    assert_close(prepared(problem).solve(), problem.exact())


@pytest.mark.parametrize("type_name", ["float32", "float16", "bfloat16"])
def test_tensors_and_half_types(torch, type_name):
    kind = getattr(torch, type_name)
    layers = fastrnn.map_arrays(lambda array: torch.from_numpy(array).to(kind), mixed_stack())
    model, x = prepare(layers), torch.linspace(-1, 1, 30).reshape(3, 2, 5).to(kind)
    torch.testing.assert_close(fastrnn.forward(x, model).y, fastrnn.forward(x, layers).y)
    torch.testing.assert_close(
        fastrnn.parameters(model), fastrnn.parameters(layers), rtol=0, atol=0
    )


def test_long_inference_runs_in_pieces_on_the_packed_weights(monkeypatch):
    monkeypatch.setattr(sizes, "least_steps", lambda *_: 1)
    monkeypatch.setattr(sizes, "MOST_VALUES_ON_HOST", 64)
    monkeypatch.setattr(_api, "may_need_pieces", lambda *_: True)
    monkeypatch.delattr(_native.Backend, "unprepare")
    for layers in [LSTM.random(3, 6, seed=0), Elman.random(6, 2, seed=1)], mixed_stack():
        problem = make_problem(layers, 30, 4, state=None)
        y = fastrnn.forward(np.float64(problem.x), prepare(layers), save=False).y
        assert_close({"y": y}, {"y": problem.exact()["y"]})


def test_streams_and_threads_share_it(monkeypatch):
    problem = make_problem(
        [LSTM.random(3, 40, seed=0), Elman.random(40, 9, seed=1)], 50, 2, state=None
    )
    model = prepare(problem.layers)
    monkeypatch.delattr(_native.Backend, "prepare")

    def steps(_):
        stream = Stream(model, 2)
        return np.stack([stream.step(row) for row in problem.x])

    for y in ThreadPoolExecutor(4).map(steps, range(8)):
        assert_close({"y": y}, {"y": problem.exact()["y"]})


def test_copies_and_pickles():
    problem = prepared(make_problem(mixed_stack(), 3, 2))
    model = problem.layers
    assert prepare(model) is copy.copy(model) is copy.deepcopy(model) is model
    assert_identical(
        replace(problem, layers=pickle.loads(pickle.dumps(model))).solve(), problem.solve()
    )
    assert "NumPy float32, prepared on the CPU" in repr(model)


def test_errors():
    layer = Elman.random(3, 5)
    with pytest.raises(ValueError, match=r"layers\[1\]: w_ih has shape \[5, 3\]"):
        prepare([layer, layer])
    with pytest.raises(ValueError, match="precision is 'int4'"):
        prepare(layer, precision="int4")
    with pytest.raises(ValueError, match=r"x has shape \[4, 2, 7\]; expected \[T, B, 3\]"):
        fastrnn.forward(np.zeros((4, 2, 7)), prepare(layer))


@pytest.mark.parametrize("units", [60, 300])
def test_a_change_to_any_one_weight_between_live_calls_is_seen(units):
    """Those in the middle leave the fingerprint as it was."""
    layer, x = LSTM.random(units, units, seed=0), np.ones((2, 1, units), np.float32)
    outs, want = [], []
    for array in [None, *fastrnn.parameters(layer) * 3, None]:
        if array is not None:
            array.flat[array.size // 2 + len(outs)] += 1
        outs.append(fastrnn.forward(x, layer))
        want.append(fastrnn.reference.forward(x, layer))
    for out, exact in zip(outs, want, strict=True):
        assert_close(
            named(y=out.y, dx=fastrnn.backward(out, x).x),
            named(y=exact.y, dx=fastrnn.reference.backward(exact, x).x),
        )


def test_layers_that_differ_only_in_their_options_share_nothing():
    layer, x = Elman.random(70, 70, seed=0), np.ones((3, 1, 70), np.float32).cumsum(0)
    variants = [layer, replace(layer, reverse=True), replace(layer, activation="relu")]
    outs = [fastrnn.forward(x, one) for one in variants]
    for out, one in zip(outs, variants, strict=True):
        assert_close({"y": out.y}, {"y": fastrnn.reference.forward(x, one).y})


def test_on_a_gpu(gpu):
    problem = make_problem(mixed_stack(), 4, 3)
    moved = gpu.move(problem)
    frozen, weights = prepared(moved), fastrnn.parameters(moved.layers)
    assert_identical(
        gpu.fetch(named(w=fastrnn.parameters(frozen.layers))), gpu.fetch(named(w=weights))
    )
    for array in weights:
        array.zero_()
    assert_close(gpu.fetch(frozen.solve()), problem.exact())


def test_a_loop_on_a_gpu_shares_the_snapshots_that_turn_out_equal(gpu):
    layer = Elman.random(3, 5, seed=0)
    moved, x = fastrnn.map_arrays(gpu.tensor, layer), np.ones((1, 2, 3), np.float32)
    dy, outs, want = np.ones((1, 2, 5), np.float32), [], []
    for step in range(16):
        if step == 8:  # In a way that PyTorch's version of the tensor does not show.
            moved.w_ih.data[2, 1] += 1
            layer.w_ih[2, 1] += 1
        outs.append(fastrnn.forward(gpu.tensor(x), moved))
        want.append(fastrnn.reference.backward(fastrnn.reference.forward(x, layer), dy).x)
        if gpu.is_real:
            gpu.torch.cuda.synchronize()
    # The first two, one for each value of the weights, and the last, whose answer is unread.
    assert len({out._context[3].memory.data_ptr() for out in outs}) == 5
    got = [fastrnn.backward(out, gpu.tensor(dy)).x for out in outs]
    assert_close(gpu.fetch(named(dx=got)), named(dx=want))

"""The kernels read nothing outside the caller's arrays, and write nothing inside them."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastrnn
from fastrnn import Bidirectional, _native
from fastrnn._commands.check.comparison import compare
from guards import after_a_guard_page, before_a_guard_page
from native import EVERY_GRADIENT, arguments_of, backend_of
from problems import KINDS, assert_close, draw_problem, make_problem, named, random_cell
from test_equivalence import DTYPES, PLANS

WIDTHS = [1, 3, 9, 17, 35]
LENGTHS = np.array([4, 4, 3, 3, 2, 1, 1])


def moved(tree, guard):
    if isinstance(tree, list | tuple):
        return tuple(moved(item, guard) for item in tree)
    return guard(tree) if isinstance(tree, np.ndarray) else tree


@pytest.fixture(params=[before_a_guard_page, after_a_guard_page], ids=["end", "start"])
def guard(request):
    return request.param


@pytest.fixture(params=PLANS)
def plan(request, isa, force, guard, monkeypatch):
    """Arrays are moved as they enter the extension. Both passes read the weights where they are."""
    force(isa=isa, **PLANS[request.param])

    def guarded(method):
        return lambda backend, *arguments: method(backend, *moved(arguments, guard))

    for name in ("forward", "backward", "prepare"):
        monkeypatch.setattr(_native.Backend, name, guarded(getattr(_native.Backend, name)))
    monkeypatch.setattr(_native.Backend, "snapshot", lambda _, records: records)
    return list(PLANS).index(request.param)


def odd_stack(dtype, shift):
    """Every cell. With each `shift`, they have other widths."""
    sizes = [WIDTHS[(2 * i + shift) % len(WIDTHS)] for i in range(len(KINDS) + 1)]
    return [
        random_cell(kind, *sizes[i : i + 2], dtype=dtype, seed=i) for i, kind in enumerate(KINDS)
    ]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_every_cell_at_odd_widths(plan, layout, dtype):
    for layer in (layer for shift in (plan, plan + 1) for layer in odd_stack(dtype, shift)):
        layer = fastrnn.map_arrays(layout, layer)
        problem = make_problem(layer, 3, 7)
        exact = problem.exact()
        assert_close(problem.solve(), exact)
        y = fastrnn.forward(problem.x, layer, **problem.options, save=False).y
        assert_close({"y": y}, {"y": exact["y"]})


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_a_half_type_in_place(plan, layout):
    halves = [random_cell("gru", 9, 300, dtype=np.float16, seed=seed) for seed in (0, 1)]
    for layer in [*odd_stack(np.float16, plan), Bidirectional(*halves)]:
        layer = fastrnn.map_arrays(layout, layer)
        problem = make_problem(layer, 4, len(LENGTHS), lengths=LENGTHS, batch_first=plan % 2)
        exact = problem.exact()
        compare(problem.solve(), exact)
        y = fastrnn.forward(problem.x, fastrnn.prepare(layer), **problem.options, save=False).y
        compare({"y": y}, {"y": exact["y"]})


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("plan", ["unpacked", "units over 3"], indirect=True)
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_weights_whose_rows_are_whole_pages_apart(plan, layout, dtype):
    """With enough rows, they are packed a little at a time."""
    for inputs, units in [(1024, 35), (35, 1024)]:
        layer = fastrnn.map_arrays(layout, random_cell("tanh", inputs, units, dtype=dtype, seed=0))
        problem = make_problem(layer, 1, 13)
        assert_close(problem.solve(), problem.exact())


@pytest.mark.parametrize("plan", ["planned", "batch over 2"], indirect=True)
@pytest.mark.parametrize("batch_first", [False, True])
def test_a_large_batch_of_tiny_rows(plan, batch_first):
    """Each block is one step of a part of the batch, which is read where it lies."""
    for kind, inputs, units in [("tanh", 1, 1), ("tanh", 9, 1), ("gru", 3, 2), ("lstm", 16, 3)]:
        layers = Bidirectional(*(random_cell(kind, inputs, units, seed=seed) for seed in (0, 1)))
        problem = make_problem(layers, 3, 601, batch_first=batch_first)
        for name in ("dy", "dlast"):  # A lone weight's gradient must not be a sum that cancels.
            problem.seeds[name] = np.abs(problem.seeds[name])
        assert_close(problem.solve(), problem.exact())


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_mix_of_features(plan, dtype):
    for seed in range(100 * plan, 100 * plan + 4):
        problem, exact = draw_problem(seed, dtype, longest=8)
        assert_close(problem.solve(), exact)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_packed_layout(plan, dtype):
    layers = odd_stack(dtype, plan)
    layers[-1] = Bidirectional(layers[-1], odd_stack(dtype, plan)[-1])
    problem = make_problem(layers, 4, len(LENGTHS), lengths=LENGTHS)
    del problem.seeds["dlast"], problem.seeds["dstate"]
    counted, exact = np.arange(4)[:, None] < LENGTHS, problem.exact()

    x, records, states, *_ = arguments_of(problem)
    arguments = x[counted], records, states, None, None, None, counted.sum(1), None
    backend = backend_of(problem)
    y, last, _, saved = backend.forward(arguments, False, True, True)
    dx = backend.backward(saved, records, problem.seeds["dy"][counted], None, EVERY_GRADIENT)[0]
    assert_close(
        named(y=y, last=last, dx=dx),
        named(y=exact["y"][counted], last=exact["last"], dx=exact["dx"][counted]),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_streams(plan, guard, dtype):
    problem = make_problem(odd_stack(dtype, plan), 5, 7)
    x, records, states, *_ = arguments_of(problem)
    backend, want = backend_of(problem), problem.exact()
    states = tuple(guard(state, writable=True) for state in states)
    stream = backend.stream(backend.prepare(records), states)
    y = np.stack([stream.step(guard(row)) for row in x])
    assert_close(
        named(y=y, state=states),
        named(y=want["y"], state=[want[name] for name in want if name.startswith("state")]),
    )


@pytest.mark.parametrize(("side", "offset"), [("before", 3), ("after", -1)])
def test_the_guards_bite(side, offset):
    script = (
        "import ctypes, guards, numpy, signal; signal.signal(signal.SIGSEGV, signal.SIG_DFL);"
        f"array = guards.{side}_a_guard_page(numpy.ones(3, 'u1'));"
        f"ctypes.string_at(array.ctypes.data + {offset}, 1)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent)
    assert done.returncode in (-signal.SIGSEGV, -signal.SIGBUS)

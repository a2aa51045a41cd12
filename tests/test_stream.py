"""A stream gives what one call over the whole sequence would."""

import copy
import itertools
import re
import sys
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import fastrnn
from fastrnn import LSTM, Bidirectional, Elman, Stream, reference
from problems import KINDS, assert_close, assert_identical, make_problem, named, random_cell


def one_way_stack(dtype=np.float32):
    sizes = [5, 21, 3, 40, 17, 33, 8, 19, 9]
    return [
        random_cell(kind, *sizes[i : i + 2], dtype=dtype, seed=i) for i, kind in enumerate(KINDS)
    ]


def exact(problem):
    layers = fastrnn.map_arrays(np.float64, problem.layers)
    out = reference.forward(problem.x, layers, **problem.options)
    return named(y=out.y, state=out.state)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("teams", "members", "pipeline", "batch"),
    [(1, 1, False, 1), (2, 1, False, 7), (2, 3, False, 7), (1, 2, True, 7)],
)
def test_steps_and_chunks_in_any_mix(isa, force, dtype, teams, members, pipeline, batch):
    force(isa=isa, teams=teams, members=members, pipeline=pipeline)
    problem = make_problem(one_way_stack(dtype), 12, batch)
    stream, x = Stream(problem.layers, batch, problem.options["state"]), problem.x
    pieces = [
        [stream.step(x[0])],
        stream.run(x[1:6]),
        stream.run(x[:0]),
        *([stream.step(row)] for row in x[6:]),
    ]
    assert_close(named(y=np.concatenate(pieces), state=stream.state), exact(problem))


def test_weights_and_states_are_snapshots():
    problem = make_problem(one_way_stack(), 3, 2)
    stream, want = Stream(problem.layers, 2, problem.options["state"]), exact(problem)
    for array in named(
        w=fastrnn.parameters(problem.layers), given=problem.options["state"], read=stream.state
    ).values():
        array[...] = np.nan
    y = [stream.step(row) for row in problem.x]
    assert_close(named(y=np.stack(y), state=stream.state), want)


def test_a_state_can_be_put_back():
    stream, x = Stream(one_way_stack()), np.ones((4, 1, 5))
    stream.run(x)
    state, first = stream.state, stream.run(x)
    stream.state = state
    assert_identical({"y": stream.run(x)}, {"y": first})


@pytest.mark.parametrize(
    ("rows", "chosen"),
    [
        (None, [0, 1, 2]),
        (1, [1]),
        ([0, -1], [0, 2]),
        ([], []),
        ([1, 0], [0, 1]),
        (np.array([False, True, True]), [1, 2]),
    ],
)
def test_rows_are_reset_separately(rows, chosen):
    problem = make_problem(one_way_stack(), 6, 3, state=None, reset=np.zeros((6, 3), bool))
    problem.options["reset"][4, chosen] = True
    stream = Stream(problem.layers, 3)
    before = stream.run(problem.x[:4])
    stream.reset(rows)
    y = np.concatenate([before, stream.run(problem.x[4:])])
    assert_close(named(y=y, state=stream.state), exact(problem))


@pytest.mark.parametrize("kind", KINDS)
def test_a_replay_gives_the_same_bits(isa, force, kind):
    """Steps sweep the weights in alternating order, and the replay starts with the other."""
    force(isa=isa)
    for batch, units in [(1, 40), (1, 48), (2, 100), (1, 150)]:
        stream = Stream(random_cell(kind, 9, units, seed=0), batch)
        x = np.random.default_rng(0).standard_normal((5, batch, 9))
        first = np.stack([stream.step(row) for row in x])
        stream.reset()
        assert_identical({"y": np.stack([stream.step(row) for row in x])}, {"y": first})


@pytest.mark.parametrize("given", [0, [0], [1], [0, 1], [1, 0], [0, 0], [True, 0], [1, 0, 1]])
def test_integers_that_could_be_flags_are_refused_with_both_remedies(given):
    batch = np.size(given)
    stream = Stream(Elman.random(3, 3), batch, np.ones((batch, 3)))
    for rows in (given, np.uint8(given)):
        with pytest.raises(ValueError, match="could be flags or row numbers") as caught:
            stream.reset(rows)
    assert stream.state.all()
    meanings = np.flatnonzero(given), [row for row in range(batch) if row in np.ravel(given)]
    for remedy, want in zip(re.findall("`(.*?)`", str(caught.value)), meanings, strict=True):
        stream.state = np.ones((batch, 3))
        stream.reset(eval(remedy, {"np": np, "rows": given}))
        np.testing.assert_array_equal(np.flatnonzero(stream.state[:, 0] == 0), want)


CALLS = {
    "step": lambda stream: stream.step(np.ones((2, 5), np.float32)),
    "run": lambda stream: stream.run(np.ones((3, 2, 5), np.float32)),
    "reset": lambda stream: stream.reset([1]),
    "get": lambda stream: stream.state,
    "set": lambda stream: setattr(stream, "state", None),
}


@contextmanager
def before_instruction(count, action):
    """As a signal's handler would be called."""
    counter, usual = itertools.count(), sys.gettrace()

    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(counter) == count:
            action()
        return trace

    sys._getframe().f_trace_opcodes = True  # Python 3.12 needs it before `settrace`.
    with np.errstate():  # NumPy's own scopes do not survive this.
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(usual)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_ctrl_c_at_any_instruction_leaves_the_old_state_or_the_new(call, as_on_a_gpu):
    stream = Stream([LSTM.random(5, 4, seed=0), Elman.random(4, 3, seed=1)], 2)
    if as_on_a_gpu:
        stream._step = stream._run = None

    def flat_state():
        return [part.tolist() for part in named(state=stream.state).values()]

    def ctrl_c():
        raise KeyboardInterrupt

    CALLS["run"](stream)
    start, old = stream.state, flat_state()
    call(stream)
    new = flat_state()
    for count in itertools.count():
        stream.state = start
        with suppress(KeyboardInterrupt), before_instruction(count, ctrl_c):
            call(stream)
            break
        assert flat_state() in (old, new)
    assert count > 10


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_in_the_middle_of_another_is_refused_and_changes_nothing(call):
    stream = Stream(Elman.random(5, 3), 2, np.ones((2, 3)))
    with pytest.raises(RuntimeError, match="in the middle of another call"):
        stream._guard(lambda: call(stream))
    assert (stream.state == 1).all()


def another_thread_runs_during(call, times):
    """Python is told never to switch threads, so only a release of the GIL lets the other in."""
    ran, gate, usual = [], threading.Lock(), sys.getswitchinterval()
    thread = threading.Thread(target=lambda: ran.append(gate.acquire()))
    call()
    gate.acquire()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        gate.release()
        return any(call() is None or ran for _ in range(times))
    finally:
        sys.setswitchinterval(usual)
        thread.join()


def test_only_long_calls_release_the_gil():
    layer, x = LSTM.random(1, 40), np.zeros((20_000, 16, 1), np.float32)
    one, many, out = Stream(layer), Stream(layer, 16), fastrnn.forward(x[:16, :1], layer)
    for call in [
        lambda: one.run(x[:32, :1]),
        lambda: many.run(x[:2]),
        lambda: many.step(x[0]),
        lambda: fastrnn.forward(x[:16, :1], layer),
        lambda: fastrnn.backward(out, out.y),
        lambda: fastrnn.prepare(layer).layers,
    ]:
        assert not another_thread_runs_during(call, 1000)
    assert another_thread_runs_during(lambda: one.run(x[:, :1]), 1000)


def test_one_sequence_needs_no_batch_axis():
    layer, x = LSTM.random(3, 4, seed=0), np.arange(12).reshape(4, 3)
    stream = Stream(layer)
    y = np.vstack([stream.step(x[0].tolist()), stream.run(x[1:])])
    assert_close({"y": y}, {"y": reference.forward(x, layer).y})
    resumed = Stream(layer, state=fastrnn.forward(x[:2], layer).state)
    assert_close({"y": resumed.run(x[2:])}, {"y": y[2:]})


@pytest.mark.parametrize("type_name", ["float32", "float16", "bfloat16"])
def test_tensors_and_half_types(torch, type_name):
    kind = getattr(torch, type_name)
    layers = fastrnn.map_arrays(lambda array: torch.from_numpy(array).to(kind), one_way_stack())
    x, stream = torch.linspace(-1, 1, 30).reshape(3, 2, 5).to(kind), Stream(layers, 2)
    whole = fastrnn.forward(x, layers)
    torch.testing.assert_close(torch.cat([stream.step(x[0])[None], stream.run(x[1:])]), whole.y)
    torch.testing.assert_close(stream.state, whole.state)


def test_errors_leave_the_state_alone():
    layer = Elman.random(3, 3, seed=0)
    with pytest.raises(ValueError, match=r"layers\[1\] is bidirectional, so .* needs the last"):
        Stream([layer, Bidirectional(layer, layer)])
    with pytest.raises(ValueError, match="layers is reversed"):
        Stream(Elman.random(3, 3, reverse=True))
    with pytest.raises(ValueError, match="batch_size is 0"):
        Stream(layer, 0)
    stream = Stream(layer, 2, np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"x has shape \[3\]; expected \[2, 3\]"):
        stream.step(np.ones(3))
    with pytest.raises(ValueError, match=r"x has shape \[2, 3\]; expected \[T, 2, 3\]"):
        stream.run(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"state has shape \[1, 3\]; expected \[2, 3\]"):
        stream.state = np.ones((1, 3))
    with pytest.raises(ValueError, match="rows holds 2"):
        stream.reset([0, 2])
    with pytest.raises(TypeError, match="expected row numbers, or 2 booleans"):
        stream.reset([True])
    with pytest.raises(ValueError, match="a row twice; for flags, pass 2 booleans"):
        stream.reset(np.array([1, 1, 0]))
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(stream)
    assert (stream.state == 1).all()

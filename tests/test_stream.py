"""A stream gives what one call over the whole sequence would."""

import copy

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


def test_a_call_in_the_middle_of_another_is_refused_and_changes_nothing(monkeypatch):
    problem = make_problem(one_way_stack(), 4, 2, state=None)
    stream = Stream(problem.layers, 2)
    run = stream._advance

    def intrude(x):
        y = run(x)
        for call in [
            stream.reset,
            lambda: stream.run(x),
            lambda: stream.step(x[0]),
            lambda: stream.state,
        ]:
            with pytest.raises(RuntimeError, match="in the middle of another call"):
                call()
        return y

    monkeypatch.setattr(stream, "_advance", intrude)
    assert_close(named(y=stream.run(problem.x), state=stream.state), exact(problem))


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
    with pytest.raises(TypeError, match="expected indices, or 2 booleans"):
        stream.reset([True])
    with pytest.raises(ValueError, match="if these are flags, pass them as bool"):
        stream.reset(np.array([1, 1]))
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(stream)
    assert (stream.state == 1).all()

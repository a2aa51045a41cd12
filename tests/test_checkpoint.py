"""Calls that run in pieces of time: with `checkpoint`, and long inference."""

import itertools
from dataclasses import replace
from functools import partialmethod

import numpy as np
import pytest
from fastrnn.bench.workloads import NAMED

import fastrnn
from fastrnn import GRU, LSTM, Bidirectional, Elman, _api, _native, reference
from fastrnn._chunks import sizes
from gpu import GPUS, Gpu
from problems import (
    KINDS,
    assert_close,
    assert_identical,
    convert,
    draw_problem,
    make_problem,
    mixed_stack,
    named,
    random_cell,
    relative_error,
)


class Cpu:
    """What these tests use of `Gpu`."""

    def move(self, problem, type_name=None):
        layers = fastrnn.map_arrays(lambda a: a.astype(type_name or a.dtype), problem.layers)
        x, options = convert([problem.x, problem.options], np.copy)
        return replace(problem, x=x, layers=layers, options=options)

    def fetch(self, results):
        return results

    def solve(self, problem, type_name=None):
        return self.move(problem, type_name).solve()


@pytest.fixture(params=["cpu", *GPUS])
def device(request, monkeypatch, tiny_pieces):
    return Cpu() if request.param == "cpu" else Gpu(request.param, monkeypatch)


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Cuts small problems as if they were large."""
    monkeypatch.setattr(sizes, "least_steps", lambda *_: 1)
    monkeypatch.setattr(sizes, "MOST_VALUES_ON_HOST", 64)
    monkeypatch.setattr(sizes, "MOST_VALUES_ON_GPU", 64)
    monkeypatch.setattr(_api, "may_need_pieces", lambda *_: True)


@pytest.fixture
def pieces(monkeypatch):
    """The steps of each forward call that reaches the CPU's kernels."""
    steps = []

    def counted(backend, forward, arguments, *rest):
        steps.append(len(arguments[0]))
        return forward(backend, arguments, *rest)

    for name in ("forward", "forward_into"):
        monkeypatch.setattr(
            _native.Backend, name, partialmethod(counted, getattr(_native.Backend, name))
        )
    return steps


def infer(problem):
    out = fastrnn.forward(problem.x, problem.layers, **problem.options, save=False)
    return named(y=out.y, last=out.last, state=out.state)


def one_way(reverse=False):
    return [LSTM.random(3, 6, seed=0, reverse=reverse), GRU.random(6, 5, seed=1, reverse=reverse)]


def holes_and_resets(steps, batch):
    rng = np.random.default_rng(0)
    return {"mask": rng.random((steps, batch)) < 0.6, "reset": rng.random((steps, batch)) < 0.15}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_drawn_problems(device, dtype):
    for seed in range(100 if isinstance(device, Cpu) else 5):
        problem, exact = draw_problem(seed, dtype, widest=20, longest=16, most_sequences=8)
        assert_close(device.solve(problem.with_options(checkpoint=1 + seed % 5)), exact)
        inferred = device.fetch(infer(device.move(problem)))
        assert_close(inferred, {name: exact[name] for name in inferred})


@pytest.mark.parametrize("kind", KINDS)
def test_every_cell_draws_the_masks_of_the_whole_call(device, kind):
    def cell(inputs, seed, **options):
        return random_cell(kind, inputs, 4, dtype=np.float64, seed=seed, **options)

    layers = [cell(3, 0), cell(4, 1), Bidirectional(cell(4, 2), cell(4, 3))]
    layers += [cell(8, 4, reverse=True), cell(4, 5, reverse=True)]
    options = {"dropout": 0.3, "recurrent_dropout": 0.2, "seed": 7, "lengths": [7, 2, 5]}
    problem = make_problem(layers, 8, 3, checkpoint=3).with_options(**options)
    assert_close(device.solve(problem), problem.exact())


def test_fresh_masks_are_drawn_once_for_both_passes(device):
    layer = Elman.random(4, 4, seed=0, activation="identity", bias=False, dtype=np.float64)
    problem = make_problem([layer, layer], 9, 2, state=None, dropout=0.5, checkpoint=2)
    problem.seeds = {"dy": problem.seeds["dy"]}
    got = device.solve(problem)  # y is linear in x, if the masks are the same.
    assert np.vdot(got["dx"], problem.x) == pytest.approx(np.vdot(problem.seeds["dy"], got["y"]))


@pytest.mark.parametrize("steps_by", ["mask", "lengths", "listed lengths", "neither"])
def test_every_pattern_of_holes_and_resets(device, steps_by):
    steps = 6 if isinstance(device, Cpu) else 4
    patterns = np.array(list(itertools.product([False, True], repeat=2 * steps))).T
    mask, reset = patterns[:steps], patterns[steps:]
    options = {
        "mask": {"mask": mask},
        "lengths": {"lengths": mask.sum(0)},
        "listed lengths": {"lengths": mask.sum(0).tolist()},
        "neither": {},
    }[steps_by]
    layer = Bidirectional(*(LSTM.random(1, 2, seed=n, dtype=np.float64) for n in (0, 1)))
    problem = make_problem(layer, *mask.shape, reset=reset, **options)
    exact = problem.exact()
    for checkpoint in range(1, steps // 2 + 1):
        assert_close(device.solve(problem.with_options(checkpoint=checkpoint)), exact)


@pytest.mark.parametrize(
    ("steps", "lengths"),
    [(5, [0, 0]), (5, [1, 0]), (2, [2, 1]), (1, [1, 0]), (0, [0, 0]), (5, []), (0, [])],
)
def test_empty_and_short_batches(device, steps, lengths):
    problem = make_problem(mixed_stack(), steps, len(lengths), lengths=lengths, checkpoint=2)
    assert_close(device.solve(problem), problem.exact())


def test_one_sequence_without_a_batch_axis(device):
    problem = make_problem(mixed_stack(), 7, 1, state=None, checkpoint=2)
    problem.x, problem.seeds = problem.x[:, 0], {"dy": problem.seeds["dy"][:, 0]}
    problem.options |= {name: flags[:, 0] for name, flags in holes_and_resets(7, 1).items()}
    assert_close(device.solve(problem), problem.exact())


def test_nan_in_padding_changes_nothing(device):
    options = holes_and_resets(7, 3)
    problem = make_problem(mixed_stack(), 7, 3, checkpoint=2, **options)
    clean = device.solve(problem)
    problem.x[~options["mask"]] = problem.seeds["dy"][~options["mask"]] = np.nan
    assert_identical(device.solve(problem), clean)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("poisoned", [0, 5])
def test_nan_does_not_cross_a_reset_between_pieces(device, reverse, poisoned):
    mask, reset = np.array([[1, 1, 0, 0, 1, 1]]).T, np.array([[0, 0, 0, 1, 0, 0]]).T
    problem = make_problem(one_way(reverse), 6, 1, mask=mask, reset=reset, checkpoint=2)
    clean, other = device.solve(problem), slice(0, 2) if poisoned else slice(4, 6)
    problem.x[poisoned] = np.nan
    got = device.solve(problem)
    assert np.isnan(got["y"][poisoned]).all()
    assert_identical(*({name: one[name][other] for name in ("y", "dx")} for one in (got, clean)))


@pytest.mark.parametrize("steps_by", ["mask", "lengths"])
def test_backward_repeats_and_ignores_later_changes(device, steps_by):
    options = holes_and_resets(7, 3)
    if steps_by == "lengths":
        options["lengths"] = options.pop("mask").sum(0)
    moved = device.move(make_problem(mixed_stack(), 7, 3, **options))
    out = fastrnn.forward(moved.x, moved.layers, **moved.options, checkpoint=2)

    def gradients():
        grads = fastrnn.backward(out, **moved.seeds)
        return named(dx=grads.x, dstate=grads.state, dweights=fastrnn.parameters(grads.layers))

    first = gradients()
    before = convert(device.fetch(first), np.copy)
    given = named(x=moved.x, weights=fastrnn.parameters(moved.layers), **moved.options)
    for array in (given | first | named(y=out.y, last=out.last, finals=out.state)).values():
        array[...] = 0
    assert_identical(device.fetch(gradients()), before)


@pytest.mark.parametrize("type_name", ["float32", "float16"])
def test_many_pieces_cost_no_accuracy(device, type_name):
    """Every piece adds the same term, which is the worst case for a running sum."""
    steps = 3000 if isinstance(device, Cpu) else 32
    layer = Elman(np.float32([[1]]), np.float32([[0]]), activation="identity")
    problem = make_problem(layer, steps, 1, checkpoint=1)
    problem.x[:] = term = np.dtype(type_name).type(0.1)
    problem.seeds = {"dy": np.ones_like(problem.x)}
    gradient = device.solve(problem, type_name)["dweights[0]"]
    assert gradient.dtype == type_name
    assert relative_error(gradient, steps * float(term)) <= np.finfo(type_name).eps


@pytest.mark.parametrize("type_name", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_tensors_keep_their_types(torch, tiny_pieces, type_name, batch_first):
    def cast(array):
        return torch.from_numpy(array).to(getattr(torch, type_name))

    problem = make_problem(one_way(), 9, 3, lengths=[7, 0, 4], batch_first=batch_first)
    problem.x, problem.layers = cast(problem.x), fastrnn.map_arrays(cast, problem.layers)
    whole = problem.solve()
    for got in [problem.with_options(checkpoint=2).solve(), infer(problem)]:
        torch.testing.assert_close(got, {name: whole[name] for name in got})
        assert got["y"].is_contiguous()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("form", ["float64", "int16", ">f4", "strided", "flags", "half"])
def test_long_inference_converts_a_piece_at_a_time(tiny_pieces, pieces, form, reverse):
    problem = make_problem(one_way(reverse), 40, 2).with_options(dropout=0.2, seed=0)
    if form == "flags":
        problem.options |= convert(holes_and_resets(40, 2), np.float64)
    elif form == "half":
        problem.x, problem.layers = (
            np.float64(problem.x),
            fastrnn.map_arrays(np.float16, problem.layers),
        )
    else:
        problem.x = problem.x[..., ::-1] if form == "strided" else problem.x.astype(form)
    got, exact = infer(problem), problem.exact()
    assert len(pieces) > 2
    assert sum(pieces) == 40
    assert got["y"].dtype == problem.layers[0].w_ih.dtype
    assert_close(got, {name: exact[name] for name in got})


def test_inference_that_needs_no_copy_is_one_piece(tiny_pieces, pieces):
    infer(make_problem(one_way(), 40, 2, lengths=[40, 3], checkpoint=2))
    assert pieces == [40]


def test_a_long_mask_is_checked_to_its_end_before_any_work(pieces):
    x, mask = np.zeros((600_000, 2, 1), np.float32), np.ones((600_000, 2), np.int8)
    mask[-1, -1] = 3
    with pytest.raises(ValueError, match="mask holds 3; expected only true"):
        fastrnn.forward(x, Elman.random(1, 2), mask=mask, save=False)
    assert not pieces


def test_steps_past_every_end_are_not_run(tiny_pieces, pieces):
    make_problem(one_way(), 1000, 2, lengths=[3, 10], checkpoint=4).solve()
    assert pieces == [3, 3, 4, 4, 3, 3]


@pytest.mark.parametrize(("checkpoint", "longest"), [(1, 64), (128, 128), (10**30, 256)])
def test_a_piece_is_long_enough_to_pay_for_itself(pieces, checkpoint, longest):
    fastrnn.forward(np.zeros((256, 8, 3)), LSTM.random(3, 128), checkpoint=checkpoint)
    assert max(pieces) == longest


@pytest.mark.parametrize(
    ("checkpoint", "error", "text"),
    [
        (0, ValueError, "checkpoint is 0; expected at least 1"),
        (2.0, TypeError, "checkpoint is 2.0; expected an integer"),
        (True, TypeError, "checkpoint is True; expected an integer"),
    ],
)
@pytest.mark.parametrize("save", [False, True])
def test_a_bad_checkpoint(module, checkpoint, error, text, save):
    with pytest.raises(error, match=text):
        module.forward(np.zeros((4, 2, 3)), one_way(), checkpoint=checkpoint, save=save)


def test_the_reference_refuses_a_checkpointed_result():
    out = fastrnn.forward(np.zeros((4, 2, 3)), one_way(), checkpoint=2)
    with pytest.raises(ValueError, match="the same module's forward"):
        reference.backward(out, out.y)


@pytest.mark.parametrize("length", [-1, 6, 2**40])
def test_a_bad_length_on_a_gpu_is_nan_in_every_piece(gpu, tiny_pieces, length):
    layer = Bidirectional(one_way()[0], one_way()[0])
    problem = make_problem(layer, 5, 2, lengths=[3, 0], reset=np.ones((5, 2), bool), checkpoint=2)
    got, exact = gpu.solve(problem.with_options(lengths=np.array([3, length]))), problem.exact()
    names = [name for name in got if not name.startswith("dweights")]
    assert all(np.isnan(got[name][..., 1, :]).all() for name in names)
    assert_close(*({name: results[name][..., 0, :] for name in names} for results in (got, exact)))


@pytest.mark.parametrize("steps_by", ["mask", "lengths"])
def test_the_host_reads_nothing_from_a_gpu(gpu, tiny_pieces, monkeypatch, steps_by):
    options = holes_and_resets(5, 3)
    if steps_by == "lengths":
        options["lengths"] = options.pop("mask").sum(0)
    problem = make_problem(mixed_stack(), 5, 3, checkpoint=2, **options)
    moved = gpu.move(problem)
    with monkeypatch.context() as patch:
        for read in ("__bool__", "__int__", "__index__", "item", "tolist", "cpu", "numpy"):
            patch.setattr(gpu.torch.Tensor, read, lambda *_, read=read: pytest.fail(read))
        got = moved.solve()
    assert_close(gpu.fetch(got), problem.exact())


def test_a_gpu_cuts_only_inference_beyond_the_named_workloads(gpu):
    def piece_steps(steps, batch, inputs, units):
        x = np.broadcast_to(0, (steps, batch, inputs))
        records = [("lstm", False, 0, (None, np.broadcast_to(0, (4 * units, units))))]
        return sizes.inference_steps(gpu.arrays(0, "float32"), (x, records, *[None] * 6), True)

    for one in NAMED.values():
        assert piece_steps(one.steps, one.batch, one.inputs, one.units) == one.steps
    assert piece_steps(10**6, 8, 16, 128) == piece_steps(10**7, 8, 16, 128) < 10**5

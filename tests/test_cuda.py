"""The GPU kernels against the reference: on the emulator, and on a GPU where there is one."""

from dataclasses import replace

import numpy as np
import pytest
from fastrnn.bench.report import table_row
from fastrnn.bench.workloads import Problem, Workload

import fastrnn
from fastrnn import Elman
from gpu import FAMILIES, PATHS
from problems import (
    GATED,
    assert_close,
    assert_identical,
    draw_problem,
    make_problem,
    mixed_stack,
    named,
    random_cell,
)


def by_sequence(results):
    """The names of the results that have a row for each sequence."""
    return [name for name in results if not name.startswith("dweights")]


@pytest.mark.parametrize(
    ("family", "dtype", "count"),
    [
        ("scalar", np.float32, 40),
        ("tensor", np.float32, 20),
        ("stepwise", np.float32, 40),
        (None, np.float64, 20),
    ],
)
def test_drawn_problems(gpu, family, dtype, count):
    gpu.force(family)
    for seed in range(count):
        problem, exact = draw_problem(seed, dtype, widest=70, longest=11, most_sequences=12)
        assert_close(gpu.solve(problem), exact)

        moved = gpu.move(problem)
        out = fastrnn.forward(moved.x, moved.layers, **moved.options, save=False)
        inferred = gpu.fetch(named(y=out.y, last=out.last, state=out.state))
        assert_close(inferred, {name: exact[name] for name in inferred})


@pytest.mark.parametrize(("kind", "family"), PATHS)
def test_nan_in_padding_is_ignored_and_elsewhere_stays_in_its_sequence(gpu, kind, family):
    gpu.force(family)
    mask = np.array([[1, 0, 1], [0, 1, 1], [1, 1, 1], [1, 0, 0]], bool)
    problem = make_problem(random_cell(kind, 3, 9, seed=0), 4, 3, mask=mask)
    clean = gpu.solve(problem)
    problem.x[~mask] = problem.seeds["dy"][~mask] = np.nan
    assert_identical(gpu.solve(problem), clean)
    problem.x[1, 2, 0] = np.nan
    got = gpu.solve(problem)
    assert np.isnan(got["y"][1:3, 2]).all()
    for name in by_sequence(got):
        np.testing.assert_array_equal(got[name][..., :2, :], clean[name][..., :2, :])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("steps", "lengths"), [(3, [0, 0]), (0, [0, 0]), (4, []), (0, [])])
def test_empty_batches(gpu, family, steps, lengths):
    gpu.force(family)
    problem = make_problem(mixed_stack(), steps, len(lengths), lengths=lengths)
    assert_close(gpu.solve(problem), problem.exact())


@pytest.mark.parametrize("with_reset", [False, True])
def test_lengths_on_either_device(gpu, with_reset):
    lengths = np.random.default_rng(0).integers(0, 4, 1000)
    problem = make_problem(Elman.random(2, 3, seed=0), 3, 1000, lengths=lengths)
    problem.options["reset"] = np.tri(3, 1000, 500, bool) if with_reset else None
    moved, exact = gpu.move(problem), problem.exact()
    for form in [lengths, lengths.tolist(), gpu.tensor(lengths).int(), gpu.tensor(lengths).half()]:
        assert_close(gpu.fetch(moved.with_options(lengths=form).solve()), exact)


@pytest.mark.parametrize(("kind", "family"), PATHS)
def test_a_bad_length_on_the_device_gives_its_sequence_nan(gpu, kind, family):
    gpu.force(family)
    reset = np.array([[0, 1], [0, 0], [1, 1]], bool)
    problem = make_problem(random_cell(kind, 2, 3, seed=0), 3, 2, lengths=[2, 0], reset=reset)
    exact = problem.exact()
    names = by_sequence(exact)
    for length in [-1, 4, 2**40, 1.5] if kind == "tanh" else [4]:
        got = gpu.solve(problem.with_options(lengths=np.array([2, length])))
        assert all(np.isnan(got[name][..., 1, :]).all() for name in names)
        assert_close(*({name: each[name][..., 0, :] for name in names} for each in (got, exact)))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("batch_first", [False, True])
def test_every_cell_and_option_in_one_stack(gpu, family, batch_first):
    gpu.force(family)
    rng, axes = np.random.default_rng(0), (3, 5) if batch_first else (5, 3)
    flags = {"mask": rng.random(axes) < 0.7, "reset": rng.random(axes) < 0.2}
    problem = make_problem(mixed_stack(), 5, 3, batch_first=batch_first, **flags)
    problem = problem.with_options(dropout=0.3, recurrent_dropout=0.2, seed=2**63 + 5)
    assert_close(gpu.solve(problem), problem.exact())


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_reset_waits_over_gaps_of_any_length(gpu, batch_first):
    """A warp makes a sequence's flags 32 steps at a time."""
    rng, shares = np.random.default_rng(0), np.repeat([0.02, 0.1, 0.5, 0.95], 3)
    mask, reset = (
        rng.random((100, 12)) < shares,
        rng.random((100, 12)) < np.tile([0.02, 0.1, 0.5], 4),
    )
    if batch_first:
        mask, reset = mask.T, reset.T
    layer = Elman(np.float32([[1]]), np.float32([[1]]), activation="identity")
    layers = fastrnn.Bidirectional(layer, layer)
    problem = make_problem(layers, 100, 12, mask=mask, reset=reset, batch_first=batch_first)
    assert_close(gpu.solve(problem), problem.exact())


def test_a_projection_may_be_wider_than_its_layer(gpu):
    layer = fastrnn.LSTM.random(3, 4, proj_size=9, seed=0)
    problem = make_problem(layer, 4, 3, lengths=[4, 0, 2], recurrent_dropout=0.3)
    problem.options["seed"] = 1
    assert_close(gpu.solve(problem), problem.exact())


def test_strided_listed_and_unbatched_input(gpu):
    problem = make_problem(mixed_stack(), 4, 3, mask=np.tri(4, 3, dtype=bool))
    moved = gpu.move(problem)
    clean = gpu.fetch(moved.solve())
    moved.layers = fastrnn.map_arrays(lambda t: t.t().contiguous().t(), moved.layers)
    for x in [
        moved.x.transpose(0, 2).contiguous().transpose(0, 2),
        moved.x.double(),
        problem.x.tolist(),
    ]:
        for mask in [moved.options["mask"].long(), problem.options["mask"].tolist()]:
            assert_identical(gpu.fetch(replace(moved, x=x).with_options(mask=mask).solve()), clean)
    alone = fastrnn.forward(moved.x[:, 1], moved.layers)
    assert_close(
        gpu.fetch({"y": alone.y}),
        {"y": fastrnn.reference.forward(problem.x[:, 1], problem.layers).y},
    )


def test_backward_ignores_later_changes(gpu):
    moved = gpu.move(make_problem(mixed_stack(), 4, 3, lengths=np.array([4, 1, 2])))
    out = fastrnn.forward(moved.x, moved.layers, **moved.options)

    def gradients():
        grads = fastrnn.backward(out, **moved.seeds)
        return gpu.fetch(named(x=grads.x, weights=fastrnn.parameters(grads.layers)))

    before = gradients()
    for tensor in named(
        x=moved.x, y=out.y, weights=fastrnn.parameters(moved.layers), **moved.options
    ).values():
        tensor.zero_()
    assert_identical(gradients(), before)


def test_any_call_prepares_for_a_capture_that_needs_cublas(gpu, monkeypatch):
    gpu.solve(make_problem(Elman.random(2, 3, seed=0), 4, 2))
    problem = make_problem(random_cell("lstm_projected", 2, 3, seed=0), 4, 2)
    moved = gpu.move(problem)
    monkeypatch.setattr(gpu.arrays, "is_capturing", lambda _: True)
    assert_close(gpu.fetch(moved.solve()), problem.exact())


def test_what_a_capture_cannot_hold_is_refused(gpu, monkeypatch):
    moved = gpu.move(make_problem(Elman.random(2, 3, seed=0), 4, 2))
    capturing = [True]
    monkeypatch.setattr(gpu.arrays, "is_capturing", lambda _: capturing[0])
    with pytest.raises(RuntimeError, match="call once before"):
        moved.solve()
    capturing[0] = False
    eager = gpu.fetch(moved.solve())
    capturing[0] = True
    assert_identical(gpu.fetch(moved.solve()), eager)
    with pytest.raises(ValueError, match="mask is on the CPU; during a graph capture"):
        moved.with_options(mask=[[1, 1]] * 4).solve()


@pytest.mark.parametrize("rows", [2048, 2500])
def test_long_sums_for_the_weights_go_in_pieces(gpu, rows):
    """One running sum of equal terms drifts far further than a sum of pieces."""
    layer = Elman(np.float32([[1, 1]]), np.float32([[0]]), activation="identity")
    x = gpu.tensor(np.full((rows * 10, 4, 2), 0.1, np.float32))
    out = fastrnn.forward(x, fastrnn.map_arrays(gpu.tensor, layer))
    gradient = fastrnn.backward(out, x[..., :1] * 10).layers.w_ih.cpu().numpy()
    np.testing.assert_allclose(gradient, rows * 4, rtol=2e-5)


@pytest.mark.parametrize("kind", GATED)
def test_every_weight_of_a_gated_cell_is_summed_in_pieces(gpu, kind):
    gpu.force("stepwise")
    problem = make_problem(random_cell(kind, 2, 3, seed=0), 3, 701)
    assert_close(gpu.solve(problem), problem.exact())


def test_errors(gpu):
    problem = make_problem(Elman.random(2, 3, seed=0), 4, 2)
    x, layer = gpu.tensor(problem.x), gpu.move(problem).layers
    with pytest.raises(ValueError, match="x is on the CPU; expected cuda:0"):
        fastrnn.forward(problem.x, layer)
    if gpu.is_real:  # The emulator's tensors are in the CPU's memory, and can be read there.
        with pytest.raises(ValueError, match="x is on cuda:0; expected the CPU"):
            fastrnn.forward(x, problem.layers)
    with pytest.raises(ValueError, match=r"lengths\[0\] is 5"):
        fastrnn.forward(x, layer, lengths=[5, 1])
    with pytest.raises(TypeError, match="lengths has type bool"):
        fastrnn.forward(x, layer, lengths=gpu.tensor([True, True]))
    with pytest.raises(TypeError, match="mask has type float32; on a GPU, expected booleans"):
        fastrnn.forward(x, layer, mask=x[..., 0])
    with pytest.raises(TypeError, match="x has type complex64"):
        fastrnn.forward(x + 1j, layer)
    with pytest.raises(ValueError, match="the reference runs on the CPU"):
        fastrnn.reference.forward(x, layer)


@pytest.mark.parametrize("type_name", ["float32", "float16"])
def test_the_benchmark_reports_graph_and_eager_times(gpu, monkeypatch, type_name):
    from fastrnn.bench import gpu as benchmark

    if not gpu.is_real:
        monkeypatch.setattr(benchmark, "_DEVICE", "cpu")
        monkeypatch.setattr(benchmark.TorchLibrary, "capture", lambda _, run: (run, None))
        monkeypatch.setattr(benchmark.TorchLibrary, "synchronize", lambda _: None)
    workload = Workload("small", 6, 3, 4, 5, 2, True, "uniform", dtype=type_name)
    infer, train = benchmark.measure_on_gpu(Problem(workload), ["infer", "train"], 1)
    assert (infer.mode, train.mode) == ("infer", "train")
    assert train.ratio == train.rivals["cuDNN"] / train.seconds
    assert ("cuDNN TF32" in train.others) == (type_name == "float32")
    assert "fastrnn eager" in table_row(train, False)

"""The GPU kernels against the reference: on the stand-in, and on a GPU where there is one."""

from dataclasses import replace

import numpy as np
import pytest
from fastrnn.bench.report import table_row
from fastrnn.bench.workloads import Problem, Workload

import fastrnn
from fastrnn import Bidirectional, Elman
from gpu import Gpu
from problems import (
    ACTIVATIONS,
    assert_close,
    assert_identical,
    draw_problem,
    make_problem,
    mixed_stack,
    named,
    relative_error,
)

FAMILIES = ["scalar", "tensor", "stepwise"]

# Every compiled kernel, as family, link and a number of units that only that kernel holds.
NARROW = [
    ("scalar", "block", 31),
    ("scalar", "block", 64),
    ("scalar", "block", 101),
    ("scalar", "cluster", 203),
    ("scalar", "cluster", 459),
    ("tensor", "block", 128),
    ("tensor", "cluster", 251),
    ("tensor", "l2", 131),
    ("tensor", "cluster", 512),
    ("tensor", "l2", 459),
    ("tensor", "l2", 1001),
    ("stepwise", None, 45),
]
KERNELS = [
    *(("float32", *kernel) for kernel in NARROW),
    *(
        (half, *kernel)
        for half in ("float16", "bfloat16")
        for kernel in [*NARROW, ("tensor", "cluster", 1024)]
    ),
    ("float64", "scalar", "block", 32),
    ("float64", "scalar", "block", 127),
    ("float64", "stepwise", None, 45),
]


@pytest.fixture(params=["stand_in", "real"])
def gpu(request, monkeypatch):
    return Gpu(request.param, monkeypatch)


@pytest.mark.parametrize(("type_name", "family", "link", "units"), KERNELS)
def test_every_kernel(gpu, type_name, family, link, units):
    gpu.force(family, link)
    kind = getattr(gpu.torch, type_name)
    batch = 2 if family == "scalar" else 9
    plan = gpu.module.plan(gpu.settings, batch, units, False, kind.itemsize)
    if link == "cluster" and gpu.module.describe_device(0).largest_cluster < 16:
        pytest.skip("this GPU has no large clusters")
    assert (plan.family.name, plan.kernel and plan.kernel.link.name) == (family, link)

    def rounded(array):
        return gpu.torch.from_numpy(array).to(kind).double().numpy()

    layer = fastrnn.map_arrays(rounded, Elman.random(3, units, seed=0))
    problem = make_problem(layer, 5, batch, lengths=[5, 3, 0, 1, 4, 5, 2, 5, 2][:batch])
    problem.x = rounded(problem.x)
    got, exact = gpu.solve(problem, type_name), problem.exact()
    if kind.itemsize > 2:
        return assert_close(got, exact)
    for name, array in got.items():  # Each of a few roundings on the way adds at most half of eps.
        bound = 2 * gpu.torch.finfo(kind).eps * np.abs(exact[name]).max()
        np.testing.assert_allclose(array, exact[name], 0, bound, equal_nan=False, err_msg=name)
    assert got["state"].dtype == got["dstate"].dtype == np.float32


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


@pytest.mark.parametrize(
    ("family", "link"), [("scalar", "cluster"), ("tensor", "cluster"), ("tensor", "l2")]
)
def test_both_directions_across_blocks_repeat_exactly(gpu, family, link):
    gpu.force(family, link)
    rng, batch = np.random.default_rng(0), 3 if family == "scalar" else 17
    layer = Bidirectional(Elman.random(4, 300, seed=0), Elman.random(4, 7, seed=1))
    problem = make_problem(
        layer, 4, batch, mask=rng.random((4, batch)) < 0.7, reset=rng.random((4, batch)) < 0.2
    )
    got = gpu.solve(problem)
    assert_close(got, problem.exact())
    assert_identical(gpu.solve(problem), got)


@pytest.mark.parametrize("family", ["scalar", "tensor"])
@pytest.mark.parametrize("weight_scale", [1, 1e-9])
def test_float32_accuracy_for_tiny_and_huge_sequences_side_by_side(gpu, family, weight_scale):
    gpu.force(family)
    layer = Elman.random(5, 150, seed=0, activation="identity", bias=False)
    layer.w_hh *= weight_scale
    problem = make_problem(layer, 4, 3)
    scales = np.float32([[1e-20], [1], [1e20]])
    for array in [problem.x, problem.options["state"], *problem.seeds.values()]:
        array *= scales
    problem.x *= weight_scale
    problem.seeds["dy"][0] *= 0  # Leaves the state's gradient to the recurrence alone.
    problem.options["lengths"] = [4, 4, 1]  # The weights' gradients would overflow.
    problem.seeds["dlast"][2] /= 1e10
    problem.seeds["dstate"][2] /= 1e10
    got, exact = gpu.solve(problem), problem.exact()
    for b in range(3):
        assert relative_error(got["y"][:, b], exact["y"][:, b]) < 3e-7
        if weight_scale == 1 or b > 0:
            assert relative_error(got["dstate"][b], exact["dstate"][b]) < 3e-7


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_in_padding_is_ignored_and_elsewhere_stays_in_its_sequence(gpu, family, activation):
    gpu.force(family)
    mask = np.array([[1, 0, 1], [0, 1, 1], [1, 1, 1], [1, 0, 0]], bool)
    problem = make_problem(Elman.random(3, 9, seed=0, activation=activation), 4, 3, mask=mask)
    clean = gpu.solve(problem)
    problem.x[~mask] = problem.seeds["dy"][~mask] = np.nan
    assert_identical(gpu.solve(problem), clean)
    problem.x[1, 2, 0] = np.nan
    got = gpu.solve(problem)
    assert np.isnan(got["y"][1:3, 2]).all()
    for name in ["y", "state", "dx", "dstate"]:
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


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("length", [-1, 4, 2**40, 1.5])
def test_a_bad_length_on_the_device_gives_its_sequence_nan(gpu, family, length):
    gpu.force(family)
    problem = make_problem(Elman.random(2, 3, seed=0, activation="relu"), 3, 2, lengths=[2, 0])
    got, exact = gpu.solve(problem.with_options(lengths=np.array([2, length]))), problem.exact()
    names = ["y", "last", "state", "dx", "dstate"]
    assert all(np.isnan(got[name][..., 1, :]).all() for name in names)
    assert_close(*({name: results[name][..., 0, :] for name in names} for results in (got, exact)))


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


def test_errors(gpu):
    problem = make_problem(Elman.random(2, 3, seed=0), 4, 2)
    x, layer = gpu.tensor(problem.x), gpu.move(problem).layers
    with pytest.raises(ValueError, match="x is on the CPU; expected cuda:0"):
        fastrnn.forward(problem.x, layer)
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
        monkeypatch.setattr(benchmark, "_captured", lambda run: run)
        monkeypatch.setattr(gpu.torch.cuda, "synchronize", lambda: None)
    workload = Workload("small", 6, 3, 4, 5, 2, True, "uniform", dtype=type_name)
    infer, train = benchmark.measure_on_gpu(Problem(workload), ["infer", "train"], 1)
    assert (infer.mode, train.mode) == ("infer", "train")
    assert train.ratio == train.rivals["cuDNN"] / train.seconds
    assert ("cuDNN TF32" in train.others) == (type_name == "float32")
    assert "fastrnn eager" in table_row(train, False)

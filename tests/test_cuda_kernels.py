"""Each compiled GPU kernel against the reference: on the emulator, and on a GPU if there is one."""

from contextlib import nullcontext

import numpy as np
import pytest

import fastrnn
from fastrnn import Bidirectional, Elman
from fastrnn._commands.check import gpu_cases
from problems import (
    assert_as_accurate_as_pytorch,
    assert_close,
    assert_identical,
    make_problem,
    named,
    random_cell,
    relative_error,
    torch_module,
    torch_twin,
)

TYPES = ["float32", "float64", "float16", "bfloat16"]
ROUTES = [  # A width for each family and link. The emulated T4 takes another link for a cluster.
    ("scalar", "block", 100),
    ("scalar", "cluster", 200),
    ("tensor", "block", 60),
    ("tensor", "cluster", 200),
    ("tensor", "l2", 200),
    ("stepwise", None, 100),
]


@pytest.mark.parametrize("type_name", TYPES)
def test_every_kernel(gpu, type_name):
    """The cases of `fastrnn check`. They must launch every variant that the planner can pick."""
    with nullcontext() if gpu.is_real else gpu.emulator.log() as entries:
        for case in gpu_cases.list_cases(gpu.module, gpu.library):
            if case.type_name == type_name:
                print(case.name)
                gpu_cases.run_case(case, gpu.module, gpu.library)
    if gpu.is_real:
        return
    variants = 0
    for kernel in gpu_cases.list_runnable(gpu.module, gpu.library):
        if kernel.type_name == type_name:
            gpu.force(kernel=kernel.index)
            backward = gpu.plan(kernel.kind, 1, kernel.width, type_name, backward=True)
            has_plain = kernel.family == "scalar" or kernel.link == "block"
            variants += 1 + has_plain + 2 * kernel.can_fuse
            variants += backward.kernel == kernel.index
    assert len({entry.name for entry in entries if "run_persistent" in entry.name}) == variants > 0


@pytest.mark.parametrize(("family", "link", "units"), ROUTES)
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm"])
def test_drawn_batches_of_unequal_lengths(gpu, kind, family, link, units):
    gpu.force(family, link, multiprocessors=16)
    for seed in range(3):
        rng = np.random.default_rng([seed, units])
        steps, batch = rng.integers(6, 14), rng.integers(1, 5 if family == "scalar" else 45)
        inputs, width = rng.integers(1, 9), rng.integers(units * 3 // 16, units // 4) * 4
        layer = random_cell(kind, int(inputs), int(width), seed=rng, reverse=seed == 1)
        lengths = rng.integers(0, steps + 1, batch)
        problem = make_problem(layer, steps, batch, rng, lengths=lengths, batch_first=seed == 2)
        assert_close(gpu.solve(problem), problem.exact())


@pytest.mark.parametrize(
    ("kind", "family", "link", "units", "batch"),
    [
        ("tanh", "scalar", "cluster", 300, 3),
        ("tanh", "tensor", "cluster", 300, 17),
        ("tanh", "tensor", "l2", 300, 17),
        ("gru", "scalar", "cluster", 150, 3),
        ("lstm", "tensor", "cluster", 100, 17),
        ("gru", "tensor", "l2", 150, 17),
    ],
)
def test_both_directions_across_blocks_repeat_exactly(gpu, kind, family, link, units, batch):
    """On 32 multiprocessors, the groups that meet in L2 have to take turns."""
    gpu.force(family, link, multiprocessors=32)
    rng = np.random.default_rng(0)
    layer = Bidirectional(random_cell(kind, 4, units, seed=0), random_cell(kind, 4, 8, seed=1))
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


@pytest.mark.parametrize("family", ["scalar", "tensor"])
@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_float32_accuracy_of_tiny_gated_states_and_gradients(gpu, kind, family):
    gpu.force(family)
    problem = make_problem(random_cell(kind, 5, 70, seed=0, bias=False), 4, 2)
    scales = np.float32([[1e-15], [1]])
    for array in named(x=problem.x, **problem.options, **problem.seeds).values():
        array *= scales
    got, exact = gpu.solve(problem), problem.exact()
    for name in ["y", "dx"]:
        for b in range(2):
            assert relative_error(got[name][:, b], exact[name][:, b]) < 4e-7


@pytest.mark.parametrize(("family", "link", "units"), ROUTES)
def test_features_of_any_size_come_back_whole(gpu, family, link, units):
    """Through both products, forward and backward."""
    gpu.force(family, link)
    rng, identity = np.random.default_rng(0), np.eye(units, dtype=np.float32)
    values = np.float32(rng.standard_normal((3, units)) * 10 ** rng.uniform(-25, 30, (3, units)))
    values[0, :2] = 1e12, 1.2345678
    problem = make_problem(Elman(identity, identity, activation="identity"), 3, 3, state=None)
    problem.x[...] = problem.seeds["dy"][...] = 0
    problem.x[0] = problem.seeds["dy"][-1] = values
    problem.seeds = {"dy": problem.seeds["dy"]}
    got = gpu.solve(problem)
    for result in [*got["y"], *got["dx"], got["dstate"]]:
        np.testing.assert_array_equal(result, values)


@pytest.mark.parametrize(("family", "link", "units"), ROUTES)
@pytest.mark.parametrize("type_name", ["float32", "float16", "bfloat16"])
def test_an_infinity_stays_one_and_in_its_sequence(gpu, family, link, units, type_name):
    gpu.force(family, link)
    layer = Elman.random(2, units, seed=0, activation="identity")
    layer.w_hh[...] = np.abs(layer.w_hh) + 0.01
    problem = make_problem(layer, 3, 3)
    clean = gpu.solve(problem, type_name)["y"]
    problem.options["state"][:2, 1] = np.inf, -np.inf
    y = gpu.solve(problem, type_name)["y"]
    assert (y[:, 0] == np.inf).all()
    assert (y[:, 1] == -np.inf).all()
    np.testing.assert_array_equal(y[:, 2], clean[:, 2])


@pytest.mark.parametrize("type_name", ["float32", "float16"])
def test_a_nan_that_looks_like_an_empty_mailbox_still_arrives(gpu, type_name):
    gpu.force("tensor", "l2")
    problem = make_problem(Elman.random(2, 256, seed=0), 3, 2)
    problem.options["state"][0].view(np.uint32)[:] = 0xFFFFFFFF
    y = gpu.solve(problem, type_name)["y"]
    assert np.isnan(y[:, 0]).all()
    assert np.isfinite(y[:, 1]).all()


@pytest.mark.parametrize(("family", "link", "units"), ROUTES)
@pytest.mark.parametrize("kind", ["tanh", "relu", "gru", "lstm"])
def test_error_is_at_most_four_times_pytorchs(gpu, kind, family, link, units):
    gpu.force(family, link)
    gpu.torch.manual_seed(0)
    problem, solve_with_torch = torch_twin(torch_module(gpu.torch, kind, 20, units), 20, 4)
    assert_as_accurate_as_pytorch(gpu.solve(problem), solve_with_torch(), problem.exact())


def activate(gpu, activation, values):
    one = gpu.tensor(np.ones((1, 1), np.float32))
    x = gpu.tensor(np.float32(values)[:, None, None])
    y = fastrnn.forward(x, Elman(one, 0 * one, activation=activation), save=False).y
    return y.cpu().numpy().ravel()


def test_tanh_and_sigmoid_are_as_accurate_as_they_state(gpu):
    sizes = np.concatenate([np.geomspace(1e-36, 87, 3000), np.linspace(0, 10, 6000)])
    values = np.float32([*sizes, *-sizes])
    wide = np.float64(values)
    tanh, sigmoid = np.tanh(wide), 1 / (1 + np.exp(-wide))
    errors = np.abs(activate(gpu, "tanh", values) - tanh)
    assert (errors <= 3 * np.spacing(np.float32(np.abs(tanh)))).all()
    from_x = sigmoid * (1 - sigmoid) * np.spacing(np.abs(values))
    errors = np.abs(activate(gpu, "sigmoid", values) - sigmoid)
    assert (errors <= 4 * np.spacing(np.float32(sigmoid)) + from_x).all()


def test_tanh_and_sigmoid_saturate_exactly(gpu):
    values = [-np.inf, -1e30, -800, 0, 50, 1e30, np.inf, np.nan]
    np.testing.assert_array_equal(activate(gpu, "tanh", values), [-1, -1, -1, 0, 1, 1, 1, np.nan])
    np.testing.assert_array_equal(activate(gpu, "sigmoid", values), [0, 0, 0, 0.5, 1, 1, 1, np.nan])


def test_a_bias_gradient_keeps_its_digits_over_many_steps(gpu):
    one = gpu.tensor(np.ones((1, 1), np.float32))
    layer = Elman(one, 0 * one, one[0], activation="identity")
    dy = gpu.tensor(np.full((20_000, 1, 1), 0.1, np.float32))
    grads = fastrnn.backward(fastrnn.forward(dy, layer), dy)
    np.testing.assert_allclose(grads.layers.b_ih.item(), 20_000 * float(np.float32(0.1)), rtol=2e-7)
    dy[5] = np.inf
    grads = fastrnn.backward(
        fastrnn.forward(dy[:6], fastrnn.map_arrays(lambda a: a + 1, layer)), dy[:6]
    )
    assert grads.layers.b_ih.item() == np.inf


@pytest.mark.parametrize("family", ["scalar", "tensor"])
@pytest.mark.parametrize("type_name", ["float32", "float16"])
def test_arrays_need_no_more_alignment_than_their_type(gpu, family, type_name):
    def shifted(tensor):
        room = gpu.torch.empty(tensor.numel() + 1, dtype=tensor.dtype, device=tensor.device)
        return room[1:].view_as(tensor).copy_(tensor)

    gpu.force(family, "block")
    moved = gpu.move(make_problem(Elman.random(8, 128, seed=0), 3, 2), type_name)
    dtype = getattr(gpu.torch, type_name)
    aligned = gpu.fetch(moved.solve()), gpu.fetch(moved.infer())
    moved.layers, moved.x = fastrnn.map_arrays(shifted, moved.layers), shifted(moved.x.to(dtype))
    moved.seeds["dy"] = shifted(moved.seeds["dy"].to(dtype))
    assert_identical(gpu.fetch(moved.solve()), aligned[0])
    assert_identical(gpu.fetch(moved.infer()), aligned[1])


def test_a_small_input_needs_no_product_of_its_own(gpu):
    if gpu.is_real:
        pytest.skip("only the emulator lists launches")
    moved = gpu.move(make_problem(random_cell("gru", 4, 64, seed=0), 3, 2))
    with gpu.emulator.log() as entries:
        moved.infer()
    assert len(entries) == 1


def test_fused_levels_do_not_overwrite_their_own_input(gpu):
    gpu.force("scalar")
    layers = [
        Bidirectional(*(random_cell("gru", 4, 2, seed=2 * level + half) for half in range(2)))
        for level in range(3)
    ]
    problem = make_problem(layers, 20, 3, lengths=[20, 7, 13])
    got, exact = gpu.fetch(gpu.move(problem).infer()), problem.exact()
    assert_close(got, {name: exact[name] for name in got})

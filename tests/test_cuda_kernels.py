"""Each compiled GPU kernel against the reference: on the stand-in, and on a GPU if there is one."""

import numpy as np
import pytest

import fastrnn
from fastrnn import Bidirectional, Elman
from problems import (
    GATED,
    assert_close,
    assert_identical,
    make_problem,
    named,
    random_cell,
    relative_error,
)

TYPES = ["float32", "float64", "float16", "bfloat16"]


def check_layer(gpu, kind, type_name, units, lengths):
    dtype = getattr(gpu.torch, type_name)

    def rounded(array):
        return gpu.torch.from_numpy(array).to(dtype).double().numpy()

    layer = fastrnn.map_arrays(rounded, random_cell(kind, 3, units, seed=0))
    problem = make_problem(layer, max(lengths), len(lengths), lengths=lengths)
    problem = problem.with_options(recurrent_dropout=0.1, seed=0)
    problem.x = rounded(problem.x)
    got, exact = gpu.solve(problem, type_name), problem.exact()
    if dtype.itemsize > 2:
        return assert_close(got, exact)
    for name, array in got.items():  # Each of a few roundings on the way adds at most half of eps.
        bound = 2 * gpu.torch.finfo(dtype).eps * np.abs(exact[name]).max()
        np.testing.assert_allclose(array, exact[name], 0, bound, equal_nan=False, err_msg=name)
        assert "state" not in name or array.dtype == np.float32


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm"])
def test_every_persistent_kernel(gpu, kind, type_name):
    checked = 0
    for index, kernel in enumerate(gpu.module.KERNELS):
        gpu.force(kernel=index)
        units = kernel.width - checked % 2 * 5  # Full and ragged in turn.
        if gpu.plan(kind, 1, units, type_name).kernel != index:
            assert gpu.is_real or not kernel.serves(*gpu.form_and_size(kind, type_name))
            continue
        print(f"kernel {index}")
        if kernel.family.name == "scalar":
            lengths = [5, 3]
        else:  # The stand-in takes long over a wide step.
            lengths = [5, 3, 0, 1, 4, 5, 2, 5, 2] if units <= 256 else [2, 1, 0, 2, 2, 1, 2, 2]
        check_layer(gpu, kind, type_name, units, lengths)
        checked += 1
    assert checked


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("kind", ["tanh", *GATED])
def test_every_stepwise_kernel(gpu, kind, type_name):
    gpu.force("stepwise")
    check_layer(gpu, kind, type_name, 45, [5, 3, 0, 1, 4, 5, 2, 5, 2])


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
    layer = Bidirectional(random_cell(kind, 4, units, seed=0), random_cell(kind, 4, 7, seed=1))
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

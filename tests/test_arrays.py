"""Arrays as users really make them, and who owns the memory."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from fastrnn import Elman
from fuzz.junk import DLPackOnly
from guards import before_a_guard_page
from problems import (
    assert_close,
    assert_identical,
    convert,
    draw_problem,
    make_problem,
    mixed_stack,
    named,
)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def misaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "reversed rows": lambda a: a[::-1].copy()[::-1],
    "every other": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "slice of wider": lambda a: np.concatenate([a, a], -1)[..., : a.shape[-1]],
    "byte swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "read only": read_only,
    "misaligned": misaligned,
    "subclass": lambda a: a.view(np.recarray),
    "guard page": before_a_guard_page,
}


def with_inputs(problem, f):
    x, options, seeds = convert([problem.x, problem.options, problem.seeds], f)
    return replace(problem, x=x, options=options, seeds=seeds)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pack", [True, False])
def test_any_layout_gives_the_same_bits(isa, force, layout, pack):
    force(isa=isa, pack=pack)
    for seed in range(20):
        problem, _ = draw_problem(seed, np.float32 if seed % 2 else np.float64)
        clean, changed = problem.solve(), with_inputs(problem, LAYOUTS[layout])
        assert_identical(changed.solve(), clean)
        if layout != "fortran":  # Such weights are summed in another order: see test_column_major.
            changed.layers = fastrnn.map_arrays(LAYOUTS[layout], problem.layers)
            assert_identical(changed.solve(), clean)


@pytest.mark.parametrize("form", [np.float64, np.float16, np.int64, np.uint8, bool, object, list])
def test_inputs_are_cast_to_the_type_of_the_layers(form):
    problem = make_problem(mixed_stack(), 4, 3, mask=np.tri(4, 3))
    problem = with_inputs(problem, lambda a: (a > 0).astype(np.float32))
    changed = with_inputs(problem, lambda a: a.tolist() if form is list else a.astype(form))
    assert_identical(changed.solve(), problem.solve())


@pytest.mark.parametrize("form", [tuple, np.int32, np.uint64, np.uint8, np.float32, np.float16])
def test_lengths_of_any_type(form):
    problem = make_problem(Elman.random(2, 3, seed=0), 300, 3, lengths=[200, 0, 7])
    assert_identical(problem.with_options(lengths=form([200, 0, 7])).solve(), problem.solve())


def test_broadcast_inputs():
    problem = make_problem(mixed_stack(), 4, 3)
    problem.x = np.broadcast_to(problem.x[0, 0], problem.x.shape)
    problem.seeds["dy"] = np.broadcast_to(np.float32(1), (4, 3, 9))
    assert_identical(problem.solve(), with_inputs(problem, np.ascontiguousarray).solve())


def test_batch_first_swaps_the_axes(module):
    rng = np.random.default_rng(0)
    problem = make_problem(
        mixed_stack(), 6, 4, mask=rng.random((6, 4)) < 0.7, reset=rng.random((6, 4)) < 0.3
    )
    swapped = replace(
        problem.with_options(
            batch_first=True, mask=problem.options["mask"].T, reset=problem.options["reset"].T
        ),
        x=problem.x.swapaxes(0, 1),
        seeds=problem.seeds | {"dy": problem.seeds["dy"].swapaxes(0, 1)},
    ).solve(module)
    for name in ["y", "dx"]:
        assert swapped[name].flags.c_contiguous
        swapped[name] = swapped[name].swapaxes(0, 1)
    assert_identical(swapped, problem.solve(module))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("steps", [{"lengths": 4}, {"lengths": [4]}, {"mask": [1, 1, 1, 1, 0]}])
def test_a_single_sequence_has_no_batch_axis(module, batch_first, steps):
    batched = make_problem(mixed_stack(), 5, 1)
    single = with_inputs(batched, lambda a: a[..., 0, :]).with_options(
        batch_first=batch_first, **steps
    )
    want = batched.with_options(lengths=[4]).solve(module)
    want = {name: a if "dweights" in name else a[..., 0, :] for name, a in want.items()}
    assert_identical(single.solve(module), want)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_layers_decide_the_library(torch, module, dtype):
    problem = make_problem(mixed_stack(dtype), 5, 3, lengths=np.array([5, 0, 2]))
    want = problem.solve(module)
    tensors = fastrnn.map_arrays(torch.from_numpy, problem.layers)
    for inputs in [problem, with_inputs(problem, torch.from_numpy)]:
        got = replace(inputs, layers=tensors).solve(module)
        assert all(isinstance(tensor, torch.Tensor) for tensor in got.values())
        assert_identical({name: tensor.numpy() for name, tensor in got.items()}, want)
        assert_identical(inputs.solve(module), want)


def test_parameters_work_where_autograd_is_off(torch):
    rnn, x = torch.nn.RNN(3, 4), torch.randn(5, 2, 3).bfloat16()
    with torch.no_grad():
        torch.testing.assert_close(
            fastrnn.forward(x, Elman(*rnn.parameters())).y, rnn(x.float())[0]
        )


@pytest.mark.parametrize(
    ("library", "type_name"), [("numpy", "float16"), ("torch", "float16"), ("torch", "bfloat16")]
)
def test_half_types_sum_and_carry_state_in_float32(torch, module, force, library, type_name):
    force(pack=True)  # Weights that are read in place are summed in other pieces.
    half = getattr(torch, type_name)
    layers = fastrnn.map_arrays(lambda a: torch.from_numpy(a).to(half), mixed_stack())
    problem = make_problem(fastrnn.map_arrays(lambda t: t.float().numpy(), layers), 9, 4)
    want = problem.solve(module)
    problem.layers = (
        layers if library == "torch" else fastrnn.map_arrays(torch.Tensor.numpy, layers)
    )
    for name, array in problem.solve(module).items():
        assert type(array).__module__ == library
        rounded = torch.from_numpy(want[name]).to(torch.float32 if "state" in name else half)
        torch.testing.assert_close(torch.as_tensor(array), rounded, rtol=0, atol=0)


def test_bfloat16_input_from_another_package():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    problem = with_inputs(make_problem(mixed_stack(), 4, 3), lambda a: a.astype(bfloat16))
    assert_identical(problem.solve(), with_inputs(problem, np.float32).solve())


def test_dlpack_input():
    problem = make_problem(mixed_stack(), 4, 3)
    assert_identical(with_inputs(problem, DLPackOnly).solve(), problem.solve())


@pytest.mark.parametrize("pack", [True, False])
def test_backward_ignores_later_changes_and_can_be_repeated(module, force, pack):
    force(pack=pack)
    problem = make_problem(mixed_stack(), 5, 4, lengths=np.array([5, 1, 3, 2]))
    out = module.forward(problem.x, problem.layers, **problem.options)

    def gradients():
        grads = module.backward(out, **problem.seeds)
        return named(x=grads.x, state=grads.state, weights=fastrnn.parameters(grads.layers))

    before = gradients()
    given = [problem.x, fastrnn.parameters(problem.layers), list(problem.options.values())]
    for array in named(given=given, results=[out.y, out.last, out.state]).values():
        array[...] = 0
    problem.layers[0].activation = "relu"
    problem.layers.clear()
    assert_identical(gradients(), before)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (1, 1), (40, 200)])
def test_results_share_no_memory_and_arguments_are_untouched(module, steps, batch):
    problem = make_problem(mixed_stack(), steps, batch)
    given = named(
        x=problem.x, weights=fastrnn.parameters(problem.layers), **problem.options, **problem.seeds
    )
    copies = {name: array.copy() for name, array in given.items()}
    results = list(problem.solve(module).values())
    assert all(array.flags.writeable for array in results)
    for a, b in itertools.combinations([*results, *given.values()], 2):
        assert not np.shares_memory(a, b)
    assert_identical(given, copies)


def test_a_view_keeps_a_large_result_alive():
    problem = make_problem(Elman.random(8, 64, seed=0), 100, 50)
    view = problem.solve()["y"][-1]
    replace(problem, x=-problem.x).solve()
    assert_close({"y": view}, {"y": problem.exact()["y"][-1]})

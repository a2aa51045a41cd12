"""Backward gives just the gradients that are asked for, now or deferred over several calls."""

import numpy as np
import pytest

import fastrnn
from fastrnn._call import kernels_for
from fastrnn._stack import Stack
from gpu import FAMILIES
from native import arguments_of
from problems import assert_close, make_problem, mixed_stack, named
from test_equivalence import PLANS


def taped(problem):
    """The backend, and a function from what is wanted to the gradients."""
    backend, arguments = kernels_for(Stack(problem.layers)), arguments_of(problem)
    tape = backend.forward(arguments, False, True, True)[-1]
    return backend, lambda wanted: backend.backward(
        tape, arguments[1], problem.seeds["dy"], None, wanted
    )


def flat(layers):
    return [array for layer in layers for array in layer]


def check_subsets(problem, fetch, draws):
    _, backward = taped(problem)
    dx, dstate, dweights = backward((True, True, None))
    rng, present = np.random.default_rng(0), [d for d in flat(dweights) if d is not None]
    for share in np.linspace(0, 0.8, draws):
        for_x, for_state, *flags = (rng.random(2 + len(present)) < share).tolist()
        got_dx, got_dstate, got = backward((for_x, for_state, flags))
        chosen = [gradient for gradient, flag in zip(present, flags, strict=True) if flag]
        assert_close(
            fetch(named(dx=got_dx, dstate=got_dstate, w=[d for d in flat(got) if d is not None])),
            fetch(named(dx=dx if for_x else None, dstate=dstate if for_state else None, w=chosen)),
        )


@pytest.mark.parametrize("plan", PLANS)
def test_any_subset(isa, force, plan):
    force(isa=isa, **PLANS[plan])
    check_subsets(make_problem(mixed_stack(), 5, 7), dict, 8)


@pytest.mark.parametrize("family", FAMILIES)
def test_any_subset_on_a_gpu(gpu, family):
    gpu.force(family)
    check_subsets(gpu.move(make_problem(mixed_stack(), 2, 3)), gpu.fetch, 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_deferred_gradients_are_the_sum_over_the_calls(isa, force, layout, plan, dtype):
    """The calls fill several blocks. One has no rows, and one has more than a block."""
    force(isa=isa, **PLANS[plan])
    layers, rng = fastrnn.map_arrays(layout, mixed_stack(dtype)), np.random.default_rng(0)
    flags = (rng.random(len(fastrnn.parameters(layers))) < 0.8).tolist()
    deferred, totals = None, [0] * len(flags)
    for index, (steps, batch) in enumerate([(1, 150), (3, 70), (2, 0), (1, 200), (9, 50), (1, 1)]):
        options = {"state": None} if index % 2 else {"lengths": rng.integers(0, steps + 1, batch)}
        problem = make_problem(layers, steps, batch, rng, dropout=(0.2, 0.1, index), **options)
        backend, backward = taped(problem)
        deferred = deferred or backend.defer(Stack(layers).records, (False, False, flags))
        dx, _, own = backward((True, False, None))
        assert_close({"dx": backward((True, False, deferred))[0]}, {"dx": dx})
        own = [gradient for gradient in flat(own) if gradient is not None]
        totals = [total + np.float64(d) for total, d in zip(totals, own, strict=True)]
    got = [gradient for gradient in flat(backend.finish(deferred)) if gradient is not None]
    assert_close(named(w=got), named(w=[t for t, flag in zip(totals, flags, strict=True) if flag]))

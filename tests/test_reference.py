"""The oracle itself, against finite differences and PyTorch."""

import itertools

import numpy as np
import pytest

import fastrnn
from fastrnn import reference
from problems import TORCH_KINDS, assert_close, draw_problem, named, torch_module, torch_twin


def loss(problem):
    out = reference.forward(problem.x, problem.layers, **problem.options, save=False)
    outputs = named(dy=out.y, dlast=out.last, dstate=out.state)
    seeds = {name: problem.seeds.get(name) for name in ("dy", "dlast", "dstate")}
    return sum((seed * outputs[name]).sum() for name, seed in named(**seeds).items())


@pytest.mark.parametrize("seed", range(40))
def test_every_gradient_against_finite_differences(seed):
    problem, _ = draw_problem(seed, np.float64, widest=3, longest=6, most_sequences=3)
    problem.seeds["input_grad"] = True
    analytic = problem.solve(reference)
    inputs = named(
        dx=problem.x,
        dstate=problem.options["state"],
        dweights=fastrnn.parameters(problem.layers),
    )
    step = 1e-6
    for name, array in inputs.items():
        numeric = np.empty_like(array)
        for index, value in np.ndenumerate(array):
            array[index] = value + step
            above = loss(problem)
            array[index] = value - step
            numeric[index] = (above - loss(problem)) / (2 * step)
            array[index] = value
        np.testing.assert_allclose(analytic[name], numeric, 1e-6, 1e-7, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "levels", "bidirectional", "bias", "lengths"),
    list(itertools.product(TORCH_KINDS, [1, 3], *[[False, True]] * 2, [None, [2, 7, 1, 5]])),
)
def test_against_pytorch(torch, module, kind, levels, bidirectional, bias, lengths):
    torch.manual_seed(0)
    rnn = torch_module(torch, kind, 3, 5, levels, bias=bias, bidirectional=bidirectional).double()
    problem, solve_with_torch = torch_twin(rnn, 7, 4, lengths)
    assert_close(problem.solve(module), solve_with_torch())

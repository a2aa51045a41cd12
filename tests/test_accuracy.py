"""float32 means float32 accuracy."""

import numpy as np
import pytest

import fastrnn
from fastrnn import Elman
from problems import assert_as_accurate_as_pytorch, named, torch_module, torch_twin


def activate(activation, values):
    one = np.ones((1, 1), values.dtype)
    layer = Elman(one, 0 * one, activation=activation)
    return fastrnn.forward(values[None, :, None], layer, save=False).last[:, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_activations_are_within_three_units_in_the_last_place(isa, force, activation, dtype):
    if np.finfo(np.longdouble).eps >= np.finfo(dtype).eps:
        pytest.skip("there is no wider type to compare with")
    force(isa=isa)
    reach = -np.log(np.finfo(dtype).tiny) - 0.01  # Where sigmoid stops being a normal number.
    sizes = np.concatenate([np.geomspace(1e-36, reach, 100_000), np.linspace(0, 25, 200_000)])
    values = np.concatenate([sizes, -sizes]).astype(dtype)
    wide = values.astype(np.longdouble)
    exact = np.tanh(wide) if activation == "tanh" else 1 / (1 + np.exp(-wide))
    errors = np.abs(activate(activation, values) - exact) / np.spacing(np.abs(exact).astype(dtype))
    assert errors.max() <= 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_saturate_exactly(isa, force, dtype):
    force(isa=isa)
    values = np.array([-np.inf, -1e30, -800, 0, 50, 1e30, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(activate("tanh", values), [-1, -1, -1, 0, 1, 1, 1, np.nan])
    np.testing.assert_array_equal(activate("sigmoid", values), [0, 0, 0, 0.5, 1, 1, 1, np.nan])
    np.testing.assert_array_equal(activate("relu", values), np.maximum(values, 0))


@pytest.mark.parametrize(
    ("steps", "batch", "inputs", "units", "kind", "scale"),
    [
        (50, 64, 40, 128, "tanh", 1),
        (200, 1, 64, 256, "tanh", 1),
        (100, 1, 2000, 1000, "tanh", 1),
        (10, 32, 2000, 1000, "tanh", 1),
        (1, 2, 1000, 1000, "tanh", 1),
        (1000, 400, 4, 16, "tanh", 1),
        (20, 16, 30, 50, "tanh", 1e-15),
        (20, 16, 30, 50, "tanh", 10),
        (20, 16, 30, 50, "relu", 1e-15),
        (20, 16, 30, 50, "relu", 1e15),
        *(
            (*shape, kind, scale)
            for kind in ["gru", "lstm", "lstm_projected"]
            for *shape, scale in [
                (50, 16, 40, 128, 1),
                (20, 1, 900, 600, 1),
                (500, 200, 4, 16, 1),
                (20, 16, 30, 50, 1e-15),
                (20, 16, 30, 50, 10),
            ]
        ),
    ],
)
def test_error_is_at_most_four_times_pytorchs(
    isa, force, torch, steps, batch, inputs, units, kind, scale
):
    force(isa=isa)
    torch.manual_seed(0)
    rnn = torch_module(torch, kind, inputs, units, bias=scale == 1)
    problem, solve_with_torch = torch_twin(rnn, steps, batch)
    problem.x *= scale
    for array in named(state=problem.options["state"]).values():
        array *= scale
    assert_as_accurate_as_pytorch(problem.solve(), solve_with_torch(), problem.exact())

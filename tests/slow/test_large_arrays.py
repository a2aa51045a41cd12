"""Arrays and tapes of over 2^31 elements. Each test takes about 9 GB.

Inputs are zeros, which take no memory, but for the steps at their ends.
"""

from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from fastrnn import LSTM, Elman
from problems import assert_close, make_problem, named

STEPS, BATCH, WIDE = 2**18 + 2**14, 32, 256
assert (STEPS - 500) * BATCH * WIDE > 2**31


def spread(array, steps, time_axis=0):
    large = np.zeros((*array.shape[:time_axis], STEPS, *array.shape[time_axis + 1 :]), array.dtype)
    large.swapaxes(0, time_axis)[steps] = array.swapaxes(0, time_axis)
    return large


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("inputs", "units"), [(WIDE, 3), (3, WIDE)], ids=["x and dx", "y and dy"])
def test_sequences(inputs, units, batch_first):
    steps, axis = [0, 1, -3, -2, -1], int(batch_first)
    small = make_problem(LSTM.random(inputs, units, seed=0), 5, BATCH, batch_first=batch_first)
    large = replace(
        small.with_options(mask=spread(np.ones(small.x.shape[:2], bool), steps, axis)),
        x=spread(small.x, steps, axis),
        seeds=small.seeds | {"dy": spread(small.seeds["dy"], steps, axis)},
    )
    got = large.solve()
    for name in ("y", "dx"):
        counted = got[name].swapaxes(0, axis)[steps].swapaxes(0, axis)
        assert not got[name].swapaxes(0, axis)[2:-3].any()
        got[name] = counted
    assert_close(got, small.exact())


def test_a_tape():
    """The layer forgets, so a loss on the last step gives the gradients of a short call."""
    layer = Elman.random(WIDE, 16, seed=0)
    layer.w_hh *= 0.5
    small = make_problem(layer, 200, BATCH, sequences=False, state=None)
    small.seeds |= {"dy": None, "input_grad": False}
    got, want = replace(small, x=spread(small.x, slice(-200, None))).solve(), small.exact()
    assert_close(got, want)


def test_long_inference():
    layer = Elman.random(3, WIDE, seed=0)
    layer.w_hh = np.diag(np.full(WIDE, 0.5, np.float32))
    x = make_problem(layer, 200, BATCH).x
    y = fastrnn.forward(spread(x, slice(-200, None)), layer, save=False).y
    assert_close(named(y=y[-100:]), named(y=fastrnn.reference.forward(x, layer).y[-100:]))


@pytest.mark.parametrize("pack", [False, True])
def test_weights(force, pack):
    """Packed, they make a workspace as large."""
    force(pack=pack)
    small = make_problem(Elman.random(7, 1024, seed=0), 2, 2)
    x, w_ih = (
        np.zeros((*array.shape[:-1], 2**21 + 2**16), np.float32)
        for array in (small.x, small.layers.w_ih)
    )
    x[..., -7:], w_ih[-8:, -7:] = small.x, small.layers.w_ih[-8:]
    small.layers.w_ih[:-8] = 0
    y = fastrnn.forward(x, replace(small.layers, w_ih=w_ih), **small.options, save=False).y
    assert_close(named(y=y), named(y=small.exact()["y"]))

"""What the tests of the importers share."""

import numpy as np

import fastrnn
from problems import assert_close, named

T, B, I, H = 5, 2, 3, 4


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_computes(layers, x, y, final=None, **options):
    """`final` lists every array of the final state in our order: by layer, direction, h and c."""
    assert isinstance(layers, list)
    for array in fastrnn.parameters(layers):
        assert type(array) is np.ndarray
        assert array.flags.owndata
        assert array.flags.carray
    out = fastrnn.forward(x, layers, **options)
    assert_close({"y": out.y}, {"y": np.asarray(y)})
    if final is not None:
        ours = list(named(state=out.state).values())
        assert_close(named(state=ours), named(state=[np.asarray(array) for array in final]))


def types_of(layers):
    return {array.dtype.name for array in fastrnn.parameters(layers)}

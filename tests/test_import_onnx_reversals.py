"""Nodes whose input is reversed in time, against ONNX Runtime."""

import numpy as np
import pytest

from fastrnn import from_onnx
from imported import B, H, I, T, assert_computes, normal
from onnx_models import Model, X

FREE = ("T", "B", I)


def _as_tf2onnx(model, x):
    steps, batch = (model.node("Gather", model.node("Shape", x), [axis]) for axis in (0, 1))
    return model.node("ReverseSequence", x, model.node("Expand", steps, batch))


def _batch_first(model, x):
    swap = {"perm": [1, 0, 2]}
    return model.node("Transpose", model.flipped(model.node("Transpose", x, **swap), -2), **swap)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("shape", "flip"),
    [
        (FREE, Model.flipped),
        (FREE, _as_tf2onnx),
        (FREE, _batch_first),
        (FREE, lambda m, x: m.node("Squeeze", m.flipped(m.node("Unsqueeze", x, [0]), 1), [0])),
        (X.shape, lambda m, x: m.node("Gather", x, np.arange(T)[::-1])),
        (X.shape, lambda m, x: m.node("ReverseSequence", x, [T] * B)),
    ],
)
def test_a_reversal_turns_the_layers_above_it(shape, flip, direction):
    model = Model(shape)
    y = model.recurrent("LSTM", flip(model, "x"), direction=direction)
    y = model.recurrent("GRU", model.joined(y), H)
    model.check(model.recurrent("RNN", flip(model, model.joined(y)), H))


def test_a_reversal_within_the_lengths_of_the_node():
    model = Model()
    lengths = model.input("lengths", np.int64([3, T]))
    x = model.node("ReverseSequence", "x", lengths)
    y = model.recurrent("GRU", x, lengths=model.node("Cast", lengths, to=6))
    y = model.node("ReverseSequence", model.joined(y), lengths)
    assert_computes(from_onnx(model.proto(y)), X, *model.run(y), lengths=[3, T])


def test_a_reversal_before_operators_that_treat_every_step_alike():
    model, tokens, table, w = Model(), np.arange(T * B).reshape(T, B), normal(10, 6), normal(6, I)
    x = model.node("Gather", table, model.flipped(model.input("tokens", tokens)))
    x = model.node("Relu", model.node("Add", model.node("MatMul", x, w), X[0, 0]))
    y = model.flipped(model.joined(model.recurrent("GRU", x)))
    ours = np.maximum(table[tokens] @ w + X[0, 0], 0)
    assert_computes(from_onnx(model.proto(y)), ours, *model.run(y))


def _convolved(model, x):
    x = model.node("Conv", model.node("Transpose", x, perm=[1, 2, 0]), normal(I, I, 2), pads=[1, 0])
    return model.node("Transpose", x, perm=[2, 0, 1])


@pytest.mark.parametrize(
    "before",
    [
        lambda m: m.flipped("x", 1),
        lambda m: _convolved(m, m.flipped("x", -1)),
        lambda m: m.flipped(_convolved(m, m.flipped("x"))),
        lambda m: m.node("Add", "x", m.flipped(X)),
    ],
)
def test_what_leaves_the_steps_in_order(before):
    model = Model(X.shape)
    x = before(model)
    y = model.joined(model.recurrent("GRU", x))
    assert_computes(from_onnx(model.proto(y)), *model.run(x, y))


def _counted_down(model):
    """length - 1 - t, as models reverse a padded batch by hand."""
    last = model.node("Sub", model.input("lengths", np.int64([[3], [T]])), 1)
    steps = model.node("Range", 0, model.node("Gather", model.node("Shape", "x"), 0), 1)
    indices = model.node("Sub", last, model.node("Unsqueeze", steps, [1, 2]))
    return model.node(
        "GatherElements", "x", model.node("Expand", indices, model.node("Shape", "x"))
    )


@pytest.mark.parametrize(
    ("before", "options", "message"),
    [
        (lambda m: m.flipped("x"), {"direction": "bidirectional"}, "two directions"),
        (lambda m: m.flipped("x"), {"lengths": "given"}, "other steps"),
        (
            lambda m: m.node("ReverseSequence", "x", m.node("Cast", "given", to=7)),
            {},
            "other steps",
        ),
        (lambda m: m.node("ReverseSequence", "x", [3, T]), {}, "other steps"),
        (lambda m: m.node("Slice", "x", [-1], [-99], [0], [-2]), {}, "other steps"),
        (_counted_down, {}, "other steps"),
        (lambda m: _convolved(m, m.flipped("x")), {}, "every step alike"),
        (lambda m: m.node("Add", m.flipped("x"), X), {}, "every step alike"),
        (lambda m: m.node("Add", m.flipped("x"), "x"), {}, "every step alike"),
    ],
)
def test_any_other_reversal_is_refused(before, options, message):
    model = Model()
    model.input("given", np.int32([3, T]))
    model.recurrent("GRU", before(model), name="a", **options)
    model.refused(f"'a' has an input reversed by .*{message}.*extract_model", "a")


def test_a_decoder_does_not_inherit_the_reversal_from_a_state():
    model = Model()
    model.recurrent("GRU", model.flipped("x"), name="encoder")
    model.recurrent("GRU", model.node("Expand", "encoder:h", [T, 1, 1]), H, name="decoder")
    flags = [from_onnx(model.proto(), name)[0].reverse for name in ("encoder", "decoder")]
    assert flags == [True, False]

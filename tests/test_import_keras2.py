"""Keras 2 needs TensorFlow, so a module of the same name and form stands in for it."""

import sys
from types import MethodType, SimpleNamespace

import numpy as np
import pytest

from fastrnn import LSTM, forward, from_keras
from imported import B, H, I, T, assert_computes, normal

NAMES = "SimpleRNN GRU LSTM RNN Bidirectional SimpleRNNCell GRUCell LSTMCell StackedRNNCells"
NAMES += " Sequential InputLayer SpatialDropout1D Dropout"
METHODS = dict.fromkeys(["__call__", "call"], lambda _: None)
CLASSES = SimpleNamespace(
    **{name: type(name, (SimpleNamespace,), METHODS) for name in NAMES.split()}
)
ACTIVATIONS = SimpleNamespace(tanh=object(), sigmoid=object())
WEIGHTS = {"kernel": normal(I, 4 * H), "recurrent_kernel": normal(H, 4 * H), "bias": normal(4 * H)}


@pytest.fixture(autouse=True)
def tf_keras(monkeypatch):
    module = SimpleNamespace(layers=CLASSES, models=CLASSES, activations=ACTIVATIONS)
    monkeypatch.setitem(sys.modules, "tf_keras", module)


def lstm(time_major=False, gate=ACTIVATIONS.sigmoid):
    variables = {name: SimpleNamespace(numpy=array.copy) for name, array in WEIGHTS.items()}
    functions = {"activation": ACTIVATIONS.tanh, "recurrent_activation": gate}
    cell = CLASSES.LSTMCell(built=True, use_bias=True, **functions, **variables)
    return CLASSES.LSTM(cell=cell, go_backwards=False, return_sequences=True, time_major=time_major)


def test_a_model_that_has_been_saved():
    layer, x = lstm(), normal(T, B, I)
    layer.call = MethodType(CLASSES.LSTM.call, layer)  # Writing a SavedModel leaves this behind.
    model = CLASSES.Sequential(layers=[CLASSES.Dropout(), layer])
    y = forward(x, LSTM(*(array.T for array in WEIGHTS.values()))).y
    assert_computes(from_keras(model), x, y)


def test_refusals():
    with pytest.raises(ValueError, match="differ in time_major"):
        from_keras([lstm(), lstm(time_major=True)])
    with pytest.raises(ValueError, match="recurrent_activation=sign"):
        from_keras(lstm(gate=np.sign))
    with pytest.raises(TypeError, match=r"LSTM from test_import_keras2; .* keras or tf_keras"):
        from_keras(type("LSTM", (), {})())

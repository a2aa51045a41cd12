import os

import numpy as np
import pytest

import fastrnn
from fastrnn import from_keras
from imported import B, H, I, T, assert_computes, normal, types_of

os.environ.setdefault("KERAS_BACKEND", "jax")
keras = pytest.importorskip("keras")
pytestmark = pytest.mark.filterwarnings("ignore:.*with a mask attached")
L = keras.layers
X = normal(B, T, I)
FULL = {"return_sequences": True, "return_state": True}


def built(layer, shape=X.shape):
    """With random biases too: Keras's own are constant, and would hide a wrong gate order."""
    layer.build(shape)
    layer.set_weights([normal(*w.shape, seed=n) / 2 for n, w in enumerate(layer.weights)])
    return layer


def sequential(*layers):
    return built(keras.Sequential(layers))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[("SimpleRNN", {"activation": name}) for name in ("tanh", "relu", "sigmoid", None)],
        ("SimpleRNN", {"use_bias": False, "go_backwards": True}),
        ("GRU", {}),
        ("GRU", {"reset_after": False, "go_backwards": True}),
        ("GRU", {"use_bias": False}),
        ("LSTM", {"dropout": 0.5, "recurrent_dropout": 0.5}),
        ("LSTM", {"use_bias": False, "go_backwards": True}),
    ],
    ids=str,
)
def test_layers(name, options):
    layer = built(getattr(L, name)(H, **FULL, **options))
    state = [normal(B, H, seed=n) for n in range(1 + (name == "LSTM"))]
    y, *final = layer(X, initial_state=state)
    y = np.flip(y, 1) if layer.go_backwards else y
    given = [state if name == "LSTM" else state[0]]
    assert_computes(from_keras(layer), X, y, final, state=given, batch_first=True)


def test_bidirectional_with_unlike_halves_and_a_mask():
    backward = L.GRU(6, go_backwards=True, **FULL)
    layer = built(L.Bidirectional(L.LSTM(H, **FULL), backward_layer=backward))
    mask = np.array([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]], bool)
    y, *final = layer(X, mask=mask)
    assert_computes(from_keras(layer), X, y, final, mask=mask, batch_first=True)


def test_stacked_cells():
    layer = built(L.RNN([L.GRUCell(H), L.LSTMCell(6), L.SimpleRNNCell(2)], **FULL))
    y, *final = layer(X)
    for part in layer, layer.cell, layer.cell.cells:
        assert_computes(from_keras(part), X, y, keras.tree.flatten(final), batch_first=True)


def test_a_sequential_model_or_its_layers():
    model = sequential(
        L.Bidirectional(L.GRU(H, return_sequences=True)),
        L.Dropout(0.5),
        L.SpatialDropout1D(0.5),
        keras.Sequential([L.RNN(L.LSTMCell(6), return_sequences=True)]),
    )
    y = model(X)
    for part in model, model.layers:
        assert_computes(from_keras(part), X, y, batch_first=True)


@pytest.mark.parametrize("second", [False, True])
def test_go_backwards_flips_time_for_the_layers_above(second):
    flags = True, second, False
    model = sequential(*[L.SimpleRNN(H, go_backwards=f, return_sequences=True) for f in flags])
    y = model(X) if second else np.flip(model(X), 1)
    assert_computes(from_keras(model), X, y, batch_first=True)


@pytest.mark.parametrize(
    ("policy", "kept"),
    [("float16", "float16"), ("bfloat16", "bfloat16"), ("mixed_float16", "float32")],
)
def test_types_are_kept(policy, kept):
    layer = built(L.GRU(H, dtype=policy, recurrent_initializer="zeros"))
    layers = from_keras(layer)
    assert types_of(layers) == {kept}
    last = fastrnn.forward(X, layers, batch_first=True).last
    np.testing.assert_allclose(np.float32(last), np.float32(layer(X)), atol=0.02)


class Doubled(L.GRUCell):
    def call(self, inputs, states, training=False):
        return super().call(2 * inputs, states)


class Warm(L.LSTM):
    def get_initial_state(self, batch_size):
        return [keras.ops.ones((batch_size, H))] * 2


def tanh(x):
    return 1.7159 * keras.ops.tanh(x)


def _gru(**options):
    return L.GRU(H, return_sequences=True, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.SimpleRNN(H, activation="elu"), "activation=elu"),
        (lambda: L.SimpleRNN(H, activation=tanh), "activation=tanh.*from keras.activations"),
        (lambda: L.LSTM(H, activation="relu"), "activation=relu"),
        (lambda: _gru(recurrent_activation="hard_sigmoid"), "recurrent_activation=hard_sigmoid"),
        (lambda: L.Bidirectional(_gru(), merge_mode="sum"), "merge_mode='sum'"),
        (lambda: L.Bidirectional(_gru(), merge_mode=None), "merge_mode=None"),
        (
            lambda: L.Bidirectional(_gru(go_backwards=True), backward_layer=_gru()),
            "forward_layer has go_backwards=True",
        ),
        (lambda: L.Bidirectional(L.RNN([L.GRUCell(H), L.GRUCell(H)])), "StackedRNNCells inside"),
        (lambda: L.RNN(Doubled(H)), r"the cell of layer has its own call\(\)"),
        (lambda: Warm(H), r"its own get_initial_state\(\)"),
        (
            lambda: keras.Sequential([_gru(go_backwards=True), L.Bidirectional(_gru())]),
            r"layers\[1\] has an input flipped by go_backwards",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        from_keras(built(make()))


def test_what_is_not_a_built_recurrent_stack():
    with pytest.raises(ValueError, match="layer is not built"):
        from_keras(L.LSTM(H))
    with pytest.raises(ValueError, match=r"layer\[0\] has return_sequences=False"):
        from_keras([built(L.GRU(I)), built(L.GRU(H))])
    with pytest.raises(TypeError, match=r"layer.layers\[0\] is of type Masking"):
        from_keras(sequential(L.Masking(), _gru()))
    with pytest.raises(ValueError, match=r"its own call\(\)"):
        from_keras(L.ConvLSTM1D(H, 1))

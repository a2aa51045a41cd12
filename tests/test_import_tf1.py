"""Against the equations of tf.nn.rnn_cell, in its own layout and with its own (c, h) order."""

import numpy as np
import pytest

from fastrnn import Bidirectional, from_tf1
from imported import B, H, I, T, assert_computes, normal, types_of

X = normal(B, T, I)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def basic_rnn_cell(x, state, kernel, bias=0, activation="tanh"):
    sums = np.hstack([x, state[0]]) @ kernel + bias
    return [np.tanh(sums) if activation == "tanh" else np.maximum(sums, 0)]


def gru_cell(x, state, kernel, bias, candidate_kernel, candidate_bias):
    r, u = np.hsplit(sigmoid(np.hstack([x, state[0]]) @ kernel + bias), 2)
    c = np.tanh(np.hstack([x, r * state[0]]) @ candidate_kernel + candidate_bias)
    return [u * state[0] + (1 - u) * c]


def lstm_cell(x, state, kernel, bias=0, forget_bias=1.0, projection_kernel=None):
    c, h = state
    i, j, f, o = np.hsplit(np.hstack([x, h]) @ kernel + bias, 4)
    c = c * sigmoid(f + forget_bias) + sigmoid(i) * np.tanh(j)
    h = np.tanh(c) * sigmoid(o)
    return [c, h if projection_kernel is None else h @ projection_kernel]


def dynamic_rnn(cell, variables, x, state):
    step, outputs = {"rnn": basic_rnn_cell, "gru": gru_cell, "lstm": lstm_cell}[cell], []
    for t in range(x.shape[1]):
        state = step(x[:, t], state, **variables)
        outputs.append(state[-1])
    return np.stack(outputs, 1), state


def gru_variables(inputs, seed=0):
    return {
        "kernel": normal(inputs + H, 2 * H, seed=seed),
        "bias": normal(2 * H, seed=seed),
        "candidate_kernel": normal(inputs + H, H, seed=seed),
        "candidate_bias": normal(H, seed=seed),
    }


RNN = {"kernel": normal(I + H, H), "bias": normal(H)}
LSTM = {"kernel": normal(I + H, 4 * H), "bias": normal(4 * H)}
PROJECTED = LSTM | {"kernel": normal(I + 2, 4 * H), "projection_kernel": normal(H, 2)}


@pytest.mark.parametrize(
    ("cell", "variables", "widths"),
    [
        ("rnn", RNN, [H]),
        ("rnn", {"kernel": RNN["kernel"], "activation": "relu"}, [H]),
        ("gru", gru_variables(I), [H]),
        ("lstm", LSTM, [H, H]),
        ("lstm", LSTM | {"forget_bias": 0.0}, [H, H]),
        ("lstm", {"kernel": LSTM["kernel"], "forget_bias": 2.5}, [H, H]),
        ("lstm", PROJECTED, [H, 2]),
    ],
)
def test_cells(cell, variables, widths):
    state = [normal(B, width, seed=n) for n, width in enumerate(widths)]
    y, final = dynamic_rnn(cell, variables, X, state)
    given = [state[::-1] if cell == "lstm" else state[0]]
    layers = from_tf1(**variables, cell=cell)
    assert_computes(layers, X, y, final[::-1], state=given, batch_first=True)


def test_stacked_and_bidirectional():
    forward, backward, top = gru_variables(I), gru_variables(I, 1), gru_variables(2 * H)

    def run(variables, x):
        return dynamic_rnn("gru", variables, x, [np.zeros((B, H))])[0]

    reversed_y = run(backward, X[:, ::-1])[:, ::-1]
    layers = from_tf1(**backward, cell="gru", reverse=True)
    assert_computes(layers, X, reversed_y, batch_first=True)
    layers = [
        Bidirectional(*from_tf1(**forward, cell="gru"), *layers),
        *from_tf1(**top, cell="gru"),
    ]
    assert_computes(layers, X, run(top, np.dstack([run(forward, X), reversed_y])), batch_first=True)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_types_are_kept(dtype):
    variables = {name: array.astype(dtype) for name, array in PROJECTED.items()}
    assert types_of(from_tf1(**variables, cell="lstm")) == {dtype}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"use_peepholes": True}, "use_peepholes=True"),
        ({"cell_clip": 3.0}, "cell_clip=3.0"),
        ({"proj_clip": 3.0}, "proj_clip=3.0"),
        ({"activation": "relu"}, "activation='relu'"),
        (RNN | {"cell": "rnn", "activation": "elu"}, "activation is 'elu'"),
        ({"cell": "peephole"}, "cell is 'peephole'"),
        ({"cell": "rnn"}, r"kernel has shape \[7, 16\].*cell='rnn'"),
        ({"cell": "rnn", "forget_bias": 0.0}, "forget_bias was given with cell='rnn'"),
        ({"candidate_kernel": RNN["kernel"]}, "candidate_kernel was given with cell='lstm'"),
        (gru_variables(I) | {"cell": "gru", "candidate_kernel": None}, "candidate_kernel is None"),
        (gru_variables(I) | {"cell": "gru", "candidate_bias": None}, "candidate_bias is None"),
        ({"kernel": LSTM["kernel"].T}, r"kernel has shape \[16, 7\]"),
        ({"kernel": np.ones((7, 16), int)}, "kernel has type int"),
        ({"bias": normal(H)}, r"bias has shape \[4\]; expected \[16\]"),
        ({"projection_kernel": normal(2, H)}, r"projection_kernel has shape \[2, 4\]"),
        ({"forget_bias": None}, "forget_bias is None"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_tf1(**LSTM | {"cell": "lstm"} | arguments)

"""The seeded problems of `fastrnn check`, and drawn ones and PyTorch's twins besides.

The tests, and the scripts that they run, take the imported names from here too.
"""

# ruff: noqa: F401

import itertools
import subprocess
import sys
import textwrap
from unittest import mock

import numpy as np

import fastrnn
from fastrnn import GRU, LSTM, Bidirectional, Elman, reference
from fastrnn._commands.check.comparison import assert_identical, compare
from fastrnn._commands.check.problems import (
    ACTIVATIONS,
    GATED,
    KINDS,
    Problem,
    convert,
    make_problem,
    mixed_stack,
    named,
    random_cell,
    random_state,
    width,
)

TORCH_KINDS = ["tanh", "relu", "gru", "lstm", "lstm_projected"]
MOST_CANCELLATION = 2**10


def relative_error(array, exact):
    return np.linalg.norm(array.astype(float) - exact) / np.linalg.norm(exact)


def assert_close(got, want):
    """Each element is within a few roundings of the terms that its array was summed from.

    Those terms are about 1, and a narrow layer's sums can all cancel to far less. But they count
    as at most MOST_CANCELLATION times the array's largest element, so that a small array is held
    to its own size: in float32, to 64 * 2**-23 * 2**10 of it, which is under 1%.
    """
    assert got.keys() == want.keys()
    for name, array in got.items():
        terms = 0  # A half type has float32 sums, whose cancellation its own roundings cover.
        if array.itemsize > 2:
            terms = min(1, MOST_CANCELLATION * float(np.abs(want[name]).max(initial=0)))
            limits = np.finfo(array.dtype)
            terms = max(terms, float(limits.tiny / limits.eps))  # Subnormals may be flushed.
        compare({name: array}, {name: want[name]}, least_scale=terms)


def assert_as_accurate_as_pytorch(got, theirs, exact):
    """At most four times PyTorch's float32 error, or two roundings."""
    for name, array in got.items():
        allowed = max(4 * relative_error(theirs[name], exact[name]), 2 * np.finfo(np.float32).eps)
        assert relative_error(array, exact[name]) <= allowed, name


def _draw_layers(rng, size, dtype):
    def layer(inputs, reverse):
        options = {"reverse": reverse, "bias": rng.random() < 0.8}
        cell = random_cell(str(rng.choice(KINDS)), inputs, size(), dtype=dtype, seed=rng, **options)
        cell.w_hh *= 0.9  # A single unit must not hold on to its rounding errors for ever.
        return cell

    levels, inputs = [], size()
    for _ in range(rng.integers(1, 5)):
        if rng.random() < 0.3:
            levels.append(Bidirectional(layer(inputs, False), layer(inputs, rng.random() < 0.5)))
        else:
            levels.append(layer(inputs, rng.random() < 0.3))
        inputs = width(levels[-1])
    return levels[0] if len(levels) == 1 and rng.random() < 0.5 else levels


def _draw(rng, dtype, widest, longest, most_sequences):
    def log_uniform(most):
        return int(np.exp(rng.uniform(0, np.log(most + 1))))

    steps, batch = log_uniform(longest), log_uniform(most_sequences)
    layers = _draw_layers(rng, lambda: log_uniform(widest), dtype)
    options = {"batch_first": rng.random() < 0.3}
    axes = (batch, steps) if options["batch_first"] else (steps, batch)
    options["state"] = random_state(rng, layers, batch, dtype, missing=0.25)
    if (kind := rng.random()) < 0.4:
        options["lengths"] = rng.integers(0, steps + 1, batch)
    elif kind < 0.7:
        options["mask"] = rng.random(axes) < rng.random()
    if rng.random() < 0.4:
        options["reset"] = rng.random(axes) < rng.random() ** 2
    if rng.random() < 0.3:
        options["recurrent_dropout"] = 0.1
    if rng.random() < 0.3 and isinstance(layers, list) and len(layers) > 1:
        options["dropout"] = 0.3
    problem = make_problem(layers, steps, batch, rng, **options)
    problem.options["seed"] = int(rng.integers(2**64, dtype=np.uint64))
    if rng.random() < 0.2:
        problem.options["sequences"], problem.seeds["dy"] = False, None
    else:
        dropped = str(rng.choice(["dy", "dlast", "dstate", "input_grad"]))
        problem.seeds[dropped] = False if dropped == "input_grad" else None
    return problem


def draw_problem(seed, dtype=np.float32, widest=100, longest=24, most_sequences=30):
    """A problem with any mix of features, and its exact results.

    Problems with a relu input next to zero are drawn again: rounding would decide their gradient.
    """
    for attempt in itertools.count():
        rng = np.random.default_rng([seed, attempt])
        problem, margins = _draw(rng, dtype, widest, longest, most_sequences), [1]

        def watched_relu(z, margins=margins):
            margins.append(np.abs(z[z != 0]).min(initial=1))
            return np.maximum(z, 0)

        with mock.patch.dict(reference.cells.ACTIVATE, relu=watched_relu):
            exact = problem.exact()
        if min(margins) > 1e-5:
            return problem, exact


def torch_twin(rnn, steps, batch, lengths=None):
    """A problem with the weights of a torch.nn.RNN, GRU or LSTM, and PyTorch's solver for it."""
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    def cell(w_ih, w_hh, *rest):
        if rnn.mode == "LSTM":
            return LSTM(w_ih, w_hh, *(rest if rnn.bias else (None, None, *rest)))
        if rnn.mode == "GRU":
            return GRU(w_ih, w_hh, *rest)
        return Elman(w_ih, w_hh, *rest, activation=rnn.nonlinearity)

    cells = [cell(*(array.detach().numpy() for array in arrays)) for arrays in rnn.all_weights]
    layers = list(map(Bidirectional, cells[0::2], cells[1::2])) if rnn.bidirectional else cells
    problem = make_problem(layers, steps, batch, lengths=lengths)
    del problem.seeds["dlast"]
    parts = 1 + (rnn.mode == "LSTM")

    def stacked(state):
        flat = list(named(h=state).values())
        return [torch.tensor(np.stack(flat[part::parts])) for part in range(parts)]

    def nested(tensors):
        arrays = [tensor.detach().numpy() for tensor in tensors]
        state = list(zip(*arrays, strict=True)) if parts == 2 else [*arrays[0]]
        return list(zip(state[0::2], state[1::2], strict=True)) if rnn.bidirectional else state

    def solve():
        x = torch.tensor(problem.x, requires_grad=True)
        initial = [part.requires_grad_() for part in stacked(problem.options["state"])]
        given = pack_padded_sequence(x, lengths, enforce_sorted=False) if lengths else x
        y, final = rnn(given, initial if parts == 2 else initial[0])
        y, final = pad_packed_sequence(y)[0] if lengths else y, final if parts == 2 else [final]
        seeds = [torch.tensor(problem.seeds["dy"]), *stacked(problem.seeds["dstate"])]
        dx, *rest = torch.autograd.grad([y, *final], [x, *initial, *rnn.parameters()], seeds)
        return named(
            y=y.detach().numpy(),
            last=np.hstack(final[0].detach().numpy()[-1 - rnn.bidirectional :]),
            state=nested(final),
            dx=dx.numpy(),
            dstate=nested(rest[:parts]),
            dweights=[gradient.numpy() for gradient in rest[parts:]],
        )

    return problem, solve


def torch_module(torch, kind, inputs, outputs, *arguments, **options):
    """PyTorch's module for a kind of cell, sized as `random_cell` does."""
    if kind == "lstm_projected":
        return torch.nn.LSTM(inputs, outputs + 3, *arguments, proj_size=outputs, **options)
    if kind in ("gru", "lstm"):
        return getattr(torch.nn, kind.upper())(inputs, outputs, *arguments, **options)
    return torch.nn.RNN(inputs, outputs, *arguments, nonlinearity=kind, **options)


def run_python(script, **options):
    """Runs a script in a new interpreter and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout

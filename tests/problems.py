"""Seeded problems, and the element-by-element comparison of their results."""

import itertools
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np

import fastrnn
from fastrnn import Bidirectional, Elman, reference

ACTIVATIONS = ["tanh", "relu", "sigmoid", "identity"]


@dataclass
class Problem:
    x: object
    layers: object
    options: dict = field(default_factory=dict)  # For forward.
    seeds: dict = field(default_factory=dict)  # For backward.

    def solve(self, module=fastrnn):
        """Every result of a forward and a backward pass, by name."""
        out = module.forward(self.x, self.layers, **self.options)
        grads = module.backward(out, **self.seeds)
        return named(
            y=out.y,
            last=out.last,
            state=out.state,
            dx=grads.x,
            dstate=grads.state,
            dweights=fastrnn.parameters(grads.layers),
        )

    def exact(self):
        layers = fastrnn.map_arrays(lambda array: np.asarray(array, np.float64), self.layers)
        return replace(self, layers=layers).solve(reference)

    def with_options(self, **options):
        return replace(self, options=self.options | options)


def named(**trees):
    flat = {}
    for name, tree in trees.items():
        if isinstance(tree, list | tuple):
            flat |= named(**{f"{name}[{i}]": item for i, item in enumerate(tree)})
        elif tree is not None:
            flat[name] = tree
    return flat


def convert(tree, f):
    if isinstance(tree, dict):
        return {key: convert(value, f) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [convert(item, f) for item in tree]
    return f(tree) if isinstance(tree, np.ndarray) else tree


def relative_error(array, exact):
    return np.linalg.norm(array.astype(float) - exact) / np.linalg.norm(exact)


def assert_close(got, want):
    """No element may be off by more than 64 roundings of its array's largest. NaN fails.

    A sum can cancel to far less than its terms, which are about 1 in these problems.
    """
    assert got.keys() == want.keys()
    for name, array in got.items():
        assert array.shape == want[name].shape, name
        bound = 64 * np.finfo(array.dtype).eps * np.abs(want[name]).max(initial=1)
        np.testing.assert_allclose(array, want[name], 0, bound, equal_nan=False, err_msg=name)


def assert_as_accurate_as_pytorch(got, theirs, exact):
    """At most four times PyTorch's float32 error, or two roundings."""
    for name, array in got.items():
        allowed = max(4 * relative_error(theirs[name], exact[name]), 2 * np.finfo(np.float32).eps)
        assert relative_error(array, exact[name]) <= allowed, name


def assert_identical(got, want):
    assert got.keys() == want.keys()
    for name, array in got.items():
        assert np.isfinite(want[name]).all(), name
        np.testing.assert_array_equal(array, want[name], err_msg=name, strict=True)


def width(level):
    if isinstance(level, Bidirectional):
        return width(level.forward) + width(level.backward)
    return len(level.w_hh)


def random_state(rng, layers, batch, dtype, missing=0.0):
    if rng.random() < missing:
        return None
    if isinstance(layers, Elman):
        return rng.standard_normal((batch, width(layers))).astype(dtype)
    parts = (layers.forward, layers.backward) if isinstance(layers, Bidirectional) else layers
    return [random_state(rng, part, batch, dtype, missing) for part in parts]


def make_problem(layers, steps, batch, seed=0, **options):
    """A problem with a given state, and a gradient for every output."""
    rng = np.random.default_rng(seed)
    first = fastrnn.parameters(layers)[0]
    outputs = width(layers[-1] if isinstance(layers, list) else layers)
    axes = (batch, steps) if options.get("batch_first") else (steps, batch)

    def normal(*shape):
        return rng.standard_normal(shape).astype(first.dtype)

    options.setdefault("state", random_state(rng, layers, batch, first.dtype))
    seeds = {
        "dy": normal(*axes, outputs),
        "dlast": normal(batch, outputs),
        "dstate": random_state(rng, layers, batch, first.dtype),
    }
    return Problem(normal(*axes, first.shape[1]), layers, options, seeds)


def mixed_stack(dtype=np.float32):
    """Chained layers, a change of direction and a bidirectional level, all of odd widths."""

    def layer(inputs, units, **options):
        return Elman.random(inputs, units, dtype=dtype, seed=units, **options)

    return [
        layer(5, 37),
        layer(37, 18, activation="sigmoid"),
        Bidirectional(layer(18, 21), layer(18, 35, activation="identity")),
        layer(56, 9, reverse=True),
    ]


def _draw_layers(rng, size, dtype):
    def layer(inputs, reverse):
        activation, bias = str(rng.choice(ACTIVATIONS)), rng.random() < 0.8
        options = {"activation": activation, "reverse": reverse, "bias": bias}
        cell = Elman.random(inputs, size(), dtype=dtype, seed=rng, **options)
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
    problem = make_problem(layers, steps, batch, rng, **options)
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

        with mock.patch.dict(reference._ACTIVATE, relu=watched_relu):
            exact = problem.exact()
        if min(margins) > 1e-5:
            return problem, exact


def torch_twin(rnn, steps, batch, lengths=None):
    """A problem with the weights of a torch.nn.RNN, and a function that solves it with PyTorch."""
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    cells = [
        Elman(*(array.detach().numpy() for array in arrays), activation=rnn.nonlinearity)
        for arrays in rnn.all_weights
    ]
    layers = list(map(Bidirectional, cells[0::2], cells[1::2])) if rnn.bidirectional else cells
    problem = make_problem(layers, steps, batch, lengths=lengths)
    del problem.seeds["dlast"]

    def stacked(state):
        return torch.tensor(np.stack(list(named(h=state).values())))

    def nested(state):
        state = state.detach().numpy()
        return list(zip(state[0::2], state[1::2], strict=True)) if rnn.bidirectional else [*state]

    def solve():
        x = torch.tensor(problem.x, requires_grad=True)
        h0 = stacked(problem.options["state"]).requires_grad_()
        y, h = rnn(pack_padded_sequence(x, lengths, enforce_sorted=False) if lengths else x, h0)
        y = pad_packed_sequence(y)[0] if lengths else y
        seeds = [torch.tensor(problem.seeds["dy"]), stacked(problem.seeds["dstate"])]
        dx, dh0, *dweights = torch.autograd.grad([y, h], [x, h0, *rnn.parameters()], seeds)
        return named(
            y=y.detach().numpy(),
            last=np.hstack(h.detach().numpy()[-1 - rnn.bidirectional :]),
            state=nested(h),
            dx=dx.numpy(),
            dstate=nested(dh0),
            dweights=[gradient.numpy() for gradient in dweights],
        )

    return problem, solve


def run_python(script, **options):
    """Runs a script in a new interpreter and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout

"""Seeded problems, which the kernels and the reference can both solve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ... import _api, reference
from ..._layers import ACTIVATIONS, GRU, LSTM, Array, Bidirectional, Cell, Elman
from ..._stack import map_arrays, parameters

GATED = ["gru", "gru_reset_before", "lstm", "lstm_projected"]
KINDS = [*ACTIVATIONS, *GATED]


@dataclass
class Problem:
    x: Array
    layers: Any
    options: dict[str, Any] = field(default_factory=dict)  # For forward.
    seeds: dict[str, Any] = field(default_factory=dict)  # For backward.

    def solve(self, module: Any = _api) -> dict[str, Array]:
        """Every result of a forward and a backward pass, by name."""
        out = module.forward(self.x, self.layers, **self.options)
        grads = module.backward(out, **self.seeds)
        return named(
            y=out.y,
            last=out.last,
            state=out.state,
            dx=grads.x,
            dstate=grads.state,
            dweights=parameters(grads.layers),
        )

    def infer(self) -> dict[str, Array]:
        out = _api.forward(self.x, self.layers, **self.options, save=False)
        return named(y=out.y, last=out.last, state=out.state)

    def exact(self) -> dict[str, Array]:
        layers = map_arrays(lambda array: np.asarray(array, np.float64), self.layers)
        return replace(self, layers=layers).solve(reference)

    def with_options(self, **options: Any) -> Problem:
        return replace(self, options=self.options | options)

    def converted(self, f: Callable[[Any], Array]) -> Problem:
        """The same problem with `f` applied to each of its NumPy arrays."""
        x, options, seeds = convert([self.x, self.options, self.seeds], f)
        return Problem(x, map_arrays(f, self.layers), options, seeds)


def named(**trees: Any) -> dict[str, Array]:
    flat: dict[str, Array] = {}
    for name, tree in trees.items():
        if isinstance(tree, list | tuple):
            flat |= named(**{f"{name}[{i}]": item for i, item in enumerate(tree)})
        elif tree is not None:
            flat[name] = tree
    return flat


def convert(tree: Any, f: Callable[[Any], Array]) -> Any:
    if isinstance(tree, dict):
        return {key: convert(value, f) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [convert(item, f) for item in tree]
    return f(tree) if isinstance(tree, np.ndarray) else tree


def random_cell(kind: Any, inputs: int, outputs: int, **options: Any) -> Any:
    """A layer of any kind. One that projects has three more units than outputs."""
    if kind == "lstm_projected":
        return LSTM.random(inputs, outputs + 3, proj_size=outputs, **options)
    if kind == "lstm":
        return LSTM.random(inputs, outputs, **options)
    if kind in GATED:
        return GRU.random(inputs, outputs, reset_after=kind == "gru", **options)
    return Elman.random(inputs, outputs, activation=kind, **options)


def layer_of(kind: str, inputs: int, units: int, dtype: Any = np.float64, **options: Any) -> Any:
    """By default in float64, so that a trial in any type gets weights with all their digits."""
    return random_cell(kind, inputs, units, dtype=dtype, seed=units, **options)


def width(level: Any) -> int:
    if isinstance(level, Bidirectional):
        return width(level.forward) + width(level.backward)
    return int(level.w_hh.shape[1])


def random_state(
    rng: np.random.Generator, layers: Any, batch: int, dtype: Any, missing: float = 0.0
) -> Any:
    if rng.random() < missing:
        return None
    if isinstance(layers, LSTM):
        return [
            None if rng.random() < missing else rng.standard_normal((batch, size)).astype(dtype)
            for size in (width(layers), len(layers.w_hh) // 4)
        ]
    if isinstance(layers, Cell):
        return rng.standard_normal((batch, width(layers))).astype(dtype)
    parts = (layers.forward, layers.backward) if isinstance(layers, Bidirectional) else layers
    return [random_state(rng, part, batch, dtype, missing) for part in parts]


def make_problem(layers: Any, steps: int, batch: int, seed: Any = 0, **options: Any) -> Problem:
    """A problem with a given state, and a gradient for every output."""
    rng = np.random.default_rng(seed)
    first = parameters(layers)[0]
    outputs = width(layers[-1] if isinstance(layers, list) else layers)
    axes = (batch, steps) if options.get("batch_first") else (steps, batch)

    def normal(*shape: int) -> Array:
        return rng.standard_normal(shape).astype(first.dtype)

    options.setdefault("state", random_state(rng, layers, batch, first.dtype))
    seeds = {
        "dy": normal(*axes, outputs),
        "dlast": normal(batch, outputs),
        "dstate": random_state(rng, layers, batch, first.dtype),
    }
    return Problem(normal(*axes, first.shape[1]), layers, options, seeds)


def ragged_problem(layers: Any, steps: int, batch: int) -> Problem:
    """Its lengths fall from every step to none, and then start again."""
    return make_problem(layers, steps, batch, lengths=steps - np.arange(batch) % (steps + 1))


def general_problem(layers: Any, steps: int, batch: int) -> Problem:
    """It has holes, resets and dropout. The first sequence runs through every step uncut."""
    rng = np.random.default_rng(1)
    mask, reset = rng.random((steps, batch)) < 0.7, rng.random((steps, batch)) < 0.2
    mask[:, 0], reset[:, 0] = True, False
    between_layers = 0.2 if isinstance(layers, list) else 0
    problem = make_problem(layers, steps, batch, mask=mask, reset=reset)
    return problem.with_options(dropout=between_layers, recurrent_dropout=0.1, seed=0)


def mixed_stack(dtype: Any = np.float32) -> list[Any]:
    """Every cell, chained layers, a change of direction and a bidirectional level, all odd."""
    layer = partial(layer_of, dtype=dtype)
    return [
        layer("tanh", 5, 37),
        layer("sigmoid", 37, 18),
        Bidirectional(layer("gru", 18, 21), layer("lstm", 18, 35)),
        layer("lstm_projected", 56, 19, reverse=True),
        Bidirectional(layer("identity", 19, 6), layer("gru_reset_before", 19, 17)),
        layer("tanh", 23, 9, reverse=True),
    ]

"""A compiled lax.scan, with the input product hoisted out of it. No half types."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn import sigmoid

from ... import parameters
from ..contender import Contender
from ..workloads import Problem


def contenders(problem: Problem, threads: int, skips_padding: bool) -> Iterator[Contender]:
    """JAX has no thread setting: it uses the cores that the process may run on."""
    w = problem.workload
    if w.is_half or w.precision:
        return
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", w.dtype == "float64")
    activate = jax.nn.relu if w.activation == "relu" else jnp.tanh
    counts = jnp.asarray(problem.counts[..., None]) if skips_padding else None

    def direction(x: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any, reverse: bool) -> Any:
        def elman(sums: Any, h: Any) -> tuple[Any, ...]:
            return (activate(sums + h @ w_hh),)

        def gru(sums: Any, h: Any) -> tuple[Any, ...]:
            x_r, x_z, x_n = jnp.split(sums, 3, axis=-1)
            h_r, h_z, h_n = jnp.split(h @ w_hh + b_hh, 3, axis=-1)
            n = jnp.tanh(x_n + sigmoid(x_r + h_r) * h_n)
            return (n + sigmoid(x_z + h_z) * (h - n),)

        def lstm(sums: Any, h: Any, c: Any) -> tuple[Any, ...]:
            i, f, g, o = jnp.split(sums + h @ w_hh, 4, axis=-1)
            c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
            return sigmoid(o) * jnp.tanh(c), c

        cells: dict[str, Any] = {"elman": elman, "gru": gru, "lstm": lstm}

        def step(state: Any, given: Any) -> Any:
            sums, counted = given
            new = cells[w.cell](sums, *state)
            if counted is None:
                return new, new[0]
            return jax.tree.map(partial(jnp.where, counted), new, state), jnp.where(
                counted, new[0], 0
            )

        zeros = (jnp.zeros((w.batch, w.units), w.dtype),) * (2 if w.cell == "lstm" else 1)
        bias = b_ih if w.cell == "gru" else b_ih + b_hh
        return jax.lax.scan(step, zeros, (x @ w_ih + bias, counts), reverse=reverse)[1]

    def network(x: Any, weights: Any) -> Any:
        x = problem.swap_if_batch_first(x)
        for level in weights:
            outputs = [direction(x, *cell, index == 1) for index, cell in enumerate(level)]  # type: ignore[call-arg]
            x = jnp.concatenate(outputs, axis=-1)
        return problem.swap_if_batch_first(x)

    weights = [
        [[jnp.asarray(array.T) for array in parameters(cell)] for cell in level]
        for level in problem.cells
    ]
    x, dy = jnp.asarray(problem.x), jnp.asarray(problem.dy)
    infer = jax.jit(network)
    train = jax.jit(lambda x, weights, dy: jax.vjp(network, x, weights)[1](dy))

    def run_train() -> Any:
        gradients = train(x, weights, dy)
        gradients[0].block_until_ready()  # One computation makes them all.
        return gradients

    name = "JAX masked" if skips_padding else "JAX"
    yield Contender(
        name,
        "infer",
        lambda: [infer(x, weights).block_until_ready()],
        list,
        skips_padding,
        prepare=lambda: infer.lower(x, weights).compile(),
    )
    yield Contender(
        name,
        "train",
        run_train,
        lambda gradients: [gradients[0], *(leaf.T for leaf in jax.tree.leaves(gradients[1]))],
        skips_padding,
        prepare=lambda: train.lower(x, weights, dy).compile(),
    )

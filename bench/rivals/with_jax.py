"""A compiled lax.scan, with the input product hoisted out of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from ... import parameters
from ..contender import Contender
from ..workloads import Problem


def contenders(problem: Problem, threads: int, skips_padding: bool) -> Iterator[Contender]:
    """JAX has no thread setting: it uses the cores that the process may run on."""
    w = problem.workload
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", w.dtype == "float64")
    activate = jax.nn.relu if w.activation == "relu" else jnp.tanh
    counts = jnp.asarray(problem.counts[..., None]) if skips_padding else None

    def direction(x: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any, reverse: bool) -> Any:
        def step(h: Any, given: Any) -> Any:
            sums, counted = given
            new = activate(sums + h @ w_hh)
            if counted is None:
                return new, new
            return jnp.where(counted, new, h), jnp.where(counted, new, 0)

        zeros = jnp.zeros((w.batch, w.units), w.dtype)
        return jax.lax.scan(step, zeros, (x @ w_ih + (b_ih + b_hh), counts), reverse=reverse)[1]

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
        name, "infer", lambda: [infer(x, weights).block_until_ready()], list, skips_padding
    )
    yield Contender(
        name,
        "train",
        run_train,
        lambda gradients: [gradients[0], *(leaf.T for leaf in jax.tree.leaves(gradients[1]))],
        skips_padding,
    )

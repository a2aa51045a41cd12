"""Workloads drawn from a seed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .workloads import Api, LengthKind, Workload

_MOST_FLOPS = 50e9


class _Draw:
    def __init__(self, seed: int) -> None:
        self.generator = np.random.default_rng(seed)
        # The choices have a generator of their own, so that they leave a seed's sizes alone.
        self._chooser = np.random.default_rng([seed, 1])

    def log_uniform(self, least: int, most: int) -> int:
        return int(math.exp(self.generator.uniform(math.log(least), math.log(most + 1))))

    def one_of(self, choices: Sequence[Any]) -> Any:
        return choices[int(self._chooser.random() * len(choices))]


def draw_workloads(
    count: int,
    seed: int,
    most_units: int = 1024,
    cells: Sequence[str] = ("elman",),
    apis: Sequence[Api] = ("numpy",),
    unequal: Sequence[LengthKind] = ("uniform",),
) -> list[Workload]:
    """Log-uniform sizes. Half have unequal lengths, half use relu and half are batch first."""
    draw = _Draw(seed)
    drawn: list[Workload] = []
    while len(drawn) < count:
        workload = Workload(
            f"drawn{len(drawn) + 1}",
            steps=draw.log_uniform(1, 1000),
            batch=draw.log_uniform(1, 256),
            inputs=draw.log_uniform(4, 1024),
            units=draw.log_uniform(4, most_units),
            levels=int(draw.generator.integers(1, 4)),
            lengths=draw.one_of(unequal) if len(drawn) % 2 else "equal",
            activation="relu" if draw.generator.random() < 0.5 else "tanh",
            batch_first=draw.generator.random() < 0.5,
            api=draw.one_of(apis),
        ).with_cell(draw.one_of(cells))
        if workload.forward_flops() <= _MOST_FLOPS:
            drawn.append(workload)
    return drawn


def draw_decoders(count: int, seed: int, cells: Sequence[str] = ("elman",)) -> list[Workload]:
    """Loops of steps, of log-uniform sizes."""
    draw, drawn = _Draw(seed), []
    for number in range(1, count + 1):
        steps, batch = draw.log_uniform(10, 100), draw.log_uniform(1, 64)
        units, cell = draw.log_uniform(64, 1024), draw.one_of(cells)
        drawn.append(Workload(f"drawn{number}", steps, batch, units, units, cell=cell, api="steps"))
    return drawn

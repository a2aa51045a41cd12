"""Workloads drawn from a seed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .workloads import Api, LengthKind, Workload

_MOST_FLOPS = 50e9


def draw_workloads(
    count: int,
    seed: int,
    most_units: int = 1024,
    cells: Sequence[str] = ("elman",),
    apis: Sequence[Api] = ("numpy",),
    unequal: Sequence[LengthKind] = ("uniform",),
) -> list[Workload]:
    """Log-uniform sizes. Half have unequal lengths, half use relu and half are batch first."""
    # The choices have a generator of their own, so that they leave a seed's sizes alone.
    generator, chooser = np.random.default_rng(seed), np.random.default_rng([seed, 1])

    def log_uniform(least: int, most: int) -> int:
        return int(math.exp(generator.uniform(math.log(least), math.log(most + 1))))

    def one_of(choices: Sequence[Any]) -> Any:
        return choices[int(chooser.random() * len(choices))]

    drawn: list[Workload] = []
    while len(drawn) < count:
        workload = Workload(
            f"drawn{len(drawn) + 1}",
            steps=log_uniform(1, 1000),
            batch=log_uniform(1, 256),
            inputs=log_uniform(4, 1024),
            units=log_uniform(4, most_units),
            levels=int(generator.integers(1, 4)),
            lengths=one_of(unequal) if len(drawn) % 2 else "equal",
            activation="relu" if generator.random() < 0.5 else "tanh",
            batch_first=generator.random() < 0.5,
            api=one_of(apis),
        ).with_cell(one_of(cells))
        if workload.forward_flops() <= _MOST_FLOPS:
            drawn.append(workload)
    return drawn

"""What is timed: the named workloads, drawn shapes, and their data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from .._arrays import NumPyArray
from .._layers import GRU, LSTM, Activation, Bidirectional, Elman, Layer

LengthKind = Literal["equal", "uniform", "lognormal"]
CELLS: dict[str, Any] = {"elman": Elman, "gru": GRU, "lstm": LSTM}


@dataclass(frozen=True)
class Workload:
    name: str
    steps: int
    batch: int
    inputs: int
    units: int
    levels: int = 1
    bidirectional: bool = False
    lengths: LengthKind = "equal"
    activation: Activation = "tanh"  # An Elman cell's.
    batch_first: bool = False
    dtype: str = "float32"
    cell: str = "elman"

    def with_cell(self, cell: str) -> Workload:
        return replace(self, cell=cell, activation=self.activation if cell == "elman" else "tanh")

    @property
    def node(self) -> str:
        """What PyTorch and ONNX call the cell."""
        return "RNN" if self.cell == "elman" else self.cell.upper()

    @property
    def gates(self) -> int:
        return int(CELLS[self.cell].gates)

    @property
    def directions(self) -> int:
        return 1 + self.bidirectional

    @property
    def is_half(self) -> bool:
        return self.dtype.endswith("16")

    @property
    def level_inputs(self) -> list[int]:
        return [self.inputs] + [self.directions * self.units] * (self.levels - 1)

    def draw_lengths(self) -> NumPyArray:
        """The first sequence always has every step."""
        generator, steps = np.random.default_rng(0), self.steps
        lengths = np.full(self.batch, steps)
        if self.lengths == "uniform":
            lengths = generator.integers(int(0.6 * steps), steps + 1, self.batch)
        elif self.lengths == "lognormal":
            lengths = generator.lognormal(math.log(steps / 4), 0.7, self.batch).astype(int)
        lengths[0] = steps
        return lengths.clip(1, steps)

    def forward_flops(self) -> int:
        """Of the counted steps alone."""
        weights = sum(self.units * (inputs + self.units) for inputs in self.level_inputs)
        return 2 * int(self.draw_lengths().sum()) * self.directions * self.gates * weights

    def describe(self) -> str:
        notes = {
            self.cell: self.cell != "elman",
            f"L={self.levels}": self.levels > 1,
            "bidirectional": self.bidirectional,
            self.lengths: self.lengths != "equal",
            self.activation: self.activation != "tanh",
            "batch_first": self.batch_first,
            self.dtype: self.dtype != "float32",
        }
        shape = f"{self.steps},{self.batch},{self.inputs},{self.units}"
        return " ".join([shape, *(note for note, applies in notes.items() if applies)])


NAMED = {
    workload.name: workload
    for workload in [
        Workload("toy", 5, 1, 16, 16),
        Workload("forecast", 30, 32, 2, 6),
        Workload("stack", 50, 64, 40, 128, levels=3, lengths="uniform"),
        Workload("reviews", 400, 64, 128, 128, lengths="lognormal"),
        Workload("pixels", 784, 128, 1, 128),
        Workload("stream", 1000, 1, 64, 256),
        Workload("speech", 300, 32, 80, 512, levels=2, bidirectional=True, lengths="uniform"),
        Workload("wide", 128, 64, 1024, 1024),
        Workload("bulk", 128, 1024, 256, 256, lengths="uniform"),
    ]
}

_MOST_DRAWN_FLOPS = 50e9


def draw_workloads(
    count: int, seed: int, most_units: int = 1024, cell: str = "elman"
) -> list[Workload]:
    """Log-uniform sizes. Half have unequal lengths, half use relu and half are batch first."""
    generator = np.random.default_rng(seed)

    def log_uniform(least: int, most: int) -> int:
        return int(math.exp(generator.uniform(math.log(least), math.log(most + 1))))

    drawn: list[Workload] = []
    while len(drawn) < count:
        workload = Workload(
            f"drawn{len(drawn) + 1}",
            steps=log_uniform(1, 1000),
            batch=log_uniform(1, 256),
            inputs=log_uniform(4, 1024),
            units=log_uniform(4, most_units),
            levels=int(generator.integers(1, 4)),
            lengths="uniform" if len(drawn) % 2 else "equal",
            activation="relu" if generator.random() < 0.5 else "tanh",
            batch_first=generator.random() < 0.5,
        ).with_cell(cell)
        if workload.forward_flops() <= _MOST_DRAWN_FLOPS:
            drawn.append(workload)
    return drawn


class Problem:
    """A workload's arrays. Every library gets the same ones."""

    def __init__(self, workload: Workload) -> None:
        self.workload = w = workload
        generator = np.random.default_rng(1)
        dtype = "float32" if w.is_half else w.dtype  # Half types are rounded on the GPU.
        options = {"activation": w.activation} if w.cell == "elman" else {}
        self.cells = [
            [
                CELLS[w.cell].random(inputs, w.units, dtype=dtype, seed=generator, **options)
                for _ in range(w.directions)
            ]
            for inputs in w.level_inputs
        ]
        self.layers: list[Layer] = [
            Bidirectional(*level) if w.bidirectional else level[0] for level in self.cells
        ]
        self.lengths = w.draw_lengths()
        self.ragged = bool((self.lengths < w.steps).any())
        self.counts = np.arange(w.steps)[:, None] < self.lengths  # [T, B]

        def padded_normal(width: int) -> NumPyArray:
            values = generator.standard_normal((w.steps, w.batch, width), np.float32)
            values[~self.counts] = 0
            return np.ascontiguousarray(self.swap_if_batch_first(values), dtype)

        self.x, self.dy = padded_normal(w.inputs), padded_normal(w.directions * w.units)

    def swap_if_batch_first(self, array: NumPyArray) -> NumPyArray:
        return array.swapaxes(0, 1) if self.workload.batch_first else array

"""What is timed: the workloads and their data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .._devices.arrays import NumPyArray
from .._layers import GRU, LSTM, Activation, Bidirectional, Elman, Layer

LengthKind = Literal["equal", "uniform", "lognormal", "holes", "one-long"]
Api = Literal["numpy", "tensors", "torch", "steps"]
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
    api: Api = "numpy"
    prepared: bool = False  # Whether fastrnn infers on weights that were prepared beforehand.
    precision: str | None = None  # Of every library's products. Inference is then prepared.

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
    def can_feed_back(self) -> bool:
        """Whether it can run as a loop of steps in which each output is the next input."""
        is_one_cell = self.levels == self.directions == 1
        return is_one_cell and self.inputs == self.units and self.lengths == "equal"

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
        elif self.lengths == "holes":
            lengths = generator.binomial(steps, 0.8, self.batch)
        elif self.lengths == "one-long":
            lengths = generator.integers(0, steps // 10 + 1, self.batch)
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
            self.api: self.api != "numpy",
            "prepared": self.prepared,
            f"in {self.precision}": bool(self.precision),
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
DECODERS = [Workload(f"decoder{b}", 100, b, 512, 512, api="steps") for b in (1, 16)]


class Problem:
    """A workload's arrays. Every library gets the same ones, with any padding at the end.

    Only fastrnn gets holes: a rival has the same steps closed up, at no cost to it.
    """

    def __init__(self, workload: Workload) -> None:
        self.workload = w = workload
        generator = np.random.default_rng(1)
        self.dtype = dtype = np.dtype("float32" if w.is_half else w.dtype)  # Each library rounds.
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
        self.has_holes = self.ragged and w.lengths == "holes"

    @cached_property
    def x(self) -> NumPyArray:
        return self._padded_normal(self.workload.inputs, seed=2)

    @cached_property
    def dy(self) -> NumPyArray:
        return self._padded_normal(self.workload.directions * self.workload.units, seed=3)

    @cached_property
    def mask(self) -> NumPyArray:
        """The counted steps, scattered among the others."""
        return self.swap_if_batch_first(
            np.random.default_rng(4).permuted(self.counts, axis=0)
        ).copy()

    def as_array(self, array: NumPyArray) -> NumPyArray:
        return array.astype(self.workload.dtype, copy=False) if array.dtype.kind == "f" else array

    def open_holes(self, sequences: NumPyArray) -> NumPyArray:
        if not self.has_holes:
            return sequences
        return self._move_steps(sequences, self.counts, self.swap_if_batch_first(self.mask))

    def close_holes(self, sequences: NumPyArray) -> NumPyArray:
        return self._move_steps(sequences, self.swap_if_batch_first(self.mask), self.counts)

    def swap_if_batch_first(self, array: NumPyArray) -> NumPyArray:
        return array.swapaxes(0, 1) if self.workload.batch_first else array

    def _move_steps(
        self, sequences: NumPyArray, source: NumPyArray, target: NumPyArray
    ) -> NumPyArray:
        moved = np.zeros_like(sequences)
        old, new = (self.swap_if_batch_first(array).swapaxes(0, 1) for array in (sequences, moved))
        new[target.T] = old[source.T]
        return moved

    def _padded_normal(self, width: int, seed: int) -> NumPyArray:
        values = np.random.default_rng(seed).standard_normal(
            (*self.counts.shape, width), np.float32
        )
        values[~self.counts] = 0
        return np.ascontiguousarray(self.swap_if_batch_first(values), self.dtype)

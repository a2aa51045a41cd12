"""The demo's model: an embedding, an Elman layer and a softmax, trained with Adam."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import Elman, Stream, backward, forward, parameters
from ..._devices.arrays import NumPyArray
from .text import NEWLINE, Batch

_EMBEDDING, _UNITS = 32, 256
_LONGEST_SAMPLE = 100
_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99  # Adam's.


def _softmax(scores: NumPyArray) -> NumPyArray:
    weights: NumPyArray = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def _bits(probabilities: NumPyArray, targets: NumPyArray) -> float:
    return float(-np.log2(probabilities[np.arange(len(targets)), targets] + 1e-30).sum())


class CharacterModel:
    """The output layer is an Elman layer too, run for one step with no activation.

    A NumPy matrix product would do as well, but its idle BLAS threads spin on the cores that
    fastrnn needs next.
    """

    def __init__(self, symbols: int, generator: np.random.Generator) -> None:
        self.embedding = generator.standard_normal((symbols, _EMBEDDING), np.float32)
        self.recurrent = Elman.random(_EMBEDDING, _UNITS, seed=generator)
        self.readout = Elman.random(_UNITS, symbols, seed=generator, activation="identity")
        self.arrays = [self.embedding, *parameters([self.recurrent, self.readout])]

    def total_bits(self, batch: Batch) -> float:
        counts = batch.counts
        hidden = forward(
            self.embedding[batch.inputs], self.recurrent, lengths=batch.lengths, save=False
        )
        scores = forward(hidden.y[counts][None], self.readout, save=False).last
        return _bits(_softmax(scores), batch.targets[counts])

    def gradients(self, batch: Batch) -> tuple[float, list[NumPyArray]]:
        """The batch's total bits, and the gradient of its mean loss for each of `arrays`."""
        counts = batch.counts
        targets = batch.targets[counts]
        hidden = forward(self.embedding[batch.inputs], self.recurrent, lengths=batch.lengths)
        scores = forward(hidden.y[counts][None], self.readout, sequences=False)
        probabilities = _softmax(scores.last)
        bits = _bits(probabilities, targets)

        probabilities[np.arange(len(targets)), targets] -= 1
        readout = backward(scores, dlast=probabilities / len(targets))
        dy = np.empty_like(hidden.y)  # What it holds in the padding is ignored.
        dy[counts] = readout.x[0]
        recurrent = backward(hidden, dy)
        places = batch.inputs[counts][:, None] * _EMBEDDING + np.arange(_EMBEDDING)
        embedding = np.bincount(places.ravel(), recurrent.x[counts].ravel(), self.embedding.size)
        layers = parameters([recurrent.layers, readout.layers])
        return bits, [embedding.reshape(self.embedding.shape).astype(np.float32), *layers]

    def sample_line(self, generator: np.random.Generator, temperature: float) -> list[int]:
        line, recurrent, readout = [NEWLINE], Stream(self.recurrent), Stream(self.readout)
        while len(line) <= _LONGEST_SAMPLE:
            readout.reset()
            scores = readout.step(recurrent.step(self.embedding[line[-1]]))
            symbol = int(np.argmax(scores / temperature + generator.gumbel(size=len(scores))))
            if symbol == NEWLINE:
                break
            line.append(symbol)
        return line[1:]


class Adam:
    """With the norm of the whole gradient clipped to 1."""

    def __init__(self, arrays: Sequence[NumPyArray]) -> None:
        self.arrays = arrays
        self.means = [np.zeros_like(array) for array in arrays]
        self.squares = [np.zeros_like(array) for array in arrays]
        self.updates = 0

    def update(self, gradients: Sequence[NumPyArray], rate: float) -> None:
        self.updates += 1
        scale = 1 / max(1.0, sum(float(np.square(gradient).sum()) for gradient in gradients) ** 0.5)
        rate *= (1 - _SQUARE_DECAY**self.updates) ** 0.5 / (1 - _MEAN_DECAY**self.updates)
        for array, gradient, mean, square in zip(
            self.arrays, gradients, self.means, self.squares, strict=True
        ):
            mean += (1 - _MEAN_DECAY) * (scale * gradient - mean)
            square += (1 - _SQUARE_DECAY) * (np.square(scale * gradient) - square)
            array -= rate * mean / (np.sqrt(square) + 1e-8)

"""The demo's data: distinct lines of text, split and cut into batches."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..._devices.arrays import NumPyArray
from ..options import UsageError
from .lines import Lines

NEWLINE = 0  # Starts and ends every line.
_MOST_SYMBOLS = 256  # Rarer characters share one symbol.
_FEWEST_LINES = 20
_MOST_HELD_OUT = 2000
_LINES_COUNTED_AT_ONCE = 2000


@dataclass(frozen=True)
class Batch:
    """Symbols as [T, B]. Each target is the symbol that follows its input."""

    inputs: NumPyArray
    targets: NumPyArray
    lengths: NumPyArray

    @property
    def counts(self) -> NumPyArray:
        return np.arange(len(self.inputs))[:, None] < self.lengths


class Corpus:
    def __init__(self, text: Iterable[str], generator: np.random.Generator) -> None:
        lines = Lines.distinct(text)  # A repeated line would land on both sides of the split.
        if len(lines) < _FEWEST_LINES:
            raise UsageError(
                f"the text has {len(lines)} distinct lines; expected at least {_FEWEST_LINES}"
            )
        generator.shuffle(lines.newlines)
        held_out = min(len(lines) // 10, _MOST_HELD_OUT)
        self.held_out, self.training = lines[:held_out], lines[held_out:]
        counts = np.zeros(sys.maxunicode + 1, np.int64)
        for points in _running_text(self.training):
            found = np.bincount(points)
            counts[: len(found)] += found
        counts[ord("\n")] = 0
        used = np.flatnonzero(counts)
        common = used[np.argsort(-counts[used], kind="stable")[: _MOST_SYMBOLS - 2]]
        self.symbols = ["\n", *map(chr, common), "\N{REPLACEMENT CHARACTER}"]
        self._codes = np.full(len(counts), len(self.symbols) - 1, np.uint8)  # By code point.
        self._codes[[ord("\n"), *common]] = range(len(common) + 1)

    def batch(self, chosen: Lines) -> Batch:
        lines = list(chosen)
        lengths = np.array([len(line) + 1 for line in lines])
        symbols = np.full((lengths.max() + 1, len(lines)), NEWLINE)
        for index, line in enumerate(lines):
            symbols[1 : len(line) + 1, index] = self._codes[_code_points(line)]
        return Batch(symbols[:-1], symbols[1:], lengths)

    def bigram_bits(self) -> float:
        """Held-out bits per character when only the character before is known."""
        smoothed, held_out = self._pairs(self.training) + 0.05, self._pairs(self.held_out)
        probabilities = smoothed / smoothed.sum(axis=1, keepdims=True)
        return float(-(held_out * np.log2(probabilities)).sum() / held_out.sum())

    def _pairs(self, lines: Lines) -> NumPyArray:
        """How often each symbol is followed by each other."""
        size = len(self.symbols)
        pairs = np.zeros(size * size, np.int64)
        for points in _running_text(lines):
            codes = self._codes[points].astype(np.int64)
            pairs += np.bincount(codes[:-1] * size + codes[1:], minlength=size * size)
        return pairs.reshape(size, size)


def _code_points(text: str) -> NumPyArray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _running_text(lines: Lines) -> Iterator[NumPyArray]:
    """The code points of some lines at a time, with a newline before and after each."""
    for group in lines.groups(_LINES_COUNTED_AT_ONCE):
        yield _code_points("\n".join(["", *group, ""]))

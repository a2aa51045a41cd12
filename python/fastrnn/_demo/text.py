"""The demo's data: distinct lines of text, split and cut into batches."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._command_line import UsageError
from .._devices.arrays import NumPyArray

NEWLINE = 0  # Starts and ends every line.
_MOST_SYMBOLS = 256  # Rarer characters share one symbol.
_LONGEST_LINE = 200  # Longer lines are cut into pieces.
_FEWEST_LINES = 20
_MOST_HELD_OUT = 2000


def read_text(path: Path | None) -> str:
    if path is None:
        from pydoc_data.topics import topics

        return "\n".join(topics.values())
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path} is not UTF-8 text (at byte {error.start}); save it as UTF-8"
        ) from None
    if "\0" in text:
        raise UsageError(f"{path} has NUL bytes, so it is not plain text; save it as UTF-8")
    return unicodedata.normalize("NFC", text)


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
    def __init__(self, text: str, generator: np.random.Generator) -> None:
        tidy = (" ".join(line.split()) for line in text.split("\n"))
        pieces = (
            line[at : at + _LONGEST_LINE]
            for line in tidy
            for at in range(0, len(line), _LONGEST_LINE)
        )
        lines = sorted(set(pieces))  # A repeated line would land on both sides of the split.
        if len(lines) < _FEWEST_LINES:
            raise UsageError(
                f"the text has {len(lines)} distinct lines; expected at least {_FEWEST_LINES}"
            )
        generator.shuffle(lines)
        held_out = min(len(lines) // 10, _MOST_HELD_OUT)
        self.held_out, self.training = lines[:held_out], lines[held_out:]
        common = Counter("".join(self.training)).most_common(_MOST_SYMBOLS - 2)
        self.symbols = ["\n", *(character for character, _ in common), "\N{REPLACEMENT CHARACTER}"]
        self._codes = {character: code for code, character in enumerate(self.symbols)}

    def encode(self, text: str) -> list[int]:
        unknown = len(self.symbols) - 1
        return [self._codes.get(character, unknown) for character in text]

    def batch(self, lines: Sequence[str]) -> Batch:
        lengths = np.array([len(line) + 1 for line in lines])
        symbols = np.full((lengths.max() + 1, len(lines)), NEWLINE)
        for index, line in enumerate(lines):
            symbols[1 : len(line) + 1, index] = self.encode(line)
        return Batch(symbols[:-1], symbols[1:], lengths)

    def bigram_bits(self) -> float:
        """Held-out bits per character when only the character before is known."""
        size = len(self.symbols)
        training, held_out = (
            np.array(self.encode("\n".join(["", *lines, ""])))
            for lines in (self.training, self.held_out)
        )
        pairs = np.bincount(training[:-1] * size + training[1:], minlength=size * size)
        smoothed = pairs.reshape(size, size) + 0.05
        probabilities = smoothed / smoothed.sum(axis=1, keepdims=True)
        return float(-np.log2(probabilities[held_out[:-1], held_out[1:]]).mean())

"""Trains a character-level Elman model on lines of text."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..info import describe_setup
from ..options import at_least
from .lines import read_lines
from .model import Adam, CharacterModel
from .text import Batch, Corpus

_BATCH_SIZE = 32
_MOST_EPOCHS = 20  # A small text is learnt by heart long before the time is up.
_REPORTS = 10
_RATE = 5e-3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="UTF-8 text (default: the language reference that Python ships)",
    )
    parser.add_argument(
        "--seconds", type=at_least(1), default=15, help="the longest to train (default: 15)"
    )


def run(arguments: argparse.Namespace) -> None:
    generator = np.random.default_rng(0)
    corpus = Corpus(read_lines(arguments.file), generator)
    print(
        f"{len(corpus.training):,} lines to train on, {len(corpus.held_out):,} held out, "
        f"{len(corpus.symbols)} symbols"
    )
    print("kernels: {instruction set}, {threads} threads\n".format_map(describe_setup()))
    model = CharacterModel(len(corpus.symbols), generator)
    bits = _train(model, corpus, generator, arguments.seconds)
    print(
        f"\nheld-out bits per character: {bits:.2f} (bigram baseline: {corpus.bigram_bits():.2f})"
    )
    print("\nsample:")
    for _ in range(5):
        line = "".join(corpus.symbols[symbol] for symbol in model.sample_line(generator, 0.6))
        print("   ", "".join(filter(str.isprintable, line)))


def _batches(corpus: Corpus, generator: np.random.Generator) -> Iterator[tuple[float, Batch]]:
    """Shuffled batches, each with the number of epochs at its end."""
    lines = corpus.training
    for epoch in range(_MOST_EPOCHS):
        order = generator.permutation(len(lines))
        for start in range(0, len(lines), _BATCH_SIZE):
            chosen = lines[order[start : start + _BATCH_SIZE]]
            yield epoch + (start + len(chosen)) / len(lines), corpus.batch(chosen)


def _train(
    model: CharacterModel, corpus: Corpus, generator: np.random.Generator, seconds: int
) -> float:
    """Prints its progress and returns the final held-out bits per character."""
    held_out = [corpus.batch(lines) for lines in corpus.held_out.groups(_BATCH_SIZE)]
    held_out_characters = sum(batch.lengths.sum() for batch in held_out)
    optimiser = Adam(model.arrays)
    print("done  epochs  training bits  held-out bits  characters/s")
    progress = bits = held_out_bits = 0.0
    reports = characters = 0
    start = reported = time.perf_counter()
    for epochs, batch in _batches(corpus, generator):
        batch_bits, gradients = model.gradients(batch)
        optimiser.update(gradients, _RATE * (1 - progress))
        bits, characters = bits + batch_bits, characters + batch.lengths.sum()
        now = time.perf_counter()
        progress = min(1.0, max((now - start) / seconds, epochs / _MOST_EPOCHS))
        if int(progress * _REPORTS) > reports:
            held_out_bits = sum(map(model.total_bits, held_out)) / held_out_characters
            print(
                f"{progress:4.0%}  {epochs:6.1f}  {bits / characters:13.2f}  "
                f"{held_out_bits:13.2f}  {characters / (now - reported):12,.0f}",
                flush=True,
            )
            reports, bits, characters = int(progress * _REPORTS), 0.0, 0
            reported = time.perf_counter()
        if progress == 1:
            break
    return held_out_bits

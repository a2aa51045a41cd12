"""For texts made of tokens, letters or words: a dictionary, and a baseline that counts them."""

from __future__ import annotations

from collections import Counter

import numpy as np

from common import Array, Texts

UNKNOWN = 0


class Dictionary:
    """Numbers the commonest tokens from 1. All others are UNKNOWN."""

    def __init__(self, texts: Texts, most: int | None = None) -> None:
        counts = Counter(token for text in texts for token in text)
        self.codes = {token: code for code, (token, _) in enumerate(counts.most_common(most), 1)}
        self.size = len(self.codes) + 1

    def encode(self, texts: Texts) -> tuple[Array, Array]:
        """The padded codes as [B, T], and the B lengths."""
        lengths = np.array([len(text) for text in texts])
        codes = np.full((len(texts), lengths.max()), UNKNOWN)
        for row, text in zip(codes, texts, strict=True):
            row[: len(text)] = [self.codes.get(token, UNKNOWN) for token in text]
        return codes, lengths


def naive_bayes(training: Texts, labels: Array, scored: Texts, smoothing: float) -> Array:
    """The likeliest class of each scored text, with all classes equally likely beforehand."""
    dictionary = Dictionary(training)
    counts = np.full((dictionary.size, labels.max() + 1), smoothing)
    for text, label in zip(training, labels, strict=True):
        for token in text:
            counts[dictionary.codes[token], label] += 1
    evidence = np.log(counts / counts.sum(axis=0))
    evidence[UNKNOWN] = 0  # Unseen tokens and padding say nothing.
    codes, _ = dictionary.encode(scored)
    guesses: Array = evidence[codes].sum(axis=1).argmax(axis=1)
    return guesses

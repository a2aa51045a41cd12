"""Cuts a call's lengths, mask and resets into pieces of time. The host never waits for a GPU."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .._devices.arrays import Arrays
from .._layers import Array


class Timeline:
    """`mask` and `reset` are [B, T], of any type. Steps from `end` on count for no sequence."""

    def __init__(
        self,
        arrays: Arrays,
        steps: int,
        piece_steps: int,
        lengths: Array | None,
        mask: Array | None,
        reset: Array | None,
    ) -> None:
        self._arrays, self._piece_steps = arrays, piece_steps
        self._lengths, self._mask, self._reset = lengths, mask, reset
        self._invalid: Array = 0
        self.end = steps
        if isinstance(lengths, np.ndarray):
            self.end = int(lengths.max(initial=1))  # A piece must run, to make the results.
        elif lengths is not None:  # Unchecked. As -1, a bad one is bad in every piece.
            self._invalid = ((lengths < 0) | (lengths > steps)) * -1

    def pieces(self, reverse: bool) -> Iterator[tuple[slice, Array | None]]:
        """The pieces in a layer's order, each with the sequences that enter it from a zero state.

        The kernels apply the resets that they can see. These are the ones between two pieces.
        """
        # Even pieces can take over each other's memory, where a short last one would need its own.
        end, count = self.end, -(-self.end // self._piece_steps)
        order = range(count)[:: -1 if reverse else 1]
        spans = (slice(i * end // count, (i + 1) * end // count) for i in order)
        if self._reset is None or (self._mask is None and not reverse):
            return ((span, None) for span in spans)
        if self._mask is None:
            return self._cut_at_ends(spans, self._reset)
        return self._cut_in_gaps(spans, reverse, self._mask, self._reset)

    def steps_of(self, span: slice) -> tuple[Array | None, Array | None, Array | None]:
        """A piece's lengths, mask and reset, with the flags as [T, B]."""
        lengths = self._lengths
        if lengths is not None:
            lengths = (lengths - span.start).clip(0, span.stop - span.start) | self._invalid
        mask, reset = (
            None if flags is None else self._arrays.as_flags(flags[:, span].T)
            for flags in (self._mask, self._reset)
        )
        return lengths, mask, reset

    def _cut_at_ends(
        self, spans: Iterator[slice], reset: Array
    ) -> Iterator[tuple[slice, Array | None]]:
        """In reverse and with no holes, only a reset on the step after the piece is unseen."""
        lengths = self._lengths
        if isinstance(lengths, np.ndarray):
            lengths = self._arrays.read(lengths.tolist(), "lengths")  # To where `reset` is.
        yield next(spans), None
        for span in spans:
            cut = reset[:, span.stop] != 0
            yield span, cut if lengths is None else cut & (lengths > span.stop)

    @staticmethod
    def _cut_in_gaps(
        spans: Iterator[slice], reverse: bool, mask: Array, reset: Array
    ) -> Iterator[tuple[slice, Array | None]]:
        """A reset parts the counted steps on its two sides, however many pieces lie between."""
        waiting = started = False
        for span in spans:
            counts, resets = (mask[:, span] != 0) * 1, reset[:, span] != 0
            earlier, total = counts.cumsum(1) - counts, counts.sum(1)
            before_first = (resets & (earlier == 0)).any(1)
            after_last = (resets & (earlier == total[:, None])).any(1)
            active = total > 0
            yield span, active & (started & (waiting | after_last) if reverse else waiting)
            waiting = (before_first if reverse else after_last) | (waiting & ~active)
            started = started | active

"""Lays out a call of any form as rows, step after step, which is how the composed version runs."""

from __future__ import annotations

import torch
from torch import Tensor

from .._dropout import Dropout, scale_of
from ._call import Spec, Steps, Tensors, is_single_step


class Rows:
    """Whatever it returns for each row is a column, which broadcasts over the features."""

    def __init__(self, spec: Spec, steps: Steps, x: Tensor) -> None:
        self._spec, self._steps, self._device = spec, steps, x.device
        self.is_single_step, self._rank = is_single_step(steps, x), x.dim()
        if steps.batch_sizes is None:
            outer, inner = (1, 1, *x.shape[:-1])[-2:]
            self.times, self.batch = (inner, outer) if spec.batch_first else (outer, inner)
            # With no steps, one that has no rows still joins every input to the outputs.
            self.sizes = [self.batch] * self.times or [0]
        else:
            self.sizes = steps.batch_sizes.tolist()
            self.times, self.batch = len(self.sizes), self.sizes[0]
        self.counts = None
        if steps.mask is not None:
            self.counts = self.read(steps.mask[..., None]).bool()
        elif steps.lengths is not None:
            times, sequences = self._places()
            self.counts = times < steps.lengths.to(x.device)[sequences]

    def read(self, tensor: Tensor) -> Tensor:
        """From the layout of x and y."""
        if self._rank < 3:
            return tensor if self._rank == 2 else tensor[None]
        if self._spec.batch_first:
            tensor = tensor.transpose(0, 1)
        return tensor.reshape(self.times * self.batch, tensor.shape[2])

    def write(self, rows: Tensor) -> Tensor:
        if self._rank < 3:
            return rows if self._rank == 2 else rows[0]
        tensor = rows.reshape(self.times, self.batch, rows.shape[1])
        return tensor.transpose(0, 1) if self._spec.batch_first else tensor

    def read_state(self, part: Tensor) -> Tensors:
        """A matrix for each layer."""
        return [self.read(part)] if self.is_single_step else [*part.unbind()]

    def write_state(self, layers: Tensors) -> Tensor:
        return self.write(layers[0]) if self.is_single_step else torch.stack(layers)

    def counted(self, rows: Tensor) -> Tensor:
        return rows if self.counts is None else torch.where(self.counts, rows, 0)

    def continues(self, reverse: bool) -> Tensor | None:
        """Whether each row is in the same episode as the last row that counted."""
        if self._steps.reset is None or not self.times:
            return None
        shape, order = (self.times, self.batch, 1), -1 if reverse else 1
        episodes = self.read(self._steps.reset[..., None]).bool().reshape(shape).cumsum(0)
        counts = episodes >= 0 if self.counts is None else self.counts.reshape(shape)
        episode, flags = (episodes * counts).amax(0) if reverse else 0, []
        for own, count in [*zip(episodes, counts, strict=True)][::order]:
            flags.append(own == episode)
            episode = torch.where(count, own, episode)
        return torch.cat(flags[::order])

    def input_factors(self, level: int, x: Tensor) -> Tensor | None:
        """What dropout multiplies a level's input by."""
        if not (level and self._spec.dropout):
            return None
        times, sequences = self._places()
        kept = self._dropout().input_mask(level, times, sequences, self._indices(x.shape[1]))
        return kept.to(x.dtype) * scale_of(self._spec.dropout)

    def recurrent_factors(self, level: int, reverse: bool, w_hh: Tensor) -> Tensor | None:
        """What dropout multiplies each sequence's h by."""
        if not self._spec.recurrent_dropout:
            return None
        sequences, units = self._indices(self.batch)[:, None], self._indices(w_hh.shape[1])
        kept = self._dropout().recurrent_mask(level, reverse, sequences, units)
        return kept.to(w_hh.dtype) * scale_of(self._spec.recurrent_dropout)

    def _dropout(self) -> Dropout:
        return Dropout(self._spec.dropout, self._spec.recurrent_dropout, self._steps.seed)

    def _indices(self, size: int) -> Tensor:
        return torch.arange(size, device=self._device)

    def _places(self) -> Tensors:
        """Each row's step and sequence."""
        places = torch.cartesian_prod(self._indices(self.times), self._indices(self.batch))
        if self._steps.batch_sizes is not None:
            places = places[places[:, 1] < self._steps.batch_sizes.to(self._device)[places[:, 0]]]
        return places[:, :1], places[:, 1:]

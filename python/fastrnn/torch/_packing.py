"""Turns a packed call into a padded one, for checkpoints, which cannot read packed rows."""

from __future__ import annotations

import torch
from torch import Tensor

from ._call import Run, Spec, Steps, Tensors


def run_padded(run: Run, spec: Spec, steps: Steps, inputs: Tensors) -> list[Tensor]:
    x, batch_sizes = inputs[0], steps.batch_sizes
    assert batch_sizes is not None
    if not torch.compiler.is_compiling() and (total := int(batch_sizes.sum())) != len(x):
        raise ValueError(f"batch_sizes adds up to {total}; expected the {len(x)} rows of the data")
    counts = torch.arange(batch_sizes[0], device="cpu") < batch_sizes[:, None]
    rows = counts.flatten().nonzero()[:, 0].to(x.device)
    padded = x.new_zeros(counts.numel(), x.shape[1]).index_put((rows,), x)
    steps = Steps(lengths=counts.sum(0), seed=steps.seed)
    y, *finals = run(spec, steps, [padded.unflatten(0, counts.shape), *inputs[1:]])
    return [y.flatten(0, 1)[rows], *finals]

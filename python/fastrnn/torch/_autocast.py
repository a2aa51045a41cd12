"""Under autocast, the types that the kernels compute in and that torch.nn returns."""

from __future__ import annotations

import torch

from ._call import Run, Spec, Steps, Tensors


def run_autocast(
    run: Run, spec: Spec, steps: Steps, inputs: Tensors, is_cell: bool = False
) -> Tensors:
    def run_in(dtype: torch.dtype) -> Tensors:
        """The kernels cast the weights to the type of x."""
        x, state, weights = spec.split(inputs)
        return run(spec, steps, [*(tensor.to(dtype) for tensor in (x, *state)), *weights])

    x, dtype = inputs[0], inputs[-1].dtype
    device = x.device.type
    if x.is_meta or not torch.is_autocast_enabled(device) or dtype == torch.float64:
        return run_in(dtype)
    narrow = torch.get_autocast_dtype(device)
    if not x.is_cpu:
        return run_in(narrow)

    # The CPU's kernels round the operands of their products themselves, and keep float32 sums.
    outputs = run_in(torch.float32)
    # Where torch.nn loops over steps, only products are narrow. A gated state keeps its type.
    carried = torch.promote_types(inputs[spec.given_states].dtype, narrow)
    types = [narrow] * len(outputs)
    if spec.projected:
        types[-1] = carried
    elif spec.kind == "gru" or (spec.kind == "lstm" and (is_cell or steps.batch_sizes is not None)):
        types = [carried] * len(outputs)
    return [output.to(dtype) for output, dtype in zip(outputs, types, strict=True)]

"""Under autocast, the types that the kernels compute in and that torch.nn returns."""

from __future__ import annotations

import torch

from ._call import Run, Spec, Steps, Tensors


def run_autocast(run: Run, spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    x, dtype = inputs[0], inputs[-1].dtype
    device = x.device.type
    if x.is_meta or not torch.is_autocast_enabled(device) or dtype == torch.float64:
        return run(spec, steps, [tensor.to(dtype) for tensor in inputs])
    narrow = torch.get_autocast_dtype(device)
    if not x.is_cpu:
        return run(spec, steps, [tensor.to(narrow) for tensor in inputs])

    # The CPU's kernels compute in float32, so rounding their inputs would only cost time.
    outputs = run(spec, steps, [tensor.float() for tensor in inputs])
    # Where torch.nn loops over steps, only products are narrow. A gated state keeps its type.
    carried = torch.promote_types(inputs[spec.given_states].dtype, narrow)
    types = [narrow] * len(outputs)
    if spec.projected:
        types[-1] = carried
    elif spec.kind == "gru" or (spec.kind == "lstm" and steps.batch_sizes is not None):
        types = [carried] * len(outputs)
    return [output.to(dtype) for output, dtype in zip(outputs, types, strict=True)]

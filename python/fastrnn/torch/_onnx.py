"""Exports each level as ONNX's standard RNN, GRU or LSTM node."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor

from .._layers import CELLS, WEIGHTS
from ._call import Spec, Steps, Tensors

# As PyTorch does for its own modules: what is read into Python here holds for every T and B.
warnings.filterwarnings("ignore", category=torch.jit.TracerWarning, module=r"fastrnn\.torch\.")

# The node, and which of PyTorch's gates comes at each place in it.
_NODES = {
    "tanh": ("RNN", [0]),
    "relu": ("RNN", [0]),
    "gru": ("GRU", [1, 0, 2]),
    "lstm": ("LSTM", [0, 3, 1, 2]),
}


def is_exporting() -> bool:
    """Dynamo calls this rather than tracing it, or the answer would always be no."""
    return bool(torch.onnx.is_in_onnx_export())


def what_it_lacks(spec: Spec, is_packed: bool, mask: Any, reset: Any) -> str | None:
    """Something in a call that the standard nodes have no place for."""
    if spec.projected:  # PyTorch's own export fails too, or writes an invalid file.
        raise NotImplementedError("ONNX's recurrent nodes have no proj_size")
    used = {
        "mask": mask is not None,
        "reset": reset is not None,
        "PackedSequence": is_packed,
        "dropout": spec.dropout or spec.recurrent_dropout,
    }
    return next((name for name, is_used in used.items() if is_used), None)


def run(spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    x, initial, weights = spec.split(inputs)
    weights = [weight if weight.dtype == x.dtype else weight.to(x.dtype) for weight in weights]
    x = x.transpose(0, 1) if spec.batch_first else x
    lengths = None if steps.lengths is None else steps.lengths.to(torch.int32)
    finals = []
    for level, records in enumerate(spec.levels(weights)):
        state = [part[level * len(records) : (level + 1) * len(records)] for part in initial]
        y, *final = _node(spec, records, x, lengths, state)
        if state and lengths is not None:  # ONNX Runtime returns zeros for an empty sequence.
            empty = (lengths == 0)[:, None].to(x.device)
            final = [torch.where(empty, *parts) for parts in zip(state, final, strict=True)]
        x = y.transpose(1, 2).flatten(2) if spec.bidirectional else y.squeeze(1)
        finals.append(final)
    y = x.transpose(0, 1) if spec.batch_first else x
    return [y, *map(torch.cat, zip(*finals, strict=True))]


def _node(
    spec: Spec, records: list[Any], x: Tensor, lengths: Tensor | None, state: Tensors
) -> Tensors:
    name, gates = _NODES[spec.kind]
    directions, units = len(records), int(records[0][WEIGHTS][1].shape[1])

    def joined(slot: int) -> Tensor:
        rows = [slice(gate * units, (gate + 1) * units) for gate in gates]
        return torch.stack(
            [torch.cat([record[WEIGHTS][slot][r] for r in rows]) for record in records]
        )

    attributes: dict[str, Any] = {
        "hidden_size": units,
        "direction": "bidirectional" if spec.bidirectional else "forward",
    }
    if name == "RNN":
        attributes["activations"] = [spec.kind.title()] * directions
    if name == "GRU":
        attributes["linear_before_reset"] = 1
    biases = torch.cat([joined(2), joined(3)], 1) if spec.bias else None
    operands = [x, joined(0), joined(1), biases, lengths, *state]
    steps, batch, _ = x.shape
    shapes: list[tuple[int, ...]] = [(steps, directions, batch, units)]
    shapes += [(directions, batch, units)] * CELLS[spec.kind].states
    outputs: Tensors
    if torch.jit.is_tracing():
        sizes = [[*map(int, shape)] for shape in shapes]
        outputs = _TracedNode.apply(name, attributes, sizes, *operands)
    else:
        outputs = torch.onnx.ops.symbolic_multi_out(
            name, operands, attributes, dtypes=[x.dtype] * len(shapes), shapes=shapes
        )
    return outputs


class _TracedNode(torch.autograd.Function):  # type: ignore[misc]
    """What `symbolic_multi_out` is, for the exporter that `dynamo=False` selects."""

    @staticmethod
    def forward(ctx: Any, name: str, attributes: Any, shapes: Any, x: Tensor, *_: Any) -> Any:
        return tuple(map(x.new_zeros, shapes))

    @staticmethod
    def symbolic(graph: Any, name: str, attributes: Any, shapes: Any, *operands: Any) -> Any:
        typed = {f"{key}_{'i' if isinstance(v, int) else 's'}": v for key, v in attributes.items()}
        absent = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
        operands = tuple(absent if operand is None else operand for operand in operands)
        return graph.op(name, *operands, outputs=len(shapes), **typed)

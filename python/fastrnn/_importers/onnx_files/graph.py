"""What is known of a model's values without running it: constants, shapes and origins.

A size that only the input decides, such as a dynamic batch, is stood in for by a large prime of
its own. Shapes are then plain integers, and equal products mean equal sizes for every input.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ..._devices.arrays import NumPyArray
from .files import STANDARD_DOMAINS, ModelFile, attributes_of, operator_of

# The result holds only elements of the first input, or for Concat and If of others too.
MOVES = {"Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
MOVES |= {"Slice", "Split", "Gather", "Expand", "Tile", "Concat", "If"}
_SIZE_TYPES = (np.int32, np.int64)
_UNPREDICTABLE = {"Bernoulli", "Multinomial", "Dropout", "If", "Loop", "Scan", "SequenceMap"}


def carried_inputs(node: Any) -> list[str]:
    """Those whose elements one of the `MOVES` hands on."""
    return list({"Concat": node.input, "If": node.input[1:]}.get(node.op_type, node.input[:1]))


class Graph:
    def __init__(self, file: ModelFile) -> None:
        self.nodes, self.branches = file.nodes, file.branches
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.shapes: dict[str, list[int]] = {}  # Those proved here, which come before the file's.
        self.inputs = {item.name for item in file.inputs}
        self._tensors, self._types, self._read_tensor = file.tensors, file.types, file.read
        versions = [item.version for item in file.opsets if item.domain in STANDARD_DOMAINS]
        self._opset = max(versions, default=1)
        self._primes: dict[object, int] = {}
        self._values: dict[str, NumPyArray | None] = {}
        self.fixed = set(self._tensors)  # The values that depend on no input, except on its shape.
        for node in self.nodes:
            if node.domain not in STANDARD_DOMAINS or node.op_type in _UNPREDICTABLE:
                continue
            settled = self.fixed.issuperset(filter(None, node.input))
            if node.op_type == "Shape" or (settled and not node.op_type.startswith("Random")):
                self.fixed.update(node.output)

    def producer(self, name: str, *operators: str) -> Any:
        """The node that makes a value, if it is one of `operators`."""
        node = self.producers.get(name)
        return node if node is not None and operator_of(node) in operators else None

    def argument(self, node: Any, index: int, name: str, default: Any = None) -> Any:
        """What later opsets take as an input and earlier ones as an attribute. None if unknown."""
        if index >= len(node.input) or not node.input[index]:
            return attributes_of(node).get(name, default)
        value = self.value(node.input[index])
        return None if value is None else value.tolist()

    def free_size(self, key: object) -> int:
        if key not in self._primes:
            candidates = itertools.count(max(self._primes.values(), default=10**6) + 1)
            self._primes[key] = next(
                n for n in candidates if all(n % d for d in range(2, math.isqrt(n) + 1))
            )
        return self._primes[key]

    def is_free(self, sizes: Any) -> bool:
        """Whether a number, or any in an array, stands for a size that the input decides."""
        sizes = np.asarray(sizes)
        if sizes.dtype not in _SIZE_TYPES:
            return False
        return any((sizes[sizes != 0] % prime == 0).any() for prime in self._primes.values())

    def shape(self, name: str) -> list[int] | None:
        if name in self.shapes:
            return self.shapes[name]
        if name in self._tensors:
            return list(self._tensors[name].dims)
        if name not in self._types or not self._types[name].HasField("shape"):
            return None
        dims = self._types[name].shape.dim
        labels = [dim.dim_param for dim in dims]
        # Some converters give one label, such as "?", to every unknown size.
        keys = [s if s and labels.count(s) == 1 else (name, i) for i, s in enumerate(labels)]
        return [
            dim.dim_value if dim.dim_value > 0 else self.free_size(key)
            for dim, key in zip(dims, keys, strict=True)
        ]

    def value(self, name: str) -> NumPyArray | None:
        """None unless it is the same for every input. Sizes may hold the primes."""
        if name in self.fixed and name not in self._values:
            if name in self._tensors:
                self._values[name] = self._read_tensor(self._tensors[name])
            else:
                node = self.producers[name]
                results = self._evaluate(node) or [None] * len(node.output)
                self._values.update(zip(node.output, results, strict=True))
        return self._values.get(name)

    def origins(self, name: str) -> list[str]:
        """Where a value's elements come from, seen through the operators that only move them."""
        node = self.producer(name, *MOVES)
        if node is None or self.value(name) is not None:
            return [name]
        table = node.input[0]
        if node.op_type == "Gather" and table in self._tensors and table not in self.producers:
            return [name]  # An embedding.
        return [origin for item in carried_inputs(node) for origin in self.origins(item)]

    def counted_steps(self, lengths: str, steps: int) -> str:
        """The value that these lengths are a copy of, or "" if they are absent or all `steps`."""
        if lengths in self.fixed:
            numbers = map(self.elements, self.origins(lengths))
            if all(item is not None and (item == steps).all() for item in numbers):
                return ""
        node = self.producer(lengths, "Cast", "Identity")
        return lengths if node is None else self.counted_steps(node.input[0], steps)

    def elements(self, origin: str) -> NumPyArray | None:
        """The numbers that an origin holds, even if its shape is not known."""
        node = self.producer(origin, "ConstantOfShape", "ConstantFill")  # The latter up to opset 8.
        if node is None:
            return self.value(origin)
        fill = attributes_of(node).get("value", 0)
        return self._read_tensor(fill) if isinstance(fill, onnx.TensorProto) else np.array(fill)

    def upstream(self, name: str, stop: Container[str] = ()) -> set[str]:
        """Every value whose elements, not just its shape, this one depends on, up to `stop`."""
        seen, pending = set(), [name]
        while pending:
            if (name := pending.pop()) not in seen and name not in self.fixed:
                seen.add(name)
                if name in self.producers and name not in stop:
                    pending += self.producers[name].input
        return seen

    def _evaluate(self, node: Any) -> list[Any] | None:
        if node.op_type == "Shape":
            shape, limits = self.shape(node.input[0]), attributes_of(node)
            if shape is None:
                return None
            return [np.array(shape[limits.get("start") : limits.get("end")], np.int64)]
        feed = {name: self.value(name) for name in node.input if name}
        if any(value is None for value in feed.values()):
            return None
        free = {name for name, value in feed.items() if self.is_free(value)}
        if free and not _keeps_sizes_exact(node, free, feed):
            return None
        declare = onnx.helper.make_empty_tensor_value_info
        ends = [list(map(declare, names)) for names in (feed, node.output)]
        alone = onnx.helper.make_graph([node], "", *ends)  # A bare node gets the newest opset.
        # The evaluator knows these two only from opset 19, which extended what they had meant.
        quantizes = node.op_type in ("QuantizeLinear", "DequantizeLinear")
        opset = max(self._opset, 19) if quantizes else self._opset
        try:
            results = ReferenceEvaluator(alone, opsets={"": opset}).run(None, feed)
        except (NotImplementedError, ValueError, IndexError):  # As in a branch that never runs.
            return None
        return [np.asarray(result) for result in results]


def _keeps_sizes_exact(node: Any, free: set[str], feed: dict[str, Any]) -> bool:
    """Whether the node does to the primes among its inputs what it would do to any size."""
    if node.op_type in ("Cast", "Mul"):
        to, dtype = attributes_of(node).get("to"), feed[node.input[0]].dtype
        dtype = onnx.helper.tensor_dtype_to_np_dtype(to) if to else dtype
        largest = math.prod(int(np.abs(feed[name]).max(initial=0)) for name in node.input)
        return dtype in _SIZE_TYPES and largest <= np.iinfo(dtype).max
    if node.op_type == "Div":
        return not (feed[node.input[0]] % feed[node.input[1]]).any()
    if node.op_type == "Concat":
        return True
    return node.op_type in MOVES - {"CastLike"} and free.isdisjoint(node.input[1:])

"""One call of a module, in the form that the kernels, the operators and the exporters all take.

A call is a `Spec`, its `Steps` and its inputs. The inputs are all that has a gradient, in one
list of one type: x, the initial h and c if they were given, and the weights in PyTorch's order.
The outputs are y, the final h and, for an LSTM, the final c.

In eager mode a cell's call is a single step: x, the state, the flags and the outputs lack their
axes of time and of layers, and there is no y.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._chunks import read_checkpoint
from .._devices.host_arrays import widen_tensor
from .._dropout import read_probability
from .._layers import Kind, Record, describe
from .._stack import ALONE, FIRST_HALF, SECOND_HALF

type Tensors = Sequence[Tensor]

_data, _usual_update = attrgetter("data"), nn.RNNBase._update_flat_weights

_KINDS: dict[str, Kind] = {"RNN_TANH": "tanh", "RNN_RELU": "relu", "GRU": "gru", "LSTM": "lstm"}


class Spec(NamedTuple):
    """What is no tensor, and so is fixed in a compiled graph."""

    kind: Kind
    bias: bool
    projected: bool
    bidirectional: bool
    batch_first: bool
    given_states: int
    dropout: float
    recurrent_dropout: float
    checkpoint: int  # 0 for none.

    def split(self, inputs: Tensors) -> tuple[Tensor, Tensors, Tensors]:
        """x, the initial state and the weights."""
        first_weight = 1 + self.given_states
        return inputs[0], inputs[1:first_weight], inputs[first_weight:]

    def records(self, weights: Sequence[Any], dtype: Any = None) -> list[Record]:
        """Autocast's weights are cast to `dtype` here, so that no step of a loop keeps a copy."""
        if dtype is not None and weights[0].dtype is not dtype:
            weights = [_cast(weight, dtype) for weight in weights]
        kind, bias, projected = self[:3]
        count = 2 + 2 * bias + projected
        if len(weights) == count != 3:
            return [(kind, False, ALONE, tuple(weights))]
        places = (FIRST_HALF, SECOND_HALF) if self.bidirectional else (ALONE, ALONE)
        records: list[Record] = []
        for first in range(0, len(weights), count):
            own = tuple(weights[first : first + count])
            if count == 3:  # A projection, and no biases before it.
                own = (*own[:2], None, None, own[2])
            records.append((kind, False, places[len(records) % 2], own))
        return records

    def flatten(self, layers: Sequence[Sequence[Any]]) -> list[Any]:
        """From the arrays of each record back to one list of weights."""
        if self.projected and not self.bias:
            return [layer[slot] for layer in layers for slot in (0, 1, 4)]
        count, flat = 2 + 2 * self.bias + self.projected, list[Any]()
        for layer in layers:
            flat += layer[:count]
        return flat

    def levels(self, weights: Tensors) -> list[list[Record]]:
        records, directions = self.records(weights), 1 + self.bidirectional
        return [records[first : first + directions] for first in range(0, len(records), directions)]


class Steps(NamedTuple):
    """The tensors that have no gradient: which steps count, and what dropout drops."""

    lengths: Tensor | None = None
    mask: Tensor | None = None
    reset: Tensor | None = None
    batch_sizes: Tensor | None = None  # Of a PackedSequence. x and y are then [rows, features].
    seed: Tensor | None = None


NO_STEPS = Steps()

type Run = Callable[[Spec, Steps, Tensors], Tensors]
"""From a call to its outputs."""

type Tape = Callable[[Tensors, Sequence[Tensor | None], Sequence[bool], Any], list[Any]]
"""From the inputs, the outputs' gradients and which inputs want one, to the inputs' gradients.

If the last argument is not None, the weights' gradients are deferred to it, and left out.
"""


def _cast(weight: Tensor, dtype: Any) -> Tensor:
    widens = weight.is_cpu and dtype is torch.float32
    return widen_tensor(weight) if widens else weight.detach().to(dtype)


def values_of(weights: Tensors) -> tuple[Tensor, ...]:
    """The weights' memory, which stays with these even if a weight's `.data` is replaced."""
    return (*map(_data, weights),)


def spread(chosen: Tensors, wanted: Sequence[bool]) -> list[Tensor | None]:
    """From one tensor for each input that is wanted, to one or None for every input."""
    remaining = iter(chosen)
    return [next(remaining) if is_wanted else None for is_wanted in wanted]


def is_single_step(steps: Steps, x: Tensor) -> bool:
    return steps.batch_sizes is None and x.dim() < 3


def as_sequence(spec: Spec, steps: Steps, inputs: Tensors) -> tuple[Steps, Tensors]:
    """A single step as a sequence of one."""
    x, state, weights = spec.split(inputs)
    axes = (None,) * (3 - x.dim())
    mask, reset = (None if flags is None else flags[axes] for flags in (steps.mask, steps.reset))
    return Steps(mask=mask, reset=reset), [*(tensor[axes] for tensor in (x, *state)), *weights]


def run_as_sequence(run: Run, spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    """For whatever takes no single step."""
    _, *finals = run(spec, *as_sequence(spec, steps, inputs))
    # A view could not be detached in place.
    return [(part[0] if inputs[0].dim() == 2 else part[0, 0]).clone() for part in finals]


def flat_weights(module: Any) -> list[Tensor]:
    """A module's weights, found as torch.nn finds them."""
    names = module._flat_weights_names
    if torch.compiler.is_compiling() and not updates_its_own_way(type(module), vars(module)):
        # A tracer objects to the update, which would leave its stand-ins in the module.
        is_stale = module._weights_have_changed()
        weights = [getattr(module, name) for name in names] if is_stale else module._flat_weights
    else:
        module._update_flat_weights()
        weights = module._flat_weights
    for name, weight in zip(names, weights, strict=False):
        if not isinstance(weight, Tensor):
            raise TypeError(f"{name} is {describe(weight)}; expected a tensor")
    return [*weights]


def updates_its_own_way(kind: Any, fields: dict[str, Any]) -> bool:
    return kind._update_flat_weights is not _usual_update or "_update_flat_weights" in fields


def spec_for(module: Any, batch_first: bool, given_states: int) -> Spec:
    dropout = recurrent_dropout = 0.0
    if module.training:
        dropout = module.dropout if module.num_layers > 1 else 0.0
        recurrent_dropout = read_probability(module.recurrent_dropout, "recurrent_dropout")
    return Spec(
        _KINDS[module.mode],
        module.bias,
        module.proj_size > 0,
        bool(module.bidirectional),
        batch_first,
        given_states,
        dropout,
        recurrent_dropout,
        read_checkpoint(module.checkpoint) or 0,
    )

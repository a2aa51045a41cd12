"""From a module's arguments to a call, and from its outputs to what torch.nn returns."""

from __future__ import annotations

from functools import lru_cache, partial
from operator import is_, itemgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from .._devices.host_arrays import to_numpy
from .._layers import CELLS, WEIGHTS, describe
from ._autocast import run_autocast
from ._autograd import run_eagerly
from ._call import NO_STEPS, Run, Spec, Steps, Tensors, flat_weights, spec_for, updates_its_own_way
from ._internals import in_autocast

FROZEN = "_fastrnn_frozen"  # The attribute in which `freeze` gives a module a `Run` of its own.
# A module with this attribute follows torch.nn where a drop-in need not: in how y lies in memory,
# on which `view` and the masks of a later dropout depend, and in the masks of its own dropout.
ACCELERATED = "_fastrnn_accelerated"

_SEEDS = 2**63 - 1
_OPTIONS = (
    *("mode", "bias", "proj_size", "bidirectional", "batch_first", "num_layers"),
    *("training", "dropout", "recurrent_dropout", "checkpoint"),
)
_TYPES = {torch.float32, torch.float64, torch.float16, torch.bfloat16}
_pick_options = itemgetter(*_OPTIONS)


def run_unchecked(module: Any, x: Tensor, hx: Any, lengths: Any) -> tuple[Tensor, Any] | None:
    """The usual eager call, which takes less time than checking it here would.

    The kernels check its shapes anyway. If anything is amiss it returns None, and `run_tensor` then
    converts the arguments or raises what torch.nn does.
    """
    fields = vars(module)  # Reading a module's attributes is slow.
    state = () if hx is None else hx if type(hx) is tuple else (hx,)
    try:
        spec, pick_weights, transposes = _describe(
            _pick_options(fields), ACCELERATED in fields, len(state), *fields["_flat_weights_names"]
        )
        weights = pick_weights(fields["_parameters"])
        dtype, given = weights[0].dtype, len(state)
    except (KeyError, TypeError, AttributeError):  # A weight is computed, or an option is unusual.
        return None
    if spec is None or x.ndim != 3 or dtype not in _TYPES or not (x.is_cpu or x.is_cuda):
        return None
    if False in map(is_, weights, fields["_flat_weights"]) or updates_its_own_way(
        type(module), fields
    ):
        return None
    if x.dtype is not dtype or (given == 2) is not (type(hx) is tuple):
        return None
    if lengths is not None and type(lengths) is not Tensor:
        return None
    for part in state:
        if type(part) is not Tensor or part.dtype is not dtype:
            return None
    try:
        outputs = fields.get(FROZEN, run_eagerly)(
            spec,
            NO_STEPS if lengths is None else Steps(lengths),
            (x.transpose(0, 1) if transposes else x, *state, *weights),
        )
    except ValueError as error:
        if not hasattr(error, "fault"):  # It is a signal handler's.
            raise
        return None
    except RuntimeError:
        if all(weight is not None for weight in weights):
            raise
        return None
    y = outputs[0].transpose(0, 1) if transposes else outputs[0]
    return y, outputs[1] if len(outputs) == 2 else (outputs[1], outputs[2])


@lru_cache(maxsize=256)
def _describe(
    options: tuple[Any, ...], time_major: bool, given_states: int, *names: str
) -> tuple[Spec | None, Any, bool]:
    module = SimpleNamespace(**dict(zip(_OPTIONS, options, strict=True)))
    spec = spec_for(module, module.batch_first and not time_major, given_states)
    needs_more = spec.dropout or spec.recurrent_dropout or spec.checkpoint
    is_usual = given_states in (0, CELLS[spec.kind].states) and not needs_more
    return spec if is_usual else None, itemgetter(*names), module.batch_first and time_major


def run_tensor(
    module: Any, run: Run, x: Tensor, hx: Any, lengths: Any, mask: Any, reset: Any
) -> tuple[Tensor, Any]:
    rank = x.dim()
    if rank not in (2, 3):
        raise ValueError(f"input has shape {list(x.shape)}; expected it to be 2D or 3D")
    lengths = None if lengths is None else as_tensor(lengths, "lengths", "cpu")
    mask = None if mask is None else as_tensor(mask, "mask", x.device)
    reset = None if reset is None else as_tensor(reset, "reset", x.device)
    for name, flags in ("mask", mask), ("reset", reset):  # Before their axes are rearranged.
        if flags is not None and flags.shape != x.shape[:-1]:
            raise ValueError(f"{name} has shape {list(flags.shape)}; expected {list(x.shape[:-1])}")
    state = () if hx is None else _read_state(module, hx, rank)
    if rank == 3 and module.batch_first and ACCELERATED in vars(module):
        mask, reset = (None if flags is None else flags.T for flags in (mask, reset))
        x = x.transpose(0, 1)
        y, *state = _run(module, run, x, state, x.shape[1], False, lengths, mask, reset, None)
        return y.transpose(0, 1), _write_state(state)
    if rank == 3:
        batch_first = module.batch_first
        batch = x.shape[0 if batch_first else 1]
        y, *state = _run(module, run, x, state, batch, batch_first, lengths, mask, reset, None)
        return y, _write_state(state)

    lengths = None if lengths is None else torch.atleast_1d(lengths)
    mask, reset = (None if flags is None else flags[..., None] for flags in (mask, reset))
    state = [part[:, None] for part in state]
    y, *state = _run(module, run, x[:, None], state, 1, False, lengths, mask, reset, None)
    return y.squeeze(1), _write_state([part.squeeze(1) for part in state])


def run_packed(module: Any, run: Run, packed: PackedSequence, hx: Any) -> tuple[Any, Any]:
    x, batch_sizes, order, inverse = packed
    state: Tensors = ()
    batch = None
    if hx is not None:
        state = _read_state(module, hx, 3)
        if not len(batch_sizes):
            raise ValueError("batch_sizes is empty; expected at least one step")
        batch = state[0].shape[1] if torch.compiler.is_compiling() else int(batch_sizes[0])
    y, *state = _run(module, run, x, state, batch, False, None, None, None, batch_sizes, order)
    if inverse is not None:
        state = [part.index_select(1, inverse) for part in state]
    return PackedSequence(y, batch_sizes, order, inverse), _write_state(state)


def _run(
    module: Any,
    run: Run,
    x: Tensor,
    state: Tensors,
    batch: int | None,
    batch_first: bool,
    lengths: Tensor | None,
    mask: Tensor | None,
    reset: Tensor | None,
    batch_sizes: Tensor | None,
    order: Tensor | None = None,
) -> Tensors:
    weights = flat_weights(module)
    autocast = in_autocast()
    _check_input(module, x, weights[0], batch_sizes, autocast)
    if state:
        _check_state(module, state, x, batch, autocast)
        if order is not None:
            state = [part.index_select(1, order) for part in state]

    spec, inputs = spec_for(module, batch_first, len(state)), [x, *state, *weights]
    draws_its_own = spec.recurrent_dropout or spec.checkpoint or not x.is_cpu
    if spec.dropout and ACCELERATED in vars(module) and not draws_its_own:
        run, spec = partial(_run_by_levels, run, spec.dropout), spec._replace(dropout=0.0)
    # A tensor from PyTorch's generator, so that a CUDA graph draws new masks at each replay.
    drops = spec.dropout or spec.recurrent_dropout
    seed = torch.randint(_SEEDS, (1,), device=x.device) if drops else None
    is_plain = lengths is mask is reset is batch_sizes is seed is None
    steps = NO_STEPS if is_plain else Steps(lengths, mask, reset, batch_sizes, seed)
    return run_autocast(run, spec, steps, inputs) if autocast else run(spec, steps, inputs)


def _run_by_levels(run: Run, dropout: float, spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    """With PyTorch's dropout between them, so that a seeded run draws what it drew before."""
    x, state, weights = spec.split(inputs)
    levels, directions, finals = spec.levels(weights), 1 + spec.bidirectional, []
    for index, records in enumerate(levels):
        x = torch.dropout(x, dropout, True) if index else x
        own = [part[index * directions : (index + 1) * directions] for part in state]
        x, *final = run(spec, steps, [x, *own, *spec.flatten([each[WEIGHTS] for each in records])])
        finals.append(final)
    return [x, *map(torch.cat, zip(*finals, strict=True))]


def as_tensor(value: Any, name: str, device: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not torch.compiler.is_compiling():
        value = np.array(to_numpy(value, name))
    return torch.as_tensor(value, device=device)


def _read_state(module: Any, hx: Any, rank: int) -> Tensors:
    is_pair = module.mode == "LSTM"
    if is_pair and not (isinstance(hx, (tuple, list)) and len(hx) == 2):
        raise RuntimeError(f"hx is {describe(hx)}; expected a pair of tensors, h and c")
    state: Tensors = hx if is_pair else (hx,)
    for part in state:
        if not isinstance(part, Tensor):
            raise TypeError(f"hx holds {describe(part)}; expected a tensor")
        if part.dim() != rank:
            raise RuntimeError(
                f"hx has shape {list(part.shape)}; with {'' if rank == 3 else 'un'}batched input "
                f"it should also be {rank}-D"
            )
    return state


def _write_state(state: Tensors) -> Any:
    return state[0] if len(state) == 1 else tuple(state)


def _check_input(
    module: Any, x: Tensor, weight: Tensor, batch_sizes: Tensor | None, autocast: bool
) -> None:
    if (
        (x.dtype != weight.dtype and not autocast)
        or x.shape[-1] != module.input_size
        or (batch_sizes is not None and x.dim() != 2)
    ):
        module.check_input(x, batch_sizes)  # It raises the error that torch.nn does.
    if x.device != weight.device:
        raise RuntimeError(f"input is on {x.device}; expected {weight.device}, as the weights are")


def _check_state(module: Any, state: Tensors, x: Tensor, batch: int | None, autocast: bool) -> None:
    layers = module.num_layers * (2 if module.bidirectional else 1)
    for index, part in enumerate(state):
        units = module.hidden_size if index else module.proj_size or module.hidden_size
        if part.shape != (layers, batch, units):
            name = f"hidden[{index}]" if len(state) == 2 else "hidden"
            raise RuntimeError(
                f"Expected {name} size {(layers, batch, units)}, got {list(part.shape)}"
            )
        if (part.dtype != x.dtype and not autocast) or part.device != x.device:
            raise RuntimeError(
                f"hx is {part.dtype} on {part.device}; "
                f"expected {x.dtype} on {x.device}, as the input is"
            )

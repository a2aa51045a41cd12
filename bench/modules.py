"""A problem on the modules of torch.nn or fastrnn.torch, which are called alike."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .. import parameters
from .._commands.check.libraries import TorchLibrary
from .contender import Contender
from .timing import Call
from .workloads import Problem

type Form = Literal["padded", "packed", "repacked", "lengths"]
"""How a module gets the batch: with its padding, as a ready PackedSequence, packed and unpacked
within the call, or with fastrnn's `lengths=` or `mask=`."""


def tensor_maker(type_name: str, device: str = "cpu") -> Callable[[Any], Any]:
    return partial(TorchLibrary(place=device).upload, type_name=type_name)


def build_module(
    problem: Problem, module_class: Any, move: Callable[[Any], Any], **options: Any
) -> Any:
    """A module or cell of this class that holds the problem's weights."""
    w, weights = problem.workload, list(map(move, parameters(problem.layers)))
    if w.cell == "elman":
        options["nonlinearity"] = w.activation
    module = module_class(
        w.inputs, w.units, device=weights[0].device, dtype=weights[0].dtype, **options
    )
    with torch.no_grad():
        for parameter, weight in zip(module.parameters(), weights, strict=True):
            parameter.copy_(weight)
    return module


def for_inference(module: Any, library: Any, problem: Problem) -> Any:
    """torch.nn has no way to prepare its weights, except by quantizing them."""
    w = problem.workload
    if library is not torch.nn:
        return library.freeze(module, w.precision) if w.prepared or w.precision else module
    if w.precision != "int8":
        return module
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is deprecated, and has no successor for these modules.
        return torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(module))[0]


def module_contenders(
    name: str, library: Any, problem: Problem, form: Form, move: Callable[[Any], Any]
) -> list[Contender]:
    w, lengths = problem.workload, torch.tensor(problem.lengths)
    rnn = build_module(
        problem,
        getattr(library, w.node),
        move,
        num_layers=w.levels,
        batch_first=w.batch_first,
        bidirectional=w.bidirectional,
    )
    holes = form == "lengths" and problem.has_holes
    x, dy = (move(problem.open_holes(a) if holes else a) for a in (problem.x, problem.dy))
    steps = {"mask": move(problem.mask)} if holes else {"lengths": lengths}

    def pack(padded: Any) -> Any:
        return pack_padded_sequence(padded, lengths, w.batch_first, enforce_sorted=False)

    def unpack(packed: Any) -> Any:
        return pad_packed_sequence(packed, w.batch_first, total_length=w.steps)[0]

    if form == "packed":
        ready = pack(x)
        x, dy = ready.data, pack(dy).data
    leaves = [x.requires_grad_(), *rnn.parameters()]
    calls: dict[Form, Callable[[Any], Any]] = {
        "padded": lambda module: module(x)[0],
        "packed": lambda module: module(ready)[0].data,
        "repacked": lambda module: unpack(module(pack(x))[0]),
        "lengths": lambda module: module(x, **steps)[0],
    }
    call, model = calls[form], for_inference(rnn, library, problem)
    autocasts = w.precision and library is not torch.nn
    training_call = torch.autocast("cpu")(call) if autocasts else call

    def infer() -> list[Any]:
        with torch.inference_mode():
            return [call(model)]

    def train() -> Any:
        return torch.autograd.grad(training_call(rnn), leaves, dy)

    def arrays(result: Any) -> list[Any]:
        first, *rest = result
        return [unpack(ready._replace(data=first)) if form == "packed" else first, *rest]

    return [
        Contender(name, "infer", infer, arrays, form != "padded", holes),
        Contender(name, "train", train, arrays, form != "padded", holes, _load_autograd),
    ]


def other_operations() -> Call:
    """What a model does around its recurrent layer, just large enough to use every thread."""
    matrix = torch.ones(256 * torch.get_num_threads(), 128)
    return lambda: torch.tanh(matrix @ matrix[:128])


def _load_autograd() -> None:
    """Its first call imports much of PyTorch."""
    leaf = torch.ones(1, requires_grad=True)
    torch.autograd.grad(-leaf, leaf, torch.ones(1))

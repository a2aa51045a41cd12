"""A problem as a decoder runs it: one call for each step, whose output is the next input."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import Any, Literal, get_args

import torch

from .. import get_num_threads
from .contender import Contender
from .modules import build_module, for_inference, tensor_maker
from .timing import Call
from .workloads import Problem

Kind = Literal["cell", "module"]


class _Decoder:
    """A loop over a cell or a module of torch.nn or fastrnn.torch, from the problem's first x."""

    def __init__(self, library: Any, kind: Kind, problem: Problem) -> None:
        w, move = problem.workload, tensor_maker(problem.workload.dtype)
        class_name = f"{w.node}Cell" if kind == "cell" else w.node
        self.rnn = build_module(problem, getattr(library, class_name), move)
        # A module's axis of one step stays on throughout, so that no step pays for a view.
        self.first = move(problem.x[0] if kind == "cell" else problem.x[:1]).requires_grad_()
        self._kind, self._workload = kind, w

    def outputs(self, rnn: Any) -> list[Any]:
        """Takes the module to call, since inference may use a frozen copy."""
        x, state, outputs = self.first, None, []
        for _ in range(self._workload.steps):
            if self._kind == "module":
                x, state = rnn(x, state)
            else:
                state = rnn(x, state)
                x = state[0] if self._workload.cell == "lstm" else state
            outputs.append(x)
        return outputs


def decoder_contenders(name: str, library: Any, problem: Problem) -> Iterator[Contender]:
    """The cell comes first, and so gives the main figure."""
    for kind in get_args(Kind):
        yield from _contenders(f"{name} {kind}", library, kind, problem)


def graph_keeping_loop(library_name: str, kind: Kind, problem: Problem) -> Call:
    """For a fresh process. The call runs the forward half of training, and returns the last h."""
    torch.set_num_threads(get_num_threads())
    decoder = _Decoder(import_module(library_name), kind, problem)
    return lambda: (
        decoder.outputs(decoder.rnn)[-1].detach().view(problem.workload.batch, -1).numpy()
    )


def _contenders(name: str, library: Any, kind: Kind, problem: Problem) -> list[Contender]:
    decoder = _Decoder(library, kind, problem)
    model = for_inference(decoder.rnn, library, problem)
    leaves = [decoder.first, *decoder.rnn.parameters()]
    dy = tensor_maker(problem.workload.dtype)(problem.dy)

    def join(outputs: list[Any]) -> Any:
        return torch.stack(outputs).view_as(dy)

    def infer() -> list[Any]:
        with torch.inference_mode():
            return decoder.outputs(model)

    def train() -> list[Any]:
        for leaf in leaves:
            leaf.grad = None
        (join(decoder.outputs(decoder.rnn)) * dy).sum().backward()
        return [leaf.grad for leaf in leaves]

    def gradients(grads: list[Any]) -> list[Any]:
        return [grads[0].view_as(dy[0]), *grads[1:]]

    return [
        Contender(name, "infer", infer, lambda outputs: [join(outputs)]),
        Contender(name, "train", train, gradients),
    ]

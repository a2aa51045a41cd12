"""What streaming, dropout, resets, checkpoints and loops cost on the CPU, beside their targets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .. import Gradients, Stream, backward, forward, get_num_threads, parameters
from .._devices.arrays import NumPyArray
from .._layers import Layers
from . import rivals
from .contender import Contender, check_agreement, fastrnn_contenders
from .measure import time_agreeing
from .memory import added_megabytes
from .timing import Call, nothing, time_in_rounds
from .workloads import CELLS, NAMED, Problem, Workload

_DROPOUT = 0.2
_RESET_SHARE = 0.05
_CHECKPOINT = 256


@dataclass(frozen=True)
class Figure:
    workload: Workload
    quantity: str
    value: float
    unit: str
    target: float
    readings: dict[str, float]  # What the value was worked out from.
    readings_unit: str = "ms"
    higher_is_better: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.target if self.higher_is_better else self.value <= self.target


@dataclass(frozen=True)
class Feature:
    measure: Callable[[Problem, int, Sequence[str]], Iterator[Figure]]
    workloads: Sequence[Workload]
    cells: Sequence[str] = tuple(CELLS)
    needs: Sequence[str] = ()  # One of these rivals, if there are any.


def _stream(problem: Problem, rounds: int, rival_names: Sequence[str]) -> Iterator[Figure]:
    """One sample is all the problem's steps, so that reading the clock does not count."""
    w, inputs = problem.workload, list(problem.x)
    stream = Stream(problem.layers, w.batch)

    def run() -> list[Any]:
        for x in inputs:
            h = stream.step(x)
        return [h]

    theirs = list(rivals.steppers(rival_names, problem, get_num_threads()))
    times = time_agreeing(problem, [Contender("fastrnn", "infer", run)], theirs, rounds)
    ratio = min(times[rival.name] for rival in theirs) / times["fastrnn"]
    target, per_step = 2 if w.units <= 64 else 1, _scaled(times, 1e6 / w.steps)
    yield Figure(w, "Stream.step over best rival", ratio, "x", target, per_step, "us", True)


def _dropout(problem: Problem, rounds: int, _: Sequence[str]) -> Iterator[Figure]:
    kinds = {name: {name: _DROPOUT} for name in ("dropout", "recurrent_dropout")}
    return _costs(problem, rounds, kinds | {"both kinds": dict.fromkeys(kinds, _DROPOUT)})


def _reset(problem: Problem, rounds: int, _: Sequence[str]) -> Iterator[Figure]:
    reset = np.random.default_rng(0).random(problem.counts.shape) < _RESET_SHARE
    return _costs(problem, rounds, {"reset": {"reset": reset}})


def _costs(problem: Problem, rounds: int, variants: dict[str, dict[str, Any]]) -> Iterator[Figure]:
    runs = {}
    for name, options in {"without": {}, **variants}.items():
        _, train = fastrnn_contenders(problem, **options)
        runs[name] = train.run
    times = _scaled(time_in_rounds(runs, rounds), 1e3)
    for name in variants:
        cost = 100 * (times[name] / times["without"] - 1)
        readings = {"with": times[name], "without": times["without"]}
        yield Figure(problem.workload, f"{name}, cost in training", cost, "%", 15, readings)


def _checkpoint(problem: Problem, rounds: int, _: Sequence[str]) -> Iterator[Figure]:
    w, choices = problem.workload, {"with": _CHECKPOINT, "without": None}
    megabytes, gradients = {}, {}
    for name, checkpoint in choices.items():
        added, gradients[name] = added_megabytes(_set_up_training, w, checkpoint)
        megabytes[name] = added - problem.x.nbytes / 1e6  # The gradient of x does not count.
    yield Figure(w, "checkpoint, memory added", megabytes["with"], " MB", 100, megabytes, "MB")
    runs = {
        name: partial(_train, problem.x, problem.layers, checkpoint)
        for name, checkpoint in choices.items()
    }
    recomputed = Contender("checkpoint", "train", runs["with"])
    check_agreement(problem, gradients["without"], recomputed, gradients["with"])
    times = _scaled(time_in_rounds(runs, rounds), 1e3)
    yield Figure(w, "checkpoint, time", times["with"] / times["without"], "x", 1.4, times)


def _scaling(problem: Problem, rounds: int, _: Sequence[str]) -> Iterator[Figure]:
    w = problem.workload
    problems = [problem, Problem(replace(w, steps=10 * w.steps))]
    for mode, call in (
        ("inference", _infer),
        ("training", partial(_train, checkpoint=_CHECKPOINT)),
    ):
        runs = {f"T={len(one.x)}": partial(call, one.x, one.layers) for one in problems}
        times = _scaled(time_in_rounds(runs, rounds), 1e3)
        short, long = times.values()
        yield Figure(w, f"{mode} at 10 times T", long / short, "x", 11, times)


def _loop(problem: Problem, _rounds: int, _: Sequence[str]) -> Iterator[Figure]:
    """A decoder's loop with its graph kept. Its inputs are its outputs, so I becomes H."""
    from .decoders import graph_keeping_loop

    w = replace(problem.workload, inputs=problem.workload.units)
    problem = Problem(w)
    weights = sum(array.nbytes for array in parameters(problem.layers)) / 1e6
    loops: dict[str, Callable[[Problem], Call]] = {
        "as a module": partial(graph_keeping_loop, "fastrnn.torch", "module"),
        "as a cell": partial(graph_keeping_loop, "fastrnn.torch", "cell"),
        "through forward": _loop_of_forward,
    }
    rival = partial(graph_keeping_loop, "torch.nn", "cell")
    theirs, expected = added_megabytes(_set_up_loop, w, rival)
    target = 1.25 * theirs + 2 * weights
    for name, make_loop in loops.items():
        ours, last = added_megabytes(_set_up_loop, w, make_loop)
        check_agreement(problem, [last], Contender("PyTorch cell", "infer", nothing), [expected])
        readings = {"fastrnn": ours, "PyTorch cell": theirs, "weights": weights}
        yield Figure(w, f"loop {name}, memory added", ours, " MB", target, readings, "MB")


def _infer(x: NumPyArray, layers: Layers) -> Any:
    return forward(x, layers, sequences=False, save=False)


def _train(x: NumPyArray, layers: Layers, checkpoint: int | None) -> Gradients:
    out = forward(x, layers, sequences=False, checkpoint=checkpoint)
    return backward(out, dlast=np.ones_like(out.last))


def _set_up_training(w: Workload, checkpoint: int | None) -> Call:
    problem = Problem(w)
    x = problem.x
    return lambda: parameters(_train(x, problem.layers, checkpoint).layers)


def _set_up_loop(w: Workload, make_loop: Callable[[Problem], Call]) -> Call:
    """A short loop on other weights goes first, so that loading a library's code does not count."""
    make_loop(Problem(replace(w, steps=2, inputs=8, units=8)))()
    return make_loop(Problem(w))


def _loop_of_forward(problem: Problem) -> Call:
    first = problem.x[:1]

    def run() -> Any:
        kept = [forward(first, problem.layers)]
        while len(kept) < problem.workload.steps:
            kept.append(forward(kept[-1].y, problem.layers, kept[-1].state))
        return kept[-1].last

    return run


def _scaled(times: dict[str, float], factor: float) -> dict[str, float]:
    return {name: factor * seconds for name, seconds in times.items()}


FEATURES = {
    "stream": Feature(
        _stream, [Workload("step", 200, 1, h, h) for h in (16, 64, 256)], needs=rivals.STEPPING
    ),
    "dropout": Feature(_dropout, [NAMED["stack"]]),
    "reset": Feature(_reset, [NAMED["stack"]]),
    "checkpoint": Feature(_checkpoint, [Workload("long", 100_000, 8, 16, 128, 3)], ["lstm"]),
    "scaling": Feature(_scaling, [Workload("thin", 100_000, 2, 16, 32, 2)]),
    "loop": Feature(
        _loop, [Workload("loop", 400, b, 512, 512) for b in (1, 16)], ["lstm", "gru"], ["torch"]
    ),
}

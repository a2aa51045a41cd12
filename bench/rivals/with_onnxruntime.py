"""ONNX Runtime: inference in float32, and for the LSTM in int8."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnxruntime

from ... import _native
from ..._devices.arrays import NumPyArray
from ..contender import Contender
from ..timing import Call
from ..workloads import Problem
from .onnx_model import build_model, build_step


def contenders(problem: Problem, threads: int, skips_padding: bool) -> Iterator[Contender]:
    w = problem.workload
    if w.dtype != "float32" or (w.precision and (w.precision, w.cell) != ("int8", "lstm")):
        return
    model, feed = build_model(problem, skips_padding)
    session = _open_session(_quantize(model) if w.precision else model, threads)
    name = "ORT lengths" if skips_padding else "ORT"
    yield Contender(name, "infer", lambda: session.run(None, feed), skips_padding=skips_padding)


def steppers(problem: Problem, threads: int) -> Iterator[Contender]:
    model, zeros = build_step(problem)
    inputs = list(problem.x.reshape(-1, *zeros["x"].shape))

    def h_of(state: list[NumPyArray]) -> list[NumPyArray]:
        return [state[0].reshape(problem.workload.batch, -1)]

    for name, count in ({"ORT": threads} | ({"ORT 1 thread": 1} if threads > 1 else {})).items():
        session = _open_session(model, count)
        yield Contender(name, "infer", _step_by_run(session, zeros, inputs), h_of)
        yield Contender(f"{name} bound", "infer", _step_by_binding(session, zeros, inputs), h_of)


def _quantize(model: bytes) -> bytes:
    from onnxruntime.quantization import quantize_dynamic

    # Without byte products its sums saturate unless the weights have 7 bits, as its manual says.
    own = _native.choose_format(_native.Precision.int8, _native.supported_isas()[-1])
    saturates = own != _native.Format.int8
    with TemporaryDirectory() as folder:
        logging.disable(logging.WARNING)  # Its advice is for models that have more to optimise.
        path = Path(folder, "model.onnx")
        quantize_dynamic(onnx.load_from_string(model), path, reduce_range=saturates)
        logging.disable(logging.NOTSET)
        return path.read_bytes()


def _open_session(model: bytes, threads: int) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _step_by_run(session: Any, zeros: dict[str, NumPyArray], inputs: list[NumPyArray]) -> Call:
    feed, outputs = dict(zeros), [output.name for output in session.get_outputs()]

    def run() -> Any:
        for x in inputs:
            feed["x"] = x
            state = session.run(outputs, feed)
            feed["h"] = state[0]
            if "c" in feed:
                feed["c"] = state[1]
        return state

    return run


def _step_by_binding(session: Any, zeros: dict[str, NumPyArray], inputs: list[NumPyArray]) -> Call:
    """Two bindings take turns, and each writes the state that the other reads."""
    wrap, outputs = onnxruntime.OrtValue.ortvalue_from_numpy, session.get_outputs()
    bound_x = zeros["x"].copy()
    states = [[zeros["h"].copy() for _ in outputs] for _ in range(2)]
    bindings = []
    for old, new in (states, states[::-1]):
        binding = session.io_binding()
        for name, array in zip(zeros, [bound_x, *old], strict=True):
            binding.bind_ortvalue_input(name, wrap(array))
        for output, array in zip(outputs, new, strict=True):
            binding.bind_ortvalue_output(output.name, wrap(array))
        bindings.append((binding, new))
    turns = cycle(bindings)

    def run() -> Any:
        for x, (binding, state) in zip(inputs, turns, strict=False):  # noqa: B007
            bound_x[...] = x
            session.run_with_iobinding(binding)
        return state

    return run

"""ONNX Runtime: inference in float32 only."""

from __future__ import annotations

from collections.abc import Iterator

import onnxruntime

from ..contender import Contender
from ..workloads import Problem
from .onnx_model import build_model


def contenders(problem: Problem, threads: int, skips_padding: bool) -> Iterator[Contender]:
    if problem.workload.dtype != "float32":
        return
    onnxruntime.disable_telemetry_events()
    model, feed = build_model(problem, skips_padding)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    name = "ORT lengths" if skips_padding else "ORT"
    yield Contender(name, "infer", lambda: session.run(None, feed), skips_padding=skips_padding)

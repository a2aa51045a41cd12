"""OpenVINO: inference in float32, and in bfloat16 where the processor has it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from ..contender import Contender
from ..workloads import Problem
from .onnx_model import build_model

# Importing OpenVINO reports usage over the network, unless its telemetry package seems absent.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

# A Core that is freed unmaps the signal stack that it set, and the next signal kills the process.
_CORE = openvino.Core()


def contenders(problem: Problem, threads: int, skips_padding: bool) -> Iterator[Contender]:
    if problem.workload.dtype != "float32" or problem.workload.precision == "int8":
        return
    model, feed = build_model(problem, skips_padding)
    request = compile_model(model, threads, problem.workload.precision).create_infer_request()
    yield Contender(
        "OpenVINO lengths" if skips_padding else "OpenVINO",
        "infer",
        lambda: request.infer(feed, share_inputs=True, share_outputs=True),
        lambda outputs: outputs.to_tuple(),
        skips_padding,
    )


def compile_model(model: bytes, threads: int, precision: str | None = None) -> Any:
    """With lengths OpenVINO loops over steps. Only the padded batch gets its fused node."""
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if precision else "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    return _CORE.compile_model(_CORE.read_model(model), "CPU", options)

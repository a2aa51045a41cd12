"""The other libraries. On unequal lengths each runs both with and without its padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib import import_module, metadata, util

from ..contender import Contender
from ..workloads import Problem

# Each has a module `with_<name>` here, and needs these packages.
NEEDS = {
    "torch": ["torch"],
    "jax": ["jax"],
    "onnxruntime": ["onnxruntime", "onnx"],
    "openvino": ["openvino", "onnx"],
}
STEPPING = ("torch", "onnxruntime")


def installed() -> list[str]:
    return [name for name, packages in NEEDS.items() if all(map(util.find_spec, packages))]


def version(name: str) -> str:
    distribution = metadata.packages_distributions()[name][0]
    return metadata.version(distribution)


def contenders(names: Sequence[str], problem: Problem, threads: int) -> Iterator[Contender]:
    for name in names:
        module = import_module(f".with_{name}", __name__)
        for skips_padding in (False, True) if problem.ragged else (False,):
            yield from module.contenders(problem, threads, skips_padding)


def steppers(names: Sequence[str], problem: Problem, threads: int) -> Iterator[Contender]:
    """Each `run` takes the problem's steps one call at a time, and returns the last h."""
    for name in names:
        if name in STEPPING:
            yield from import_module(f".with_{name}", __name__).steppers(problem, threads)

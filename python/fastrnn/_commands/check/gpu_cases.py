"""The cases that reach each kernel that a GPU can run. They are small enough for an emulator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ... import _devices
from ..._layers import ACTIVATIONS, Bidirectional
from .libraries import GpuLibrary
from .problems import (
    GATED,
    KINDS,
    general_problem,
    layer_of,
    make_problem,
    mixed_stack,
    ragged_problem,
)
from .trial import Trial

_PERSISTENT_KINDS = ["tanh", "gru", "lstm"]
_HALF_TYPES = ["float16", "bfloat16"]
_TILE = 8  # Sequences.
_FUSED_INPUTS = 4  # Up to this many, a scalar kernel computes the input's product itself.
_FEW_BLOCKS = 8  # Larger groups get few steps, since an emulator takes long over each.


@dataclass(frozen=True)
class Case:
    name: str
    type_name: str
    check: Callable[[GpuLibrary, str], float]
    forced: dict[str, Any] = field(default_factory=dict)  # Choices taken from the planner.


@dataclass(frozen=True)
class Runnable:
    """A persistent kernel, with a cell and a type in which the GPU can run it."""

    index: int
    family: str
    link: str
    width: int
    blocks: int
    kind: str
    type_name: str
    lanes: int  # A layer's units must be a multiple of this.
    most_tiles: int
    can_fuse: bool

    @property
    def ragged_width(self) -> int:
        return self.width - 5 * self.lanes

    def case(self, what: str, check: Callable[[GpuLibrary, str], float], **forced: Any) -> Case:
        shape = f"{self.family}, {self.link}, {self.width} units, {self.blocks} blocks"
        name = f"{self.type_name} {self.kind} kernel {self.index} ({shape}), {what}"
        return Case(name, self.type_name, check, {"kernel": self.index, **forced})


def list_cases(module: Any, library: GpuLibrary) -> list[Case]:
    kernels = list_runnable(module, library)
    return [
        *(case for kernel in kernels for case in _variant_cases(kernel)),
        *(case for kernel in one_of_each_sort(kernels) for case in _feature_cases(kernel)),
        *(case for type_name in library.types for case in _type_cases(type_name)),
        *_product_cases(),
    ]


def run_case(case: Case, module: Any, library: GpuLibrary) -> float:
    """Returns the largest error as a share of its tolerance, or raises MismatchError."""
    with _devices.configured(f"cuda:{library.index}", _settings(module, library, **case.forced)):
        return case.check(library, case.type_name)


def list_runnable(module: Any, library: GpuLibrary) -> list[Runnable]:
    runnable = []
    for index, kernel in enumerate(module.KERNELS):
        settings = _settings(module, library, kernel=index)
        sort = kernel.family.name, kernel.link.name, kernel.width, kernel.blocks
        for kind, type_name in product(_PERSISTENT_KINDS, library.types):
            form = getattr(module.Form, kind if kind in GATED else "elman")
            type_ = module.Type[type_name]
            if module.plan(settings, form, 1, kernel.width, False, type_).kernel == index:
                layout = kernel.layout(form, type_, False)
                limits = layout.lanes, layout.most_tiles, layout.can_fuse
                runnable.append(Runnable(index, *sort, kind, type_name, *limits))
    return runnable


def one_of_each_sort(kernels: list[Runnable]) -> list[Runnable]:
    """The narrowest float32 kernel of each family, link and cell."""
    narrowest: dict[tuple[str, str, str], Runnable] = {}
    for kernel in sorted(kernels, key=lambda kernel: kernel.width):
        if kernel.type_name == "float32":
            narrowest.setdefault((kernel.family, kernel.link, kernel.kind), kernel)
    return list(narrowest.values())


def product_case(what: str, inputs: int, units: int, steps: int, batch: int, **forced: Any) -> Case:
    check = partial(_check_products, inputs, units, steps, batch)
    return Case(f"float32 bulk products, {what}", "float32", check, {"family": "stepwise"} | forced)


def _settings(
    module: Any,
    library: GpuLibrary,
    family: str | None = None,
    multiprocessors: int | None = None,
    **forced: Any,
) -> Any:
    device = module.describe_device(library.index)
    if multiprocessors:  # A small problem is then planned as a large one is on the whole GPU.
        device.multiprocessors = min(device.multiprocessors, multiprocessors)
    return module.Settings(device, family=family and getattr(module.Family, family), **forced)


def _variant_cases(kernel: Runnable) -> Iterator[Case]:
    """Between them, a kernel's cases fill its width and leave it ragged."""
    kind, full, ragged = kernel.kind, kernel.width, kernel.ragged_width
    if kernel.family == "scalar":
        steps = 19 if kernel.blocks <= _FEW_BLOCKS else 5
        for inputs, units in (_FUSED_INPUTS - 1, full), (_FUSED_INPUTS + 1, ragged):
            check = partial(_check_layer, kind, inputs, units, steps, 2, infers=True)
            yield kernel.case(f"{inputs} inputs", check)
        return
    # With one sequence more than a group holds, a second group is nearly empty.
    shapes = [(1, full, _TILE - 1), (min(2, kernel.most_tiles), ragged, _TILE + 1)]
    if kernel.most_tiles > 1 and kernel.blocks <= _FEW_BLOCKS:
        shapes += [
            (3, ragged, 3 * _TILE + 1),
            (kernel.most_tiles, full, kernel.most_tiles * _TILE - 3),
        ]
    for tiles, units, batch in shapes:
        # A mailbox in the L2 cache is used again from the sixth step on.
        steps = 7 if kernel.blocks <= _FEW_BLOCKS and tiles <= 2 else 3
        check = partial(_check_layer, kind, 7, units, steps, batch, infers=kernel.blocks == 1)
        yield kernel.case(f"{batch} sequences", check, tiles=tiles)


def _feature_cases(kernel: Runnable) -> Iterator[Case]:
    batch = 3 if kernel.family == "scalar" else _TILE + 1
    check = partial(
        _check_both_directions, kernel.kind, (kernel.ragged_width, 7 * kernel.lanes), batch
    )
    # There is room for one group in each direction, so groups that meet in L2 take turns.
    yield kernel.case("both directions", check, tiles=1, multiprocessors=2 * kernel.blocks)
    for activation in ACTIVATIONS[1:] if kernel.kind == "tanh" else []:
        check = partial(_check_layer, activation, 3, kernel.ragged_width, 3, 2, infers=True)
        yield kernel.case(f"with {activation}", check)


def _type_cases(type_name: str) -> Iterator[Case]:
    is_half = type_name in _HALF_TYPES
    for kind in KINDS:
        if kind != "relu" or not is_half:  # There, rounding would decide which units are on.
            check = partial(_check_layer, kind, 5, 45, 5, 9, infers=True)
            yield Case(f"{type_name} {kind} stepwise", type_name, check, {"family": "stepwise"})
    yield Case(f"{type_name} stack", type_name, _check_stack)
    yield Case(f"{type_name} Stream", type_name, _check_stream)


def _product_cases() -> Iterator[Case]:
    """The bulk products choose their tiles, and cut their sums, to fill the multiprocessors."""
    yield product_case("many rows", inputs=37, units=29, steps=23, batch=131)
    yield product_case("large", inputs=251, units=253, steps=3, batch=167, multiprocessors=4)
    yield product_case("large, many rows", 123, 125, steps=15, batch=133, multiprocessors=4)


def _check_layer(
    kind: str,
    inputs: int,
    units: int,
    steps: int,
    batch: int,
    library: GpuLibrary,
    type_name: str,
    infers: bool = False,
) -> float:
    """Inference with nothing but lengths has a variant of its own in some kernels."""
    layer = layer_of(kind, inputs, units)
    error = Trial(general_problem(layer, steps, batch), library, type_name).train()
    if not infers:
        return error
    return max(error, Trial(ragged_problem(layer, steps, batch), library, type_name).infer())


def _check_both_directions(
    kind: str, units: tuple[int, int], batch: int, library: GpuLibrary, type_name: str
) -> float:
    layer = Bidirectional(*(layer_of(kind, 6, own) for own in units))
    problem = ragged_problem(layer, 3, batch)
    # Lengths that stay on the host reach the GPU through a kernel of their own.
    on_host = problem.with_options(lengths=problem.options["lengths"].tolist())
    return Trial(on_host, library, type_name).train()


def _check_stack(library: GpuLibrary, type_name: str) -> float:
    layers = mixed_stack(np.float64)
    if type_name in _HALF_TYPES:  # Each level adds its own roundings to the error.
        layers = [layer_of("gru", 5, 18), layers[2]]
    problem = general_problem(layers, 4, 3)
    return Trial(problem, library, type_name).train()


def _check_stream(library: GpuLibrary, type_name: str) -> float:
    layers = [layer_of("gru", 3, 21), layer_of("lstm", 21, 18)]
    return Trial(make_problem(layers, 4, 2), library, type_name).stream()


def _check_products(
    inputs: int, units: int, steps: int, batch: int, library: GpuLibrary, type_name: str
) -> float:
    problem = make_problem(layer_of("tanh", inputs, units), steps, batch)
    return Trial(problem, library, type_name).train()

"""The command's options, and the workloads and rivals that they choose."""

from __future__ import annotations

import argparse
from dataclasses import replace
from importlib import util
from pathlib import Path
from typing import Any, get_args

from .._commands.check.libraries import TorchLibrary
from .._commands.options import UsageError, at_least, check_writable
from .._devices import PRECISIONS, cuda
from .._devices.arrays import FLOAT_TYPES
from . import rivals
from .contender import Mode
from .drawn import draw_decoders, draw_workloads
from .features import FEATURES, Feature
from .workloads import CELLS, DECODERS, NAMED, Api, LengthKind, Workload

_MIXED = "mixed"
_SEQUENCE_CHANGES = ["levels", "bidirectional", "lengths", "batch_first"]
_CHANGES = [*_SEQUENCE_CHANGES, "activation", "dtype", "api", "prepared", "precision"]
_SEQUENCE_APIS: tuple[Api, ...] = ("numpy", "tensors", "torch")  # What 'mixed' draws from.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workloads",
        nargs="*",
        type=_workload,
        metavar="WORKLOAD",
        help=f"a shape as T,B,I,H or one of {', '.join(NAMED)} (default: all of those)",
    )
    parser.add_argument("--random", type=at_least(1), default=0, metavar="N", help="draw N shapes")
    parser.add_argument("--seed", type=at_least(0), default=0, help="for --random (default: 0)")
    parser.add_argument(
        "--features",
        nargs="*",
        choices=list(FEATURES),
        help="measure these instead (default: all), on their own shapes or on any that are given",
    )
    changes = parser.add_argument_group(
        "changes to every workload", "With --random, 'mixed' draws one for each shape."
    )
    changes.add_argument(
        "--cell", nargs="+", choices=[*CELLS, _MIXED], help="each in turn (default: elman)"
    )
    changes.add_argument(
        "--api",
        choices=[*get_args(Api), _MIXED],
        help="forward and backward on arrays (default) or tensors, or the fastrnn.torch modules; "
        "steps, which 'mixed' never draws: a decoder's loop of T calls of a cell, against PyTorch",
    )
    changes.add_argument("--layers", dest="levels", type=at_least(1), metavar="N")
    changes.add_argument("--bidirectional", action="store_true", default=None)
    changes.add_argument("--lengths", choices=[*get_args(LengthKind), _MIXED])
    changes.add_argument("--activation", choices=["tanh", "relu"], help="of Elman cells")
    changes.add_argument("--batch-first", action="store_true", default=None)
    changes.add_argument("--dtype", choices=FLOAT_TYPES, help="half types: against PyTorch alone")
    changes.add_argument(
        "--prepared",
        action="store_true",
        default=None,
        help="time inference alone, on weights from fastrnn.prepare or fastrnn.torch.freeze",
    )
    changes.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="against the rivals that have it, with each one's error; int8 times inference alone",
    )
    method = parser.add_argument_group("method")
    method.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="cuda: against cuDNN"
    )
    method.add_argument("--mode", choices=get_args(Mode), help="(default: both)")
    method.add_argument(
        "--rivals", nargs="*", choices=list(rivals.NEEDS), help="(default: all that are installed)"
    )
    method.add_argument("--threads", type=at_least(1), metavar="N", help="for every library")
    method.add_argument("--rounds", type=at_least(1), default=5, metavar="N", help="(default: 5)")
    method.add_argument(
        "--between-ops",
        action="store_true",
        help="put each call between untimed PyTorch operations that use its threads",
    )
    output = parser.add_argument_group("output")
    output.add_argument("--verbose", action="store_true", help="show plans and every rival's time")
    output.add_argument("--json", type=Path, metavar="FILE")
    output.add_argument("--chart", type=Path, metavar="FILE", help="a .png, .svg or .pdf file")


def check(arguments: argparse.Namespace) -> None:
    """Finds now what would otherwise lose the results of a long run."""
    for path in filter(None, [arguments.json, arguments.chart]):
        check_writable(path)
    if arguments.chart and arguments.chart.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--chart is {arguments.chart}; expected a .png, .svg or .pdf file")
    if arguments.chart and not util.find_spec("matplotlib"):
        raise UsageError("--chart needs: pip install matplotlib")
    mixed = _MIXED in (arguments.api, arguments.lengths, *(arguments.cell or []))
    if mixed and (arguments.workloads or not arguments.random):
        raise UsageError("'mixed' is for drawn shapes alone; expected --random N and no WORKLOAD")
    if arguments.features is not None:
        fixed = [*_CHANGES, "random", "mode", "between_ops", "chart"]
        if arguments.device == "cuda" or any(getattr(arguments, name) for name in fixed):
            raise UsageError(
                "--features takes only shapes, --cell, --rivals, --threads, --rounds and --json"
            )
    if arguments.prepared and arguments.mode == "train":
        raise UsageError("--prepared times inference; expected --mode infer or no --mode")
    if arguments.precision:
        _check_precision(arguments)
    if arguments.api == "steps":
        _check_steps(arguments)
    if arguments.device == "cuda":
        if arguments.between_ops:
            raise UsageError("--between-ops is about the CPU's threads; expected --device cpu")
        _check_gpu()


def _check_precision(arguments: argparse.Namespace) -> None:
    if (
        arguments.device == "cuda"
        or arguments.dtype not in (None, "float32")
        or arguments.api == "steps"
    ):
        raise UsageError(
            "--precision is for float32 sequences on the CPU; "
            "expected no --dtype, --api steps or --device cuda"
        )
    if arguments.precision == "int8" and arguments.mode == "train":
        raise UsageError("int8 is for inference; expected --mode infer or no --mode")


def _check_steps(arguments: argparse.Namespace) -> None:
    if arguments.device == "cuda" or any(getattr(arguments, name) for name in _SEQUENCE_CHANGES):
        raise UsageError(
            "--api steps runs one cell on the CPU; expected no --layers, --bidirectional, "
            "--lengths, --batch-first or --device cuda"
        )
    for w in arguments.workloads:
        if not w.can_feed_back:
            raise UsageError(
                f"--api steps feeds each output back, but was given {w.describe()}; "
                "expected I = H, one layer and equal lengths"
            )


def _check_gpu() -> None:
    """The benchmark runs on the first GPU."""
    try:
        gpu = cuda.find_gpu(0)
        if gpu.obstacle:
            raise UsageError(str(gpu))
    except RuntimeError as error:
        raise UsageError(f"CUDA is not available: {error}") from None
    try:
        TorchLibrary().select()
    except RuntimeError as error:
        raise UsageError(f"--device cuda compares with PyTorch's cuDNN, but {error}") from None


def choose_workloads(arguments: argparse.Namespace) -> list[Workload]:
    given = {name: getattr(arguments, name) for name in _CHANGES}
    changes = {name: value for name, value in given.items() if value not in (None, _MIXED)}
    apis, unequal = _possible_apis(arguments), get_args(LengthKind)[1:]
    if arguments.api != _MIXED:
        changes.setdefault("api", apis[0])
    choices: dict[str, Any] = {"most_units": 2048} if arguments.device == "cuda" else {}
    if arguments.lengths == _MIXED:
        choices["unequal"] = unequal
    chosen = []
    for cell in dict.fromkeys(arguments.cell or ["elman"]):
        cells = list(CELLS) if cell == _MIXED else [cell]
        if arguments.api == "steps":
            usual, drawn = DECODERS, draw_decoders(arguments.random, arguments.seed, cells)
        else:
            usual = list(NAMED.values())
            drawn = draw_workloads(
                arguments.random, arguments.seed, cells=cells, apis=apis, **choices
            )
        for w in [*arguments.workloads, *drawn] or usual:
            chosen.append(replace(w, **changes).with_cell(w.cell if cell == _MIXED else cell))
    return chosen


def choose_features(
    arguments: argparse.Namespace, rival_names: list[str]
) -> list[tuple[Feature, Workload]]:
    chosen: list[tuple[Feature, Workload]] = []
    for name in dict.fromkeys(arguments.features or FEATURES):
        feature = FEATURES[name]
        if feature.needs and not set(rival_names) & set(feature.needs):
            raise UsageError(f"the feature {name} needs a rival: {' or '.join(feature.needs)}")
        resized = [
            replace(
                feature.workloads[0], steps=w.steps, batch=w.batch, inputs=w.inputs, units=w.units
            )
            for w in arguments.workloads
        ]
        for cell in dict.fromkeys(arguments.cell or feature.cells):
            chosen += [(feature, w.with_cell(cell)) for w in resized or feature.workloads]
    return chosen


def choose_modes(arguments: argparse.Namespace) -> tuple[Mode, ...]:
    only = "infer" if arguments.prepared or arguments.precision == "int8" else arguments.mode
    return tuple(mode for mode in get_args(Mode) if only in (None, mode))


def choose_rivals(arguments: argparse.Namespace) -> list[str]:
    torch_alone = arguments.device == "cuda" or arguments.api == "steps"
    wanted, installed = ["torch"] if torch_alone else arguments.rivals, rivals.installed()
    for name in wanted or []:
        if name not in installed:
            raise UsageError(f"the rival {name} needs: pip install {' '.join(rivals.NEEDS[name])}")
    return installed if wanted is None else list(dict.fromkeys(wanted))


def _possible_apis(arguments: argparse.Namespace) -> tuple[Api, ...]:
    if arguments.device == "cpu" and arguments.dtype != "bfloat16":
        return _SEQUENCE_APIS
    if arguments.api == "numpy":
        raise UsageError("NumPy has neither bfloat16 nor a GPU; expected --api tensors or torch")
    return _SEQUENCE_APIS[1:]


def _workload(text: str) -> Workload:
    if text in NAMED:
        return NAMED[text]
    sizes = text.split(",")
    if len(sizes) != 4:
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither T,B,I,H nor one of {', '.join(NAMED)}"
        )
    steps, batch, inputs, units = map(at_least(1), sizes)
    return Workload(text, steps, batch, inputs, units)

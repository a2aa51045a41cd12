"""Times fastrnn beside the rivals that are installed."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import util
from pathlib import Path
from typing import get_args

from .. import _cuda, get_num_threads, set_num_threads
from .._arrays import FLOAT_TYPES
from .._command_line import UsageError, at_least
from .._info import describe_setup
from . import report, rivals
from .contender import Mode, fastrnn_contenders
from .measure import Result, measure
from .workloads import CELLS, NAMED, LengthKind, Problem, Workload, draw_workloads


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
    changes = parser.add_argument_group("changes to every workload")
    changes.add_argument(
        "--cell",
        nargs="+",
        choices=list(CELLS),
        default=["elman"],
        help="each in turn (default: elman)",
    )
    changes.add_argument("--layers", dest="levels", type=at_least(1), metavar="N")
    changes.add_argument("--bidirectional", action="store_true", default=None)
    changes.add_argument("--lengths", choices=get_args(LengthKind))
    changes.add_argument("--activation", choices=["tanh", "relu"], help="of Elman cells")
    changes.add_argument("--batch-first", action="store_true", default=None)
    changes.add_argument("--dtype", choices=FLOAT_TYPES, help="half types need --device cuda")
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
    output = parser.add_argument_group("output")
    output.add_argument("--verbose", action="store_true", help="show plans and every rival's time")
    output.add_argument("--json", type=Path, metavar="FILE")
    output.add_argument("--chart", type=Path, metavar="FILE", help="a .png, .svg or .pdf file")


def run(arguments: argparse.Namespace) -> None:
    _check_outputs(arguments)
    _check_device(arguments)
    names = _choose_rivals(["torch"] if arguments.device == "cuda" else arguments.rivals)
    _limit_threads(arguments.threads or get_num_threads())
    setup = describe_setup()
    setup["rivals"] = ", ".join(f"{name} {rivals.version(name)}" for name in names) or "none"
    if arguments.random:
        setup["seed"] = str(arguments.seed)
    print(*(f"{key}: {value}" for key, value in setup.items()), "", report.HEADER, sep="\n")

    results: list[Result] = []
    modes = [arguments.mode] if arguments.mode else get_args(Mode)
    for problem in map(Problem, _choose_workloads(arguments)):
        if arguments.device == "cuda":
            from .gpu import measure_on_gpu

            measured = measure_on_gpu(problem, modes, arguments.rounds)
        else:
            measured = _measure_on_cpu(problem, modes, arguments.rounds, names)
        for result in measured:
            results.append(result)
            print(report.table_row(result, arguments.verbose), flush=True)
    print(f"\n{report.summary(results)}")
    if arguments.json:
        report.write_json(arguments.json, setup, results)
    if arguments.chart:
        from .chart import write_chart

        write_chart(arguments.chart, setup, results)


def _measure_on_cpu(
    problem: Problem, modes: Sequence[Mode], rounds: int, names: list[str]
) -> Iterator[Result]:
    others = list(rivals.contenders(names, problem, get_num_threads()))
    for ours in fastrnn_contenders(problem):
        if ours.mode in modes:
            yield measure(problem, ours, [one for one in others if one.mode == ours.mode], rounds)


def _check_device(arguments: argparse.Namespace) -> None:
    if arguments.device == "cpu":
        if arguments.dtype in ("float16", "bfloat16"):
            raise UsageError(f"--dtype {arguments.dtype} is timed only with --device cuda")
    elif (status := _cuda.status()).startswith(_cuda.UNAVAILABLE):
        raise UsageError(f"CUDA is {status}")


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


def _choose_workloads(arguments: argparse.Namespace) -> list[Workload]:
    most_units = 2048 if arguments.device == "cuda" else 1024
    options = ["levels", "bidirectional", "lengths", "activation", "batch_first", "dtype"]
    changes = {name: value for name in options if (value := getattr(arguments, name)) is not None}
    chosen = []
    for cell in dict.fromkeys(arguments.cell):
        drawn = draw_workloads(arguments.random, arguments.seed, most_units, cell)
        for workload in [*arguments.workloads, *drawn] or NAMED.values():
            chosen.append(replace(workload, **changes).with_cell(cell))
    return chosen


def _choose_rivals(wanted: list[str] | None) -> list[str]:
    installed = rivals.installed()
    for name in wanted or []:
        if name not in installed:
            raise UsageError(f"the rival {name} needs: pip install {' '.join(rivals.NEEDS[name])}")
    return installed if wanted is None else list(dict.fromkeys(wanted))


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Finds now what would otherwise lose the results of a long run."""
    for path in filter(None, [arguments.json, arguments.chart]):
        if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise UsageError(f"cannot write {path}; expected a file in a writable folder")
    if arguments.chart and arguments.chart.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--chart is {arguments.chart}; expected a .png, .svg or .pdf file")
    if arguments.chart and not util.find_spec("matplotlib"):
        raise UsageError("--chart needs: pip install matplotlib")


def _limit_threads(threads: int) -> None:
    if threads > (cores := os.cpu_count() or 1):
        raise UsageError(f"cannot time {threads} threads on {cores} cores; pass a lower --threads")
    set_num_threads(threads)
    if hasattr(os, "sched_setaffinity"):  # The only limit that JAX observes.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])

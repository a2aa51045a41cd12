"""Prints the instructions, registers, spills and estimated cycles of each kernel's step.

Fails if a step loop is over its budget, or if the planner's table of costs is out of date.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from pathlib import Path

from . import cost_table, report
from .analysis import Analysis, Batch, analyse_batch
from .binaries import InputError, functions_in
from .machines import MACHINES
from .names import identify, read_enumerators


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.sass", description=__doc__)
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="a cubin, an object or the module"
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--only",
        default="",
        metavar="WORDS",
        help="the kernels whose names have all these words, such as 'sm_90 elman 128 plain'",
    )
    choice.add_argument("--write", action="store_true", help="update step_costs.inc")
    parser.add_argument(
        "--annotate", action="store_true", help="print step loops with their cycles of issue"
    )
    parser.add_argument(
        "--sources",
        type=Path,
        default=Path(__file__).parents[2] / "cuda",
        metavar="FOLDER",
        help="where kernel_table.h and step_costs.inc are (default: cuda/)",
    )
    return parser


def _batches(options: argparse.Namespace, scratch: str) -> Iterator[Batch]:
    enumerators = read_enumerators((options.sources / "kernel_table.h").read_text())
    words = set(options.only.split())
    for file in options.files:
        chosen = []
        for function in functions_in(file, Path(tempfile.mkdtemp(dir=scratch))):
            kernel = identify(function.signature, function.architecture, enumerators)
            title = set(report.title(function, kernel).split())
            if function.architecture in MACHINES and words <= title:
                chosen.append((function, kernel))
        for _, group in groupby(chosen, key=lambda entry: entry[0].cubin):
            yield dict(group)


def _analyse_files(options: argparse.Namespace) -> list[Analysis]:
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        batches = pool.map(analyse_batch, _batches(options, scratch))
        analyses = [analysis for batch in batches for analysis in batch]
    if not any(analysis.kernel for analysis in analyses):
        raise InputError("found no such persistent kernel for sm_75 or sm_90")
    return sorted(analyses, key=lambda a: (a.kernel or (), report.title(a.function, a.kernel)))


def _run(options: argparse.Namespace) -> int:
    analyses = _analyse_files(options)
    for analysis in analyses:
        if options.annotate and analysis.step:
            print(*report.annotated(str(analysis.kernel), analysis.step), sep="\n")
    print(*report.summary(analyses), sep="\n", flush=True)

    faults = [(analysis.kernel, fault) for analysis in analyses for fault in analysis.faults]
    file = options.sources / "step_costs.inc"
    written = cost_table.parse(file.read_text() if file.exists() else "")
    current = cost_table.tabulate(analyses)
    if options.write:
        file.write_text(cost_table.render(cost_table.updated(written, current)))
    elif not options.only:  # A part of a kernel's passes would not match its row.
        faults += cost_table.differences(written, current)
    for kernel, fault in faults:
        print(f"{kernel}: {fault}", file=sys.stderr)
    return 1 if faults else 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    try:
        return _run(parser.parse_args(arguments))
    except (InputError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    sys.exit(main())

"""Writes and checks cuda/step_costs.inc, from which the planner takes its times."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .analysis import Analysis
from .cycles import Cost
from .names import Kernel

_TOLERANCE = 0.15
_ABSENT = 0, Cost(0, 0, 0)  # An architecture may have room for only one pass of a kernel.
_PREAMBLE = """\
// Estimated from the machine code by `python -m tools.sass --write`. Do not edit.
// Architecture, type, form, family, link, width, blocks, registers, and the cycles
// {latency, link, busy} of a step forward and backward.
"""
_ROW = re.compile(
    r"\{(\d+), Type::(\w+), Form::(\w+), Family::(\w+), Link::(\w+), (\d+), (\d+), (\d+), "
    r"\{(\d+), (\d+), (\d+)\}, \{(\d+), (\d+), (\d+)\}\},"
)


class Row(NamedTuple):
    registers: int  # Of whichever pass has more.
    forward: Cost
    backward: Cost


# The key is the general forward kernel.
type Table = dict[Kernel, Row]


def tabulate(analyses: Iterable[Analysis]) -> Table:
    found = {
        analysis.kernel: (analysis.function.registers, analysis.step.cost)
        for analysis in analyses
        if analysis.kernel and analysis.step
    }
    table = {}
    for kernel in {kernel._replace(pass_="general") for kernel in found}:
        passes = [found.get(kernel._replace(pass_=p), _ABSENT) for p in ("general", "backward")]
        registers, costs = zip(*passes, strict=True)
        if any(registers):
            table[kernel] = Row(max(registers), *costs)
    return table


def parse(text: str) -> Table:
    table = {}
    for architecture, type_, form, family, link, *rest in _ROW.findall(text):
        width, blocks, registers, *cycles = map(int, rest)
        kernel = Kernel(int(architecture), type_, form, family, link, width, blocks, "general")
        table[kernel] = Row(registers, Cost(*cycles[:3]), Cost(*cycles[3:]))
    return table


def render(table: Table) -> str:
    def braces(cost: Cost) -> str:
        return "{" + ", ".join(map(str, cost)) + "}"

    return _PREAMBLE + "".join(
        f"{{{k.architecture}, Type::{k.type}, Form::{k.form}, Family::{k.family}, Link::{k.link}, "
        f"{k.width}, {k.blocks}, {row.registers}, "
        f"{braces(row.forward)}, {braces(row.backward)}}},\n"
        for k, row in sorted(table.items())
    )


def updated(written: Table, current: Table) -> Table:
    """Keeps the rows of the architectures and types that were not read."""
    read = {(kernel.architecture, kernel.type) for kernel in current}
    return {k: row for k, row in written.items() if (k.architecture, k.type) not in read} | current


def differences(written: Table, current: Table) -> Iterator[tuple[Kernel, str]]:
    for kernel, row in current.items():
        if kernel not in written:
            yield kernel, "step_costs.inc has no row for it; run with --write"
            continue
        before = _figures(written[kernel])
        off = [
            f"{name} {before[name]} for {figure}"
            for name, figure in _figures(row).items()
            if abs(before[name] - figure) > _TOLERANCE * figure
        ]
        if off:
            yield kernel, f"step_costs.inc has {', '.join(off)}; run with --write"


def _figures(row: Row) -> dict[str, int]:
    figures = {"registers": row.registers}
    for name, cost in (("forward", row.forward), ("backward", row.backward)):
        # A link that is nearly hidden would be far off after any change, were it compared alone.
        figures[f"{name} latency"] = cost.latency
        figures[f"{name} latency + link"] = cost.latency + cost.link
        figures[f"{name} busy"] = cost.busy
    return figures

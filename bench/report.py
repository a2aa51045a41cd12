"""Results as a table and as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, get_args

from .contender import Mode
from .features import Figure
from .measure import PLAIN_CALLS, Result

_ROW = "{:<9} {:<5} {:>10} {:>10} {:<16} {:>7} {:>7}  {}"
HEADER = _ROW.format(
    "workload", "mode", "fastrnn ms", "rival ms", "best rival", "ratio", "of peak", "T,B,I,H"
)
_FIGURE_ROW = "{:<35} {:>9} {:>11} {:<6}  {}"
FIGURE_HEADER = _FIGURE_ROW.format("quantity", "measured", "target", "", "T,B,I,H")

_WORST_ROWS = 10


def format_number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _list_values(values: dict[str, float], factor: float = 1e3) -> str:
    return ", ".join(f"{name} {format_number(factor * value)}" for name, value in values.items())


def _with_details(row: str, details: dict[str, str]) -> str:
    return "\n".join([row, *(f"{'':16}{key}: {text}" for key, text in details.items() if text)])


def _bare_row(result: Result) -> str:
    rival = result.best_rival
    return _ROW.format(
        result.workload.name,
        result.mode,
        format_number(1e3 * result.seconds),
        format_number(1e3 * result.rivals[rival]) if rival else "-",
        rival or "-",
        f"{result.ratio:.2f}x" if rival else "-",
        f"{result.share_of_peak:.0%}" if result.share_of_peak else "-",
        " ".join(filter(None, [result.workload.describe(), result.form])),
    )


def table_row(result: Result, verbose: bool) -> str:
    details = {"also": _list_values(result.others)}
    if plain := result.others.get(PLAIN_CALLS):
        added = result.seconds - plain
        details["also"] += f"; the module adds {added / plain:.1%}, {1e6 * added:.0f} us"
    details["error in %"] = _list_values(result.errors, 100)
    if verbose:
        details |= {"plan": result.plan or "", "rivals": _list_values(result.rivals)}
    return _with_details(_bare_row(result), details)


def figure_row(figure: Figure) -> str:
    row = _FIGURE_ROW.format(
        figure.quantity,
        f"{format_number(figure.value)}{figure.unit}",
        f"{'>=' if figure.higher_is_better else '<='} {figure.target:.4g}{figure.unit}",
        "met" if figure.met else "missed",
        figure.workload.describe(),
    )
    return _with_details(row, {figure.readings_unit: _list_values(figure.readings, 1)})


def summary(results: Sequence[Result]) -> str:
    peaks = [result.peak_flops for result in results if result.peak_flops]
    lines = [f"multiply-add peak: {median(peaks) / 1e9:.0f} GFLOP/s"] if peaks else []
    compared = [result for result in results if result.ratio]
    for labels, group in _groups(compared):
        for mode in get_args(Mode):
            if rows := [result for result in group if result.mode == mode]:
                lines.append(f"{' '.join([*labels, mode])}: {_summarise(rows)}")
    if len(compared) > 2 * _WORST_ROWS:
        worst = sorted(compared, key=lambda result: result.ratio or 0)[:_WORST_ROWS]
        lines += ["", f"the {_WORST_ROWS} worst ratios:", *map(_bare_row, worst)]
    return "\n".join(lines)


def _groups(results: Sequence[Result]) -> Iterator[tuple[list[str], list[Result]]]:
    """All the results, then those of each cell and interface. Forms of input are never pooled."""
    for form in dict.fromkeys(result.form for result in results):
        labels, pool = [form] if form else [], [r for r in results if r.form == form]
        yield labels, pool
        for field in ("cell", "api"):
            values = sorted({getattr(result.workload, field) for result in pool})
            for value in values if len(values) > 1 else []:
                yield [*labels, value], [r for r in pool if getattr(r.workload, field) == value]


def _summarise(results: Sequence[Result]) -> str:
    ratios = [result.ratio for result in results if result.ratio]
    lost = dict.fromkeys(r.workload.name for r in results if r.ratio and r.ratio < 1)
    return (
        f"{geometric_mean(ratios):.2f}x the best rival in geometric mean, "
        f"{min(ratios):.2f}x at worst; slower on {', '.join(lost) or 'none'}"
    )


def as_record(result: Result | Figure) -> dict[str, Any]:
    derived = ("best_rival", "ratio", "share_of_peak", "met")
    return asdict(result) | {key: getattr(result, key) for key in derived if hasattr(result, key)}


def write_json(path: Path, setup: dict[str, str], results: Sequence[Result | Figure]) -> None:
    rows = list(map(as_record, results))
    path.write_text(json.dumps({"setup": setup, "results": rows}, indent=2) + "\n", "utf-8")

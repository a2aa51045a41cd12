"""Results as a table and as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean, median

from .measure import Result

_ROW = "{:<9} {:<5} {:>10} {:>10} {:<16} {:>7} {:>7}  {}"
HEADER = _ROW.format(
    "workload", "mode", "fastrnn ms", "rival ms", "best rival", "ratio", "of peak", "T,B,I,H"
)


def _milliseconds(seconds: float) -> str:
    value = seconds * 1e3
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def table_row(result: Result, verbose: bool) -> str:
    rival = result.best_rival
    row = _ROW.format(
        result.workload.name,
        result.mode,
        _milliseconds(result.seconds),
        _milliseconds(result.rivals[rival]) if rival else "-",
        rival or "-",
        f"{result.ratio:.2f}x" if rival else "-",
        f"{result.share_of_peak:.0%}" if result.share_of_peak else "-",
        result.workload.describe(),
    )
    details = {"also": _list_times(result.others)}
    if verbose:
        details |= {"plan": result.plan or "", "rivals": _list_times(result.rivals)}
    return "\n".join([row, *(f"{'':16}{key}: {text}" for key, text in details.items() if text)])


def _list_times(times: dict[str, float]) -> str:
    return ", ".join(f"{name} {_milliseconds(seconds)}" for name, seconds in times.items())


def summary(results: Sequence[Result]) -> str:
    peaks = [result.peak_flops for result in results if result.peak_flops]
    lines = [f"multiply-add peak: {median(peaks) / 1e9:.0f} GFLOP/s"] if peaks else []
    for cell, mode in dict.fromkeys((r.workload.cell, r.mode) for r in results):
        rows = [r for r in results if (r.workload.cell, r.mode) == (cell, mode)]
        ratios = {r.workload.name: r.ratio for r in rows if r.ratio}
        if ratios:
            lost = ", ".join(name for name, ratio in ratios.items() if ratio < 1)
            lines.append(
                f"{cell} {mode}: {geometric_mean(ratios.values()):.2f}x the best rival in geometric mean, "
                f"{min(ratios.values()):.2f}x at worst; slower on {lost or 'none'}"
            )
    return "\n".join(lines)


def write_json(path: Path, setup: dict[str, str], results: Sequence[Result]) -> None:
    rows = [
        asdict(r) | {"best_rival": r.best_rival, "ratio": r.ratio, "share_of_peak": r.share_of_peak}
        for r in results
    ]
    path.write_text(json.dumps({"setup": setup, "results": rows}, indent=2) + "\n", "utf-8")
